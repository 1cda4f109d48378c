// One model: the choice of a version, and the tabs.

import { download, get } from "../api.js";
import { h } from "../dom.js";
import { algorithmName, count, named, time } from "../format.js";
import { go } from "../navigation.js";
import { badge, button, heading, later, select } from "../widgets.js";
import { liveTab } from "./live.js";
import { reportTab } from "./report.js";
import { scoreTab } from "./score.js";
import { tryTab } from "./try.js";
import { versionsTab } from "./versions.js";

const TABS = {
  report: ["Report", reportTab],
  try: ["Try it", tryTab],
  score: ["Score a file", scoreTab],
  versions: ["Versions", versionsTab],
  live: ["In use", liveTab],
};

export async function modelPage(signal, name, selector, tab = "report") {
  if (!Object.hasOwn(TABS, tab)) throw Object.assign(new Error("A model has no such page."), { status: 404 });
  const [model, versions] = await Promise.all([get(`models/${name}`, {}, signal), get(`models/${name}/versions`, {}, signal)]);
  const version = await get(`models/${name}/versions/${selector ?? model.aliases.live ?? model.latest}`, {}, signal);
  const isLive = version.aliases.includes("live");
  const path = `models/${name}/versions/${version.version}`;
  // Through the alias, the live version decides by the threshold that its callers get.
  const reference = `${name}@${isLive ? "live" : version.version}`;
  const context = { signal, model, versions, version, isLive, path, reference };

  const listed = versions.items.some((one) => one.version === version.version) ? versions.items : [...versions.items, version];
  const options = listed.map((one) => [one.version, [`Version ${one.version}`, ...one.aliases].join(" · ")]);
  const onchange = (event) => go(`models/${name}@${event.target.value}/${tab}`);
  const targets = [version.target].flat().map((target, at) => [at > 0 && ", ", named(target)]);
  const link = ([key, [label]]) => h("a", {
    href: `#/models/${name}${selector ? `@${selector}` : ""}/${key}`, "aria-current": key === tab && "page", "data-keep": key,
  }, label);
  return [
    heading(
      [name, " ", isLive ? badge("live", "good") : badge("not live")],
      ["Predicts ", targets, " · ", algorithmName(version.algorithm), " · ", count(version.rows, "row"), " · ", time(version.created_at)],
      select(options, version.version, { "aria-label": "Version", "data-keep": "version", onchange }),
      button("Model card", () => download(`${path}/card.html`, {}, `${name}-${version.version}-card.html`)),
    ),
    h("nav.tabs", { "aria-label": "This model" }, Object.entries(TABS).map(link)),
    later(TABS[tab][1](context)),
  ];
}
