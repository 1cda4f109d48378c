import { can, get } from "../api.js";
import { h } from "../dom.js";
import { algorithmName, metricName, metricValue, metricsIn, time } from "../format.js";
import { go } from "../navigation.js";
import { pagedTable } from "../table.js";
import { dropZone } from "../upload.js";
import { badge, card, empty, heading } from "../widgets.js";

const STEPS = [
  ["Drop a table", "One row for each case, as it is: text, gaps and dates are fine."],
  ["Pick what to predict", "fitserve tries several algorithms, and tests them on rows that they never saw."],
  ["Use it", "Read how good it is, score a file, or call its endpoint."],
];

export async function modelsPage(signal) {
  const page = await get("models", {}, signal);
  const open = (dataset) => go(`datasets/${dataset.id}`);
  if (page.items.length) {
    return [
      heading("Models", "Each has numbered versions. The live one answers its callers."),
      can("train") && dropZone("Train a model on a table", open),
      card(null, null, pagedTable(COLUMNS, "models", page)),
    ];
  }
  if (!can("train")) return [heading("Models"), empty("No models yet", h("p", "Those that this key may see will be listed here."))];
  return [
    heading("Train your first model", "From a spreadsheet to a working endpoint, in about a minute."),
    dropZone("Start with a table", open, { isLarge: true }),
    h("ol.steps", STEPS.map(([title, text]) => h("li.card", h("h2", title), h("p.muted", text)))),
  ];
}

function figures({ live }) {
  const shown = metricsIn(live?.metrics ?? {}).slice(0, 2);
  const one = (metric) => h("span.pair", h("span.muted", metricName(metric)), " ", metricValue(metric, live.metrics[metric]));
  return shown.length ? shown.map(one) : live && h("span.muted", "Not validated");
}

const COLUMNS = [
  ["Model", (model) => h("a.strong", { href: `#/models/${model.name}` }, model.name)],
  ["Live", ({ live, latest, traffic }) => h("span.actions",
    live ? badge(`v${live.version}`, "good") : badge("none"),
    Object.keys(traffic.split).length > 0 && badge("split", "warn"),
    latest !== live?.version && h("span.small.muted.wide", `latest is v${latest}`),
  )],
  ["Algorithm", ({ live }) => live && algorithmName(live.algorithm), "wide"],
  ["On unseen rows", figures],
  ["Created", (model) => time(model.created_at), "wide"],
];
