// The server's plots, each fetched when it is about to be seen.

import { get, getBlob } from "../api.js";
import { fill, h } from "../dom.js";
import { theme } from "../navigation.js";
import { card, problem } from "../widgets.js";

export async function plots({ reference, signal }, target, without) {
  const { items } = await get(`metrics/${reference}/plots`, { target }, signal);
  const shown = items.filter(({ kind }) => !without.includes(kind));
  // What it relies on comes first.
  shown.sort((one, other) => (other.kind === "importance") - (one.kind === "importance"));
  // One at a time, since the server draws them beside its predictions.
  let queue = Promise.resolve();

  function plot({ kind, title, description }) {
    const place = h("div.plot", h("div.waiting"));
    async function draw() {
      try {
        const src = URL.createObjectURL(await getBlob(`metrics/${reference}/plots/${kind}.svg`, { target, theme: theme(), title: false }, signal));
        signal.addEventListener("abort", () => URL.revokeObjectURL(src));
        fill(place, h("img", { src, alt: `${title}. ${description}` }));
      } catch (error) {
        fill(place, problem(error));
      }
    }
    const watcher = new IntersectionObserver((entries) => {
      if (!entries.at(-1).isIntersecting) return;
      watcher.disconnect();
      queue = queue.then(draw);
    }, { rootMargin: "600px" });
    watcher.observe(place);
    addEventListener("themechange", () => watcher.observe(place), { signal });
    return card(title, description, place);
  }

  return h("div.grid", shown.map(plot));
}
