// Versions set against each other on one labelled file.

import { post } from "../api.js";
import { h } from "../dom.js";
import { count, metricName, metricValue, metricsIn, number, range, signed } from "../format.js";
import { table } from "../table.js";
import { dropZone } from "../upload.js";
import { badge, card, warnings } from "../widgets.js";

export function comparison(model, ticked) {
  async function compare({ id: dataset }) {
    // The others are set against the live version, or else against the oldest.
    const versions = [...ticked].sort((one, other) => (other === model.aliases.live) - (one === model.aliases.live) || one - other);
    if (!versions.length) throw new Error("Tick at least one version above.");
    if (versions.length > 1) return results(await post(`metrics/${model.name}/compare`, { dataset, versions }));
    const report = await post(`metrics/${model.name}@${versions[0]}`, { dataset });
    return results({ rows: report.rows, reports: [report], differences: [], warnings: report.warnings });
  }
  const lead = "Scores the ticked versions on the same rows, and says whether a difference is more than chance.";
  return card("Compare on new rows", lead, dropZone("A table that has the true answers", compare));
}

function results({ rows, reports, differences, warnings: texts }) {
  const targets = reports[0].targets ? Object.keys(reports[0].targets) : [null];
  const part = (report, target) => (target === null ? report : report.targets[target]);
  const lines = targets.flatMap((target) => metricsIn(part(reports[0], target)).map((metric) => ({ target, metric })));

  const cell = (report) => ({ target, metric }) => {
    const paired = differences.find((one) => one.version === report.version && one.metric === metric && (target ?? one.target) === one.target);
    const show = (value) => (metric === "accuracy" ? signed(100 * value) : signed(value));
    const [word, tone] = !paired?.better ? ["no clear difference"] : paired.better === report.version ? ["better", "good"] : ["worse", "bad"];
    return [
      h("span.strong", metricValue(metric, part(report, target)[metric])), " ",
      paired && [badge(word, tone), h("div.small.muted", `${show(paired.difference)}${metric === "accuracy" ? " points" : ""} (95% interval: ${range(paired.confidence, show)})`)],
    ];
  };
  const columns = [
    targets.length > 1 && ["Target", (line) => line.target],
    [`On ${count(rows, "row")}`, (line) => metricName(line.metric)],
    ...reports.map((report) => [`Version ${number(report.version)}`, cell(report)]),
  ];
  return [warnings(texts), table(columns, lines)];
}
