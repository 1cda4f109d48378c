// The changes that a model's callers notice. Each is confirmed first.

import { post, put } from "../api.js";
import { h } from "../dom.js";
import { prose } from "../format.js";
import { go, redraw } from "../navigation.js";
import { ask, toast } from "../widgets.js";

const NEEDS_FORCE = / If they are ready for that, add "force": true\.$/;

/** Resolve to the answer, or to nothing if the user draws back from a change of interface. */
export async function forcing(send) {
  try {
    return await send(false);
  } catch (error) {
    if (!NEEDS_FORCE.test(error.message)) throw error;
    const words = prose(error.message.replace(NEEDS_FORCE, ""));
    return (await ask("Its callers may break", words, "They are ready: go on", "danger")) ? send(true) : null;
  }
}

export async function promote(model, version, threshold) {
  const { live } = model.aliases;
  const isOwn = threshold === undefined;
  const words = [
    h("p", `Within a second, callers of ${model.name} get version ${version}`, !isOwn && ` with the threshold ${threshold}`, "."),
    isOwn && "live" in model.thresholds && h("p", `It decides by its own threshold, and not by the present ${model.thresholds.live}.`),
    Object.keys(model.traffic.split).length > 0 && h("p", "The split of its traffic ends."),
    live && h("p.muted", "A rollback undoes this."),
  ];
  if (!(await ask(live === version ? "Change the live threshold?" : `Make version ${version} live?`, words, "Confirm"))) return;
  const move = await forcing((force) => put(`models/${model.name}/aliases/live`, { version, threshold, force }));
  if (move) announce(move);
}

export async function rollBack(model) {
  const words = `Callers of ${model.name} get the version and the threshold that were live before version ${model.aliases.live}'s.`;
  if (!(await ask("Roll back?", words, "Roll back"))) return;
  const move = await forcing((force) => post(`models/${model.name}/rollback`, { force }));
  if (move) announce(move);
}

function announce({ model, version, threshold }) {
  toast(`Version ${version} is live${threshold == null ? "" : `, with the threshold ${threshold}`}.`);
  // The page goes on to show whichever version is live.
  const tab = location.hash.split("/")[3];
  const path = `models/${model}${tab ? `/${tab}` : ""}`;
  if (location.hash === `#/${path}`) redraw();
  else go(path);
}
