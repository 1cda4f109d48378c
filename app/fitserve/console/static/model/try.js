// The tab that predicts for one row, from a form that the version's own schema describes.

import { address, get, managesKeys, post } from "../api.js";
import { fill, h } from "../dom.js";
import { curl, named, number, percent, prose, range, signed } from "../format.js";
import { table } from "../table.js";
import { button, card, copyable, field, form, meter, select, warnings } from "../widgets.js";

const SCALES = { prediction: "the prediction", probability: "the probability", log_odds: "the log-odds", log: "the prediction's logarithm" };
const MOST_CLASSES = 5;
const MOST_FEATURES = 10;
const MOST_FIELDS = 24;

export async function tryTab({ model, version, path, reference, isLive, signal }) {
  const { properties, required } = (await get(`${path}/openapi.json`, {}, signal)).components.schemas.Row;
  const inputs = required.map((name) => ({ name, ...inputFor(properties[name]) }));
  const [result, call] = [h("div.stack", { "aria-live": "polite" }), h("div.stack")];
  // Under a split, the bare name might be answered by another version.
  const endpoint = address(`predict/${isLive && !Object.keys(model.traffic.split).length ? model.name : reference}`);
  const isValidated = Object.keys(version.metrics).length > 0;
  const options = { explain: true, ...(version.classes ? { top_k: Math.min(MOST_CLASSES, version.classes.length) } : isValidated && { interval: 0.9 }) };

  const readRow = () => Object.fromEntries(inputs.map(({ name, read }) => [name, read()]));
  let key;

  function showCall() {
    fill(call,
      copyable(curl(endpoint, { rows: [readRow()] }, key), "the curl line"),
      h("p.small.muted", key
        ? "This key can only predict with this model. It is not shown again, and you can revoke it under Keys."
        : prose("`FITSERVE_API_KEY` stands for a key with the scope `predict`.")),
      !key && managesKeys() && h("div.actions", button("Make a key for this line", makeKey)),
    );
  }

  async function makeKey() {
    ({ key } = await post("keys", { name: `Caller of ${model.name}`, scope: "predict", models: [model.name] }));
    showCall();
    call.querySelector("button").focus();
  }

  async function predict() {
    const row = readRow();
    showCall();
    try {
      fill(result, outcome(await post(`predict/${reference}`, { rows: [row], ...options }), version, row));
    } catch (error) {
      fill(result, h("p.muted", "There is no prediction for these values."));
      throw error;
    }
  }

  // Of many features, those that it relies on most come first, and the rest are folded away.
  const isLong = inputs.length > MOST_FIELDS;
  const ranked = (isLong && isValidated && (await get(`metrics/${reference}`, {}, signal)).importance) || [];
  const weights = new Map(ranked.map((one) => [one.feature, one.importance ?? 0]));
  for (const name of [version.offset, version.exposure]) weights.set(name, Number.MAX_VALUE);
  const ordered = isLong ? inputs.toSorted((one, other) => (weights.get(other.name) ?? 0) - (weights.get(one.name) ?? 0)) : inputs;
  const fields = ordered.map(({ name, control }) => field(h("bdi", name), control));
  const folded = isLong ? fields.splice(MOST_FIELDS / 2) : [];
  const element = form("Predict", predict,
    h("div.fields.many", fields),
    isLong && h("details", h("summary", `${number(folded.length)} more features`), h("div.fields.many", folded)),
  );
  element.addEventListener("change", (event) => event.target.tagName === "SELECT" && element.requestSubmit());
  await predict();
  return h("div.halves.trial",
    card("A row", "It starts as a typical one. An empty field is a missing value.", element),
    result,
    card("Call it from your code", null, call),
  );
}

function inputFor(schema) {
  const [example] = schema.examples;
  const levels = schema.enum?.filter((level) => level !== null);
  if (levels) {
    const control = select([...levels.map((level, at) => [at, String(level)]), [-1, "(missing)"]], levels.indexOf(example));
    return { control, read: () => levels[control.value] ?? null };
  }
  const isNumber = schema["x-type"] === "number";
  const control = h("input", { type: isNumber ? "number" : "text", step: isNumber && "any", value: String(example ?? "") });
  return { control, read: () => (control.value === "" ? null : isNumber ? control.valueAsNumber : control.value) };
}

function outcome(answer, version, row) {
  const targets = [version.target].flat();
  const each = (name) => (answer.targets ? answer[name]?.[0] : answer[name]) ?? [];
  return [
    warnings(answer.warnings),
    targets.map((target, at) => card(null, null,
      h("div",
        h("div.muted", "Predicted ", named(target)),
        h("div.prediction", h("bdi", answer.top ? String(answer.predictions[0]) : number(each("predictions")[at]))),
        each("intervals")[at] && h("div.muted", `Nine times in ten, the truth is from ${range(each("intervals")[at])}.`),
        answer.threshold != null && h("div.muted", "It predicts ", named(answer.positive_class), ` from a probability of ${percent(answer.threshold)} on.`),
      ),
      answer.top && h("div.bars", answer.top[0].map((one) => [h("bdi.clip", String(one.class)), meter(one.probability), h("span.number", percent(one.probability))])),
      explanation(each("explanations")[at], row),
    )),
  ];
}

function explanation({ base, contributions, score, scale, class: label }, row) {
  const ranked = Object.entries(contributions).sort(([, one], [, other]) => Math.abs(other) - Math.abs(one));
  const rest = ranked.splice(MOST_FEATURES);
  const lines = ranked.map(([name, value]) => [[h("bdi", name), h("div.small.muted.clip", String(row[name] ?? "missing"))], value]);
  if (rest.length) lines.push([h("span.muted", `${number(rest.length)} more together`), rest.reduce((sum, [, value]) => sum + value, 0)]);
  const most = Math.max(...lines.map(([, value]) => Math.abs(value))) || 1;
  const bar = (value) => h("span.diverging", { "aria-hidden": "true" }, h(value < 0 ? "span.down" : "span.up", { style: { width: `${(50 * Math.abs(value)) / most}%` } }));
  const [level, change] = scale === "probability" ? [percent, (value) => `${signed(100 * value)} points`] : [number, signed];
  const columns = [["Feature", ([name]) => name, "text"], ["Lowers or raises it", ([, value]) => bar(value)], ["By", ([, value]) => change(value), "number"]];
  return [
    h("h2", "Why"),
    h("p.muted.lead", `How each value moves ${SCALES[scale] ?? "the score"}`, label != null && [" of ", named(label)], `, from ${level(base)} for an average row to ${level(score)}.`),
    table(columns, lines),
  ];
}
