import { h } from "../dom.js";
import { algorithmName, metricName, metricValue, number, percent, range, settings } from "../format.js";
import { table } from "../table.js";
import { badge, card, meter } from "../widgets.js";

const FATES = { dropped: "fell behind", stopped: "out of time", failed: "failed" };

export function leaderboard({ leaderboard: entries }) {
  if (!entries?.length) return null;
  const show = (one) => (value) => metricValue(one.metric, value);
  const score = (one) =>
    one.status === "scored" ? show(one)(one.score) : h("span", { title: one.error }, badge(FATES[one.status], one.error ? "bad" : "plain"));
  const columns = [
    entries[0].target != null && ["Target", (one) => one.target],
    ["Algorithm", (one) => [algorithmName(one.algorithm), h("div.small.muted.clip", { title: settings(one.params) }, settings(one.params))]],
    [metricName(entries[0].metric), score, "number"],
    ["95% interval", (one) => one.interval && range(one.interval, show(one)), "number wide"],
    ["Fit", (one) => `${one.fit_seconds.toFixed(1)} s`, "number wide"],
    ["One row", (one) => one.latency_us && `${number(Math.round(one.latency_us))} µs`, "number wide"],
    ["Share of the model", (one) => one.weight > 0 && h("span.values", meter(one.weight), percent(one.weight))],
  ];
  const lead = "The candidates that the search tried, the best first. The best of many is a little flattered by chance, which the report is not.";
  const limit = Math.max(6, entries.findLastIndex((one) => one.weight > 0) + 1);
  return card("Leaderboard", lead, table(columns, entries, { limit }));
}
