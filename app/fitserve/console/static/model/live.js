// The tab about a version in use: its accuracy on outcomes, and drift in its inputs.

import { address, get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, curl, metricName, metricValue, metricsIn, named, number, percent, prose, range } from "../format.js";
import { table } from "../table.js";
import { badge, card, copyable, empty, later, select, warnings } from "../widgets.js";
import { figureTiles } from "./verdict.js";

const WINDOWS = [[1, "The last 24 hours"], [7, "The last 7 days"], [30, "The last 30 days"], [90, "The last 90 days"]];

export async function liveTab(context) {
  return [later(accuracy(context)), drift(context)];
}

async function accuracy({ model, version, reference, signal }) {
  const report = await get(`metrics/${reference}/live`, { by: "day" }, signal);
  const waiting = report.pending > 0 && `${count(report.pending, "prediction")} ${report.pending === 1 ? "awaits its outcome" : "await their outcomes"}.`;
  const metrics = metricsIn(report.rows ? report : (report.versions.find((one) => one.rows)?.metrics ?? {})).slice(0, 3);
  const figure = (metric) => (one) => [
    metricValue(metric, one.metrics[metric]),
    one.confidence[metric] && h("div.small.muted", range(one.confidence[metric], (value) => metricValue(metric, value))),
  ];
  const figures = [["Outcomes", (one) => number(one.rows), "number"], ...metrics.map((metric) => [metricName(metric), figure(metric), "number"])];
  const byVersion = report.versions.some((one) => one.version !== version.version && one.rows) &&
    table([["Version", (one) => `v${one.version}`], ...figures], report.versions);
  if (report.rows) {
    return card("Accuracy in use", [`On ${count(report.rows, "prediction")} whose outcome is known. `, waiting],
      warnings(report.warnings),
      figureTiles(report, report.validation_metrics, "In validation"),
      report.windows.length > 1 && table([["Day (UTC)", (one) => one.starts_at.slice(0, 10)], ...figures], report.windows.toReversed(), { limit: 7 }),
      byVersion,
    );
  }
  const actual = version.classes?.at(-1) ?? (Array.isArray(version.target) ? version.target.map(() => 1) : 1);
  return card("Accuracy in use", null,
    empty("No outcomes yet",
      h("p", waiting, prose(" Send `ids` with your predictions, one for each row. Later, post what really happened:")),
      copyable(curl(address(`metrics/${model.name}/outcomes`), { ids: ["order-1"], actual: [actual] }), "the curl line"),
    ),
    byVersion,
  );
}

function drift({ reference, signal }) {
  const place = h("div");
  const choice = select(WINDOWS, 1, { "aria-label": "Period", onchange: show });
  function show() {
    const since = new Date(Date.now() - choice.value * 86_400_000).toISOString();
    fill(place, later(get(`metrics/${reference}/drift`, { since }, signal).then(driftReport)));
  }
  show();
  return card("Drift", "Whether the rows that it is asked about still look like those that it was trained on.", h("div.actions", choice), place);
}

function driftReport({ rows, drifted, features, predictions, warnings: texts }) {
  if (!rows) return empty("No predictions in this time", h("p", "Rows are counted as its endpoint answers them. Scored files do not count."));
  const lines = [
    ...predictions.map((one) => ({ ...one, isPrediction: true })),
    ...features.toSorted((one, other) => other.drifted - one.drifted || other.psi - one.psi),
  ];
  const columns = [
    ["Column", (one) => [one.isPrediction && "Predicted ", h("bdi.strong", one.name)], "text"],
    ["Status", (one) => (one.drifted ? badge("drifted", "bad") : badge(one.psi >= 0.1 ? "too few rows to tell" : "steady", one.psi >= 0.1 ? "plain" : "good"))],
    [[h("span.swatch.before"), "Training ", h("span.swatch"), "Now"], (one) => one.bins && shares(one.bins)],
    [h("abbr", { title: "The population stability index. From 0.1 on, a move is large." }, "PSI"), (one) => one.psi.toFixed(3), "number"],
    ["Missing", (one) => [percent(one.missing), h("div.small.muted", `was ${percent(one.missing_in_training)}`)], "number wide"],
    ["New levels", (one) => one.unseen != null && percent(one.unseen), "number wide"],
  ];
  const names = drifted.slice(0, 5).map((name, at) => [at > 0 && ", ", named(name)]);
  return [
    h("p.verdict", `In ${count(rows, "row")}, `, drifted.length
      ? [h("strong", count(drifted.length, "feature")), " moved: ", names, drifted.length > 5 && " and more", ". Check that its accuracy holds, or train it again."]
      : "no feature has clearly moved."),
    warnings(texts),
    table(columns, lines, { limit: 12, search: (one) => one.name }),
  ];
}

function shares(bins) {
  const shown = bins.slice(0, 24);
  const most = Math.max(...shown.flatMap((bin) => [bin.share, bin.share_in_training]));
  const bar = (kind, share) => h(kind, { style: { height: `${(100 * share) / most}%` } });
  const title = (bin) => `${bin.label}: ${percent(bin.share_in_training)} in training, ${percent(bin.share)} now`;
  return h("span.spark.paired", { role: "img", "aria-label": shown.map(title).join("; ") },
    shown.map((bin) => h("span", { title: title(bin) }, bar("span.before", bin.share_in_training), bar("span", bin.share))));
}
