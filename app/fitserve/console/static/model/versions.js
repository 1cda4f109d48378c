// The tab that lists a model's versions, and changes which of them answers.

import { can, get, post, put, remove } from "../api.js";
import { h } from "../dom.js";
import { algorithmName, metricName, metricValue, metricsIn, percent, time } from "../format.js";
import { go, redraw } from "../navigation.js";
import { pagedTable, unseen } from "../table.js";
import { dropZone } from "../upload.js";
import { ask, badge, button, card, field, form, select, toast } from "../widgets.js";
import { comparison } from "./compare.js";
import { forcing, promote, rollBack } from "./promotion.js";

export async function versionsTab(context) {
  const { model, versions, version, signal } = context;
  const path = `models/${model.name}`;
  const history = await get(`${path}/history`, {}, signal);
  const ticked = new Set([model.aliases.live, version.version, model.latest].filter(Boolean));
  if (ticked.size === 1 && versions.items[1]) ticked.add(versions.items[1].version);

  const tick = ({ version: number }) => h("input", {
    type: "checkbox", checked: ticked.has(number), "aria-label": `Compare version ${number}`,
    onchange: (event) => (event.target.checked ? ticked.add(number) : ticked.delete(number)),
  });
  const actions = (one) => !one.aliases.includes("live") && h("span.actions",
    button("Make live", () => promote(model, one.version), { "aria-label": `Make version ${one.version} live` }),
    !one.aliases.length && button("Delete", () => discard(model, one.version), { class: "quiet", "aria-label": `Delete version ${one.version}` }),
  );
  const metrics = metricsIn(Object.assign({}, ...versions.items.map((one) => one.metrics))).slice(0, 4);
  const columns = [
    can("train") && [unseen("Compare"), tick],
    ["Version", (one) => h("span.actions", h("a.strong", { href: `#/${path}@${one.version}` }, `v${one.version}`), roles(model, one))],
    ["Algorithm", (one) => algorithmName(one.algorithm), "wide"],
    ...metrics.map((metric, at) => [metricName(metric), (one) => metricValue(metric, one.metrics[metric]), at ? "number wide" : "number"]),
    ["Trained", (one) => time(one.created_at), "wide"],
    can("admin") && [unseen("Actions"), actions],
  ];
  async function retrain(dataset) {
    go(`jobs/${(await post(`${path}/retrain`, { dataset: dataset.id, version: version.version })).id}`);
  }
  const hasMoved = history.items.some((move) => move.alias === "live" && move.previous);
  return [
    card("Versions", "Each figure is from the version's own validation, which may have used other rows.",
      pagedTable(columns, `${path}/versions`, versions),
      can("admin") && h("div.actions",
        hasMoved && button("Roll back", () => rollBack(model)),
        button("Delete the model", () => discard(model)),
      ),
    ),
    can("train") && comparison(model, ticked),
    h("div.grid",
      can("train") && card("Train it again", `Version ${version.version}'s settings on newer rows. The live version stays until you promote the new one.`,
        dropZone("A table with the same columns", retrain)),
      can("admin") && model.live && versions.items.length > 1 && trafficCard(model, versions),
    ),
    history.items.length > 0 && card("History", null, pagedTable(MOVES, `${path}/history`, history)),
  ];
}

const roles = ({ traffic, thresholds }, { version, aliases }) => [
  aliases.map((alias) => badge(Object.hasOwn(thresholds, alias) ? `${alias} at ${thresholds[alias]}` : alias, alias === "live" ? "good" : "plain")),
  version in traffic.split && badge(`${percent(traffic.split[version])} of traffic`, "warn"),
  traffic.shadow.includes(version) && badge("shadow", "warn"),
];

const MOVES = [
  ["When", (move) => time(move.created_at)],
  ["What", ({ alias, kind, version, threshold, previous }) => [
    badge(alias), " ",
    kind === "deletion" ? "was deleted" : `${kind === "rollback" ? "rolled back" : "moved"}${previous ? ` from v${previous}` : ""} to v${version}`,
    threshold != null && `, with the threshold ${threshold}`,
  ], "text"],
  ["By", (move) => h("span.muted.clip", { title: move.actor }, move.actor.replace(/^job \w+/, "a job")), "wide"],
];

async function discard(model, number) {
  const [what, words] = number
    ? [`version ${number}`, "Its kept predictions go too."]
    : [model.name, "Its callers get errors from then on. All its versions and kept predictions go."];
  if (!(await ask(`Delete ${what}?`, `${words} This cannot be undone.`, "Delete", "danger"))) return;
  await remove(`models/${model.name}${number ? `/versions/${number}` : ""}`);
  toast(`Deleted ${what}.`);
  const isLast = number && model.latest === number && !(await get(`models/${model.name}`).catch(() => null));
  go(number && !isLast ? `models/${model.name}/versions` : "");
  redraw();
}

function trafficCard(model, versions) {
  const { live } = model.aliases;
  const others = versions.items.filter((one) => one.version !== live);
  const challenger = select(others.map((one) => [one.version, `Version ${one.version}`]));
  const role = select([[0, "Shadow: never answers"], ...[0.01, 0.1, 0.5].map((share) => [share, `Answers ${100 * share}% of requests`])]);
  const path = `models/${model.name}/traffic`;
  async function start() {
    const [number, share] = [Number(challenger.value), Number(role.value)];
    const traffic = share ? { split: { [live]: 1 - share, [number]: share } } : { shadow: [number] };
    if (await forcing((force) => put(path, { ...traffic, force }))) redraw();
  }
  const isRunning = model.traffic.shadow.length + Object.keys(model.traffic.split).length > 0;
  return card("Try a version on real traffic", "Its figures then appear under In use, once outcomes come.",
    isRunning
      ? h("div.actions", button("End the split and the shadows", () => remove(path).then(redraw)))
      : form("Start", start, h("div.fields", field("Challenger", challenger), field("Role", role))),
  );
}
