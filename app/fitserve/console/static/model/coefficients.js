// A linear model's terms, with what each means.

import { download } from "../api.js";
import { h } from "../dom.js";
import { named, number, percent, range } from "../format.js";
import { table } from "../table.js";
import { button, card } from "../widgets.js";

export function coefficients({ version, path }) {
  const terms = version.coefficients;
  if (!terms?.length) return null;
  const has = (name) => terms.some((term) => term[name] != null);
  const ratio = ["odds_ratio", "rate_ratio"].find(has);
  const columns = [
    has("target") && ["Target", (term) => term.target],
    has("class") && ["Class", (term) => String(term.class)],
    ["Term", (term) => h("bdi", term.term), "text"],
    ["Estimate", (term) => number(term.estimate), "number"],
    has("ci_low") && ["95% interval", (term) => term.ci_low != null && range([term.ci_low, term.ci_high]), "number wide"],
    has("p_value") && ["p", (term) => (term.p_value != null && term.p_value < 0.001 ? "<0.001" : term.p_value?.toFixed(3)), "number"],
    ratio && [ratio === "odds_ratio" ? "Odds ratio" : "Relativity", (term) => number(term[ratio]), "number"],
    isPlain(version) && ["Other things being equal", (term) => meaning(term, version, ratio), "text wide"],
  ];
  const lead = [
    "On the data's own scale. They describe what goes together, and not what causes what.",
    !has("std_error") && " A penalty has shrunk them, so they have no intervals.",
  ];
  const save = () => download(`${path}/rating-table.csv`, {}, `${version.model}-${version.version}-rating-table.csv`);
  return card("Coefficients", lead,
    table(columns, terms, { limit: 15, search: (term) => `${term.term} ${term.class ?? ""}` }),
    h("div.actions", button("Download the rating table", save)),
  );
}

/** With powers, products, several classes or another link, a term means nothing by itself. */
function isPlain({ params, classes, algorithm }) {
  const isSimple = (params.degree ?? 1) === 1 && !params.interactions && algorithm !== "ordinal";
  return isSimple && (classes?.length ?? 2) === 2 && ["identity", "log", "logit"].includes(params.link ?? (algorithm === "linear" && "identity"));
}

function meaning(term, version, ratio) {
  const reference = version.reference_levels?.[term.feature];
  const isUnit = term.term === term.feature && version.features.some((one) => one.name === term.feature && one.type === "number");
  if (term.estimate == null || !(isUnit || (term.level != null && reference != null))) return null;
  if (term.estimate === 0) return h("span.muted", "No effect");
  const factor = term[ratio];
  const size = !ratio ? number(Math.abs(term.estimate)) : Math.abs(factor - 1) < 0.001 ? `${number(100 * Math.abs(factor - 1))}%` : percent(Math.abs(factor - 1));
  const change = ratio && factor >= 2 ? `${number(factor)} times as high` : `${size} ${term.estimate > 0 ? "higher" : "lower"}`;
  const subject = ratio === "odds_ratio" ? ["Odds", version.classes && [" of ", named(version.classes[1])], " "] : "";
  const against = isUnit ? " for each unit more" : [change.endsWith("high") ? " as for " : " than for ", named(reference)];
  return h(term.p_value > 0.05 ? "span.muted" : "span", subject, change, against, term.p_value > 0.05 && ", but that could be chance");
}
