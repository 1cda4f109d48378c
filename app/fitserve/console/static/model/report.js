// The tab that says how good a version is, and what it learnt.

import { download, get } from "../api.js";
import { fill, h } from "../dom.js";
import { algorithmName, count, named, number, percent, prose, settings } from "../format.js";
import { table } from "../table.js";
import { button, card, empty, facts, field, later, meter, select, warnings } from "../widgets.js";
import { coefficients } from "./coefficients.js";
import { leaderboard } from "./leaderboard.js";
import { plots } from "./plots.js";
import { thresholdCard } from "./threshold.js";
import { figureTiles, verdict } from "./verdict.js";

export async function reportTab(context) {
  const { version, reference, signal } = context;
  const isValidated = Object.keys(version.metrics).length > 0;
  const report = isValidated ? await get(`metrics/${reference}`, {}, signal) : null;
  const targets = [version.target].flat();
  const [place, terms] = [h("div.stack"), coefficients(context)];
  function show(target) {
    const own = report?.targets?.[target] ?? report;
    fill(place,
      own
        ? card(null, null, verdict(own, { ...version, target }), figureTiles(own, own.baseline, "Ignoring the features"),
          h("p.small.muted", prose(own.validation?.description ?? "")))
        : empty("This version was not validated", h("p", "Nothing here says how good it is. Score it on a labelled file, under Versions.")),
      warnings([...version.warnings, ...(own?.warnings ?? [])]),
      own?.roc && thresholdCard(context, own),
      own?.per_class?.length > 2 && classTable(own, version),
      terms,
      later(plots(context, target, own?.roc ? ["roc", "confusion"] : [])),
    );
  }
  show(targets[0]);
  const choice = select(targets.map((one) => [one, one]), targets[0], { onchange: () => show(choice.value) });
  return [
    targets.length > 1 && h("div.fields", field("Target", choice)),
    place,
    leaderboard(version),
    about(context),
  ];
}

function classTable(report, version) {
  const bar = (name) => (one) => h("span.values", meter(one[name] ?? 0), percent(one[name]));
  const columns = [
    ["Class", (one) => h("bdi.strong", String(one.label)), "text"],
    ["Rows", (one) => number(one.support), "number"],
    ["Found (recall)", bar("recall")],
    ["Right when predicted (precision)", bar("precision")],
    ["F1", (one) => one.f1?.toFixed(3), "number wide"],
  ];
  const weakest = report.per_class.toSorted((one, other) => (one.f1 ?? 0) - (other.f1 ?? 0));
  const lead = `${count(version.classes.length, "class")}, the hardest first.`;
  return card("By class", lead, table(columns, weakest, { limit: 10, search: (one) => String(one.label) }));
}

function about({ version, path }) {
  const names = (list) => [list.slice(0, 120).map((one) => [named(one.name), " "]), list.length > 120 && `and ${number(list.length - 120)} more`];
  const reasons = Map.groupBy(version.excluded, (one) => one.reason);
  const save = (format) => () => download(`${path}/export`, { format }, `${version.model}-${version.version}.${format}`);
  return card("About this version", null,
    facts([
      ["Description", version.description],
      ["Algorithm", [algorithmName(version.algorithm), h("div.small.muted", settings(version.params))]],
      ["Trained on", h("a", { href: `#/datasets/${version.dataset}` }, count(version.rows, "row"))],
      [count(version.features.length, "feature"), names(version.features)],
      ["Left out", reasons.size > 0 && [...reasons].map(([reason, list]) => h("div", names(list), h("span.muted", prose(reason))))],
      ...["exposure", "offset", "weight"].map((role) => [role[0].toUpperCase() + role.slice(1), version[role] && named(version[role])]),
      ["Libraries", h("span.muted", Object.entries(version.libraries).map((pair) => pair.join(" ")).join(", "))],
    ]),
    h("div.actions", button("Export", save("fitserve")), button("Export as ONNX", save("onnx"))),
  );
}
