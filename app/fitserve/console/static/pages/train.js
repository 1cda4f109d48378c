// The form that asks for a version. It shows only the fields that would have an effect.

import { ALGORITHMS } from "../algorithms.js";
import { post, session } from "../api.js";
import { h } from "../dom.js";
import { go } from "../navigation.js";
import { field, form, select } from "../widgets.js";

const FAMILIES = [
  ["gaussian", "Gaussian: any number"],
  ["poisson", "Poisson: counts"],
  ["negative_binomial", "Negative binomial: scattered counts"],
  ["gamma", "Gamma: positive amounts"],
  ["tweedie", "Tweedie: amounts that are often 0"],
  ["inverse_gaussian", "Inverse Gaussian: very skewed amounts"],
  ["binomial", "Binomial: proportions"],
];
const TIMES = [[15, "15 seconds"], [60, "1 minute"], [300, "5 minutes"], [1800, "30 minutes"]];
const TASKS = [["", "Choose…"], ["regression", "An amount"], ["classification", "A class"]];

const slug = (text) => text.normalize("NFKD").replace(/[^\w\s-]/g, "").trim().replace(/\s+/g, "-").toLowerCase().slice(0, 64);

export function trainForm(dataset, choices) {
  const byName = new Map(dataset.columns.map((column) => [column.name, column]));
  const columnChoice = (blank, types) =>
    select([["", blank], ...dataset.columns.filter((one) => !types || types.includes(one.type)).map((one) => [one.name, one.name])]);
  const allowed = session().models;
  const controls = {
    target: Object.assign(columnChoice("Choose a column…"), { required: true }),
    task: select(TASKS, "", { required: true }),
    name: allowed
      ? select(allowed.map((one) => [one, one]))
      : h("input", { required: true, maxlength: 64, pattern: "[\\w\\-]+", title: "Letters, digits, - and _", spellcheck: "false" }),
    algorithm: select([]),
    time: select(TIMES, 15),
    family: select(FAMILIES),
    order: h("textarea", { rows: 4, required: true }),
    exposure: columnChoice("None", ["number"]),
    weight: columnChoice("None", ["number"]),
    group: columnChoice("None"),
    later: columnChoice("None", ["number", "datetime"]),
    params: h("textarea", { rows: 2, placeholder: '{"max_depth": 6}', spellcheck: "false" }),
  };
  const fields = {
    target: field("What should it predict?", controls.target),
    task: field("Its few whole numbers stand for", controls.task, "A count or a score is an amount. A code is a class."),
    name: field("Name of the model", controls.name, "A name that exists gains a version, and its live one stays."),
    algorithm: field("Algorithm", controls.algorithm),
    time: field("Time to search", controls.time),
    family: field("Family", controls.family),
    order: field("Classes, from low to high", controls.order, "One on each line."),
    exposure: field("Exposure", controls.exposure, "Such as years on risk. It then learns the rate."),
    weight: field("Weight", controls.weight, "How many cases each row stands for."),
    group: field("Keep groups together", controls.group, "Such as a customer with several rows."),
    later: field("Test on later rows, by", controls.later),
    params: field("Parameters, as JSON", controls.params),
  };
  const value = (name) => (!controls[name].disabled && controls[name].value) || undefined;
  let suggested = slug(choices.fields.get("target") ?? "");

  function show(name, isShown) {
    fields[name].hidden = controls[name].disabled = !isShown;
  }

  function update(event) {
    const column = byName.get(controls.target.value);
    if (event?.target === controls.target && column) {
      if (controls.name.value === suggested) controls.name.value = suggested = slug(column.name) || "model";
      controls.order.value = (column.levels ?? []).map((one) => one.level).sort().join("\n");
    }
    const isNumber = (choices.types.get(column?.name) ?? column?.type) === "number";
    show("task", isNumber && column.is_whole && column.distinct >= 3 && column.distinct <= 20);
    // A column of two numbers may be either, so every algorithm stays on offer.
    const task = value("task") ?? (!column || (isNumber && column.distinct <= 2) ? null : isNumber ? "regression" : "classification");
    for (const option of controls.algorithm.options) option.hidden = option.disabled = Boolean(task) && (ALGORITHMS[option.value].task ?? task) !== task;
    if (controls.algorithm.selectedOptions[0].disabled) controls.algorithm.value = "auto";
    const algorithm = value("algorithm");
    show("time", algorithm === "auto");
    show("family", algorithm === "glm");
    show("order", algorithm === "ordinal" && !isNumber);
    show("exposure", task !== "classification");
  }

  const isAskedFor = ({ name }) => Object.hasOwn(dataset.left_out, name) && choices.isUsed.get(name);
  const isStillOut = (name) => Object.hasOwn(dataset.left_out, name) && !choices.isUsed.get(name) && choices.types.has(name);

  async function train() {
    const given = value("params") ?? "{}";
    const params = { time_limit: value("time") && Number(value("time")), family: value("family") };
    try {
      Object.assign(params, JSON.parse(given));
    } catch (error) {
      throw new Error(`The parameters are not JSON: ${error.message}.`);
    }
    const candidates = dataset.columns.filter(({ name }) => !["target", "exposure", "weight"].some((role) => value(role) === name));
    const job = await post("models", {
      ...Object.fromEntries(["name", "target", "task", "algorithm", "exposure", "weight"].map((name) => [name, value(name)])),
      dataset: dataset.id,
      params,
      classes: value("order")?.split("\n").filter((line) => line.trim()),
      exclude: candidates.filter(({ name }) => choices.isUsed.get(name) === false || isStillOut(name)).map(({ name }) => name),
      // Naming a column's type is how one that would be left out is asked for.
      types: Object.fromEntries([...candidates.filter(isAskedFor).map(({ name, type }) => [name, type]), ...choices.types]),
      validation: { group: value("group"), time: value("later") },
    });
    choices.fields = new Map(Object.entries(controls).map(([name, control]) => [name, control.value]));
    go(`jobs/${job.id}`);
  }

  controls.algorithm.append(...Object.entries(ALGORITHMS).map(([name, { title }]) => new Option(title, name)));
  for (const [name, chosen] of choices.fields) controls[name].value = chosen;
  const rest = ["exposure", "weight", "group", "later", "params"];
  const element = form("Train", train,
    Object.keys(fields).filter((name) => !rest.includes(name)).map((name) => fields[name]),
    h("details", { open: rest.some(value) }, h("summary", "Exposure, weights and more"), h("div.stack", rest.map((name) => fields[name]))),
  );
  element.addEventListener("change", update);
  // A type may have been changed in the table of columns.
  element.addEventListener("focusin", () => update());
  update();
  return element;
}
