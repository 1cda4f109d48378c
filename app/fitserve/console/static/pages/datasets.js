import { can, get } from "../api.js";
import { h } from "../dom.js";
import { number, time } from "../format.js";
import { go } from "../navigation.js";
import { pagedTable } from "../table.js";
import { dropZone } from "../upload.js";
import { card, empty, heading } from "../widgets.js";

export const datasetName = (dataset) => dataset.filename ?? `Table ${dataset.id.slice(0, 8)}`;

const COLUMNS = [
  ["Dataset", (one) => h("a.strong", { href: `#/datasets/${one.id}` }, datasetName(one))],
  ["Rows", (one) => number(one.rows), "number"],
  ["Columns", (one) => number(one.columns.length), "number"],
  ["Begins with", (one) => h("span.clip.muted", one.columns.slice(0, 8).map((column) => column.name).join(", ")), "wide"],
  ["Uploaded", (one) => time(one.created_at), "wide"],
];

export async function datasetsPage(signal) {
  const page = await get("datasets", {}, signal);
  return [
    heading("Datasets", "Tables that were uploaded, and the results of scoring them."),
    can("train") && dropZone("Add a table", (dataset) => go(`datasets/${dataset.id}`)),
    page.items.length
      ? card(null, null, pagedTable(COLUMNS, "datasets", page))
      : empty("No datasets yet", h("p", "A table needs a header, and a row for each case.")),
  ];
}
