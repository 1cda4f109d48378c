// One dataset: its profile, and beside it the form that trains on it.

import { can, download, get, remove } from "../api.js";
import { h } from "../dom.js";
import { count, number, percent, time } from "../format.js";
import { go } from "../navigation.js";
import { preview, table } from "../table.js";
import { ask, badge, button, card, heading, later, select, toast, warnings } from "../widgets.js";
import { datasetName } from "./datasets.js";
import { trainForm } from "./train.js";

const TYPES = { number: "Number", category: "Category", boolean: "Yes or no", datetime: "Date", text: "Text" };

// By dataset, what the user has chosen, which is still there after a job has failed.
const drafts = new Map();

export async function datasetPage(signal, id) {
  const dataset = await get(`datasets/${id}`, {}, signal);
  if (!drafts.has(id)) drafts.set(id, { isUsed: new Map(), types: new Map(), fields: new Map() });
  const choices = drafts.get(id);
  const leftOut = new Map(Object.entries(dataset.left_out));
  const mayTrain = can("train");
  async function discard() {
    if (!(await ask("Delete this dataset?", "The versions that were trained on it go on serving.", "Delete", "danger"))) return;
    await remove(`datasets/${id}`);
    toast("The dataset was deleted.");
    go("datasets");
  }
  const columns = [
    mayTrain && ["Use", (column) => useBox(column, choices, leftOut)],
    ["Column", (column) => [h("bdi.strong", column.name), leftOut.has(column.name) && h("div.small.muted", leftOut.get(column.name))], "text"],
    ["Type", (column) => (mayTrain ? typeChoice(column, choices) : TYPES[column.type])],
    ["Values", (column) => values(column, dataset.rows)],
    ["Missing", ({ missing }) => (missing ? percent(missing / dataset.rows) : h("span.muted", "none")), "number wide"],
  ];
  const lead = mayTrain && "Untick what will not be known when you predict.";
  return [
    heading(
      datasetName(dataset),
      [count(dataset.rows, "row"), " · ", count(dataset.columns.length, "column"), " · ", time(dataset.created_at)],
      button("Download", () => download(`datasets/${id}/download`, {}, `${id}.csv`)),
      can("admin") && button("Delete", discard),
    ),
    warnings(dataset.warnings),
    h(mayTrain ? "div.beside" : "div",
      mayTrain && card("Train a model", null, trainForm(dataset, choices)),
      card("Columns", lead, table(columns, dataset.columns, { limit: 30, search: (column) => column.name })),
    ),
    card("First rows", "As they were read.", later(preview(dataset))),
  ];
}

function useBox({ name }, { isUsed }, leftOut) {
  const onchange = (event) => isUsed.set(name, event.target.checked);
  return h("input", { type: "checkbox", checked: isUsed.get(name) ?? !leftOut.has(name), "aria-label": `Use ${name}`, onchange });
}

function typeChoice({ name, type, strays, distinct }, { types }) {
  const options = Object.entries(TYPES).filter(([kind]) => kind !== "boolean" || distinct <= 2);
  // Naming its own type is how a column's stray words are allowed to become gaps.
  const own = strays ? [type, `${TYPES[type]}, words as gaps`] : null;
  const listed = [["", TYPES[type]], ...options.filter(([kind]) => kind !== type), ...(own ? [own] : [])];
  const onchange = (event) => (event.target.value ? types.set(name, event.target.value) : types.delete(name));
  return select(listed, types.get(name) ?? "", { "aria-label": `Type of ${name}`, class: "quiet", onchange });
}

function values(column, rows) {
  const { histogram, levels, distinct, strays } = column;
  const counts = histogram?.counts ?? levels?.map((one) => one.rows) ?? [];
  const most = Math.max(...counts);
  const bars = counts.slice(0, 20).map((n) => h("span", { style: { height: n ? `max(2px, ${(100 * n) / most}%)` : 0 } }));
  const areYears = column.is_whole && column.min >= 1000 && column.max < 3000;
  const end = (value) => (typeof value === "string" ? value.slice(0, 10) : areYears ? value : number(value));
  const words = column.min != null
    ? `${end(column.min)} to ${end(column.max)}`
    : levels && distinct < rows / 2
      ? levels.slice(0, 3).map((one) => `${one.level} (${Math.round((100 * one.rows) / rows)}%)`).join(" · ")
      : levels?.slice(0, 3).map((one) => one.level).join(" · ");
  return h("div.values",
    h(histogram ? "span.spark" : "span.spark.levels", { "aria-hidden": "true" }, bars),
    h("div", h("div.clip", { title: words }, words), h("div.small.muted", `${number(distinct)} distinct`)),
    strays > 0 && badge(`${number(strays)} unreadable`, "warn"),
  );
}
