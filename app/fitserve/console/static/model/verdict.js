// How good a version is: in a sentence, and as figures.

import { h } from "../dom.js";
import { hasOwnDeviance, metricMeaning, metricName, metricValue, metricsIn, named, number, percent, range } from "../format.js";
import { tile } from "../widgets.js";

export function verdict(report, version) {
  const strong = (text) => h("strong", text);
  const { baseline } = report;
  let words;
  if (report.task === "classification") {
    const [negative, positive] = version.classes;
    words = [
      report.mean_cost == null
        ? ["picks the right class ", strong(percent(report.accuracy)), " of the time, against ", percent(baseline.accuracy), " for always guessing the commonest."]
        : ["makes errors that cost ", strong(number(report.mean_cost)), " a row, against ", number(baseline.mean_cost), " for always giving the cheaper answer."],
      version.classes.length === 2 && report.auc != null && [
        " Given one ", named(positive), " row and one ", named(negative), " row, it tells which is which ",
        strong(percent(report.auc)), " of the time.",
      ],
    ];
  } else if (report.targets) {
    words = ["explains ", strong(percent(report.r2)), " of the variation in its targets, on average."];
  } else if (hasOwnDeviance(report) && baseline.deviance) {
    const gain = 1 - report.deviance / baseline.deviance;
    const [low, high] = [report.lift?.at(0)?.actual, report.lift?.at(-1)?.actual];
    words = [
      "has a deviance ", strong(`${percent(Math.abs(gain))} ${gain < 0 ? "higher" : "lower"}`), " than a model that ignores the features.",
      low != null && high != null && [
        ` The actual ${version.exposure ? "rate" : "mean"} was `, strong(number(high)), " in the rows that it put highest, and ",
        strong(number(low)), " in those that it put lowest.",
      ],
    ];
  } else {
    words = [
      "is off by ", strong(number(report.mae)), " on average, against ", number(baseline.mae), " for always guessing the mean.",
      report.r2 > 0 && [" It explains ", strong(percent(report.r2)), " of the variation in ", named(version.target), "."],
    ];
  }
  return h("p.verdict", "On rows that it never saw, it ", words);
}

/** The headline figures with their intervals, each set against another figure. */
export function figureTiles(report, others, othersName) {
  return h("div.tiles", metricsIn(report).map((metric) => {
    const show = (value) => metricValue(metric, value);
    const element = tile(metricName(metric), show(report[metric]),
      report.confidence[metric] && `95% interval: ${range(report.confidence[metric], show)}`,
      others[metric] != null && `${othersName}: ${show(others[metric])}`,
    );
    element.append(h("div.small.meaning", metricMeaning(metric)));
    return element;
  }));
}
