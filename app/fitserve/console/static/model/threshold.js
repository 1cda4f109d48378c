// For two classes: what each threshold would do to the held-out rows.

import { can, get } from "../api.js";
import { fill, h } from "../dom.js";
import { named, number, percent } from "../format.js";
import { button, card, field, form, problem } from "../widgets.js";
import { promote } from "./promotion.js";
import { rocChart } from "./roc.js";

/** The shortest decimal that decides as the curve's point does: over the next, and up to its own. */
function shortest(own, next = -1) {
  if (own > 1) return 1;
  for (let digits = 2; digits < 16; digits++) {
    const cut = Math.floor(own * 10 ** digits) / 10 ** digits;
    if (cut > next && cut <= own) return cut;
  }
  return own;
}

export function thresholdCard(context, report) {
  const { reference, signal, version, isLive } = context;
  const { thresholds, false_positives: alarms, false_negatives: misses } = report.roc;
  const last = thresholds.length - 1;
  const [negatives, positives] = [alarms[last], misses[0]];
  const [chart, moveHandle] = rocChart(report.roc, pick);
  const [outcome, action] = [h("div.stack"), h("div.actions")];
  const slider = h("input", { type: "range", min: 0, max: last, "aria-label": "Move along the curve", oninput: () => pick(last - slider.valueAsNumber) });
  const typed = h("input", { type: "number", min: 0, max: 1, step: "any", oninput() {
    if (typed.value && typed.validity.valid) choose(typed.valueAsNumber);
  } });
  let pending;

  const pointOf = (threshold) => Math.max(0, thresholds.findLastIndex((one) => one >= threshold));

  function pick(point) {
    typed.value = shortest(thresholds[point], thresholds[point + 1]);
    choose(typed.valueAsNumber, point);
  }

  /** The curve answers at once. It may skip points, so the server's exact counts follow. */
  function choose(threshold, point = pointOf(threshold)) {
    slider.value = last - point;
    show(threshold, [[negatives - alarms[point], alarms[point]], [misses[point], positives - misses[point]]]);
    clearTimeout(pending);
    const turn = (pending = setTimeout(() => get(`metrics/${reference}`, { threshold }, signal).then(
      (exact) => turn === pending && show(threshold, exact.confusion_matrix.counts),
      (error) => turn === pending && !signal.aborted && outcome.append(problem(error)),
    ), 200));
  }

  function show(threshold, counts) {
    const [[, alarmed], [, found]] = counts;
    moveHandle(alarmed / negatives, found / positives);
    slider.ariaValueText = `Threshold ${threshold}`;
    const share = (part, all) => h("strong", percent(part / all));
    fill(outcome, matrix(version.classes, counts), h("p.outcome",
      "It finds ", share(found, positives), " of the ", named(report.positive_class), " rows, and flags ", share(alarmed, negatives), " of the others.",
      found + alarmed > 0 && [" Of those that it flags, ", share(found, found + alarmed), " are right."],
    ));
    use.hidden = isLive && threshold === report.threshold;
  }

  function take(chosen) {
    clearTimeout(pending);
    pending = null;
    typed.value = chosen.threshold;
    slider.value = last - pointOf(chosen.threshold);
    show(chosen.threshold, chosen.confusion_matrix.counts);
  }

  const use = button(isLive ? "Use this threshold" : "Go live with this threshold", () =>
    typed.reportValidity() && promote(context.model, version.version, typed.valueAsNumber), { class: "primary" });
  typed.required = true;
  const cost = (value) => h("input", { type: "number", min: 0, step: "any", required: true, value });
  const [alarmCost, missCost] = [cost(1), cost(5)];
  async function cheapest() {
    const costs = JSON.stringify({ false_positive: alarmCost.valueAsNumber, false_negative: missCost.valueAsNumber });
    take(await get(`metrics/${reference}`, { costs }, signal));
  }
  take(report);
  return card("Choose the threshold",
    ["A row is predicted ", named(report.positive_class), " from this probability on. Drag the point along the curve to trade misses for false alarms."],
    h("div.halves",
      chart,
      h("div.stack",
        h("div.threshold", field("Threshold", typed), slider),
        outcome,
        h("details", h("summary", "Choose it by what errors cost"),
          form("Find the cheapest", cheapest, h("div.fields", field("A false alarm costs", alarmCost), field("A miss costs", missCost)))),
        fill(action, can("admin") && use),
      ),
    ),
  );
}

function matrix(classes, counts) {
  const names = [["rightly passed", "false alarms"], ["missed", "found"]];
  const head = (scope, words, label) => h("th", { scope }, h("div.small", words), h("bdi.clip", String(label)));
  return h("table.matrix", { "aria-label": "Confusion matrix" },
    h("tr", h("td"), classes.map((label) => head("col", "Predicted", label))),
    counts.map((row, actual) => h("tr", head("row", "Actually", classes[actual]), row.map((n, predicted) =>
      h(actual === predicted ? "td.good" : "td.bad", h("div.figure", number(n < 1e-9 ? 0 : n)), h("div.small", names[actual][predicted])),
    ))),
  );
}
