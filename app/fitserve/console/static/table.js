// Tables, which put only so many rows on the page at a time.

import { firstRows, get } from "./api.js";
import { fill, h } from "./dom.js";
import { number } from "./format.js";
import { button } from "./widgets.js";

/**
 * A column is [label, cell of a row, class]; one that is false is left out.
 * `search` gives a row's text, and adds a filter to a long table. `more` fetches further rows.
 */
export function table(columns, rows, { limit = 100, search, more } = {}) {
  columns = columns.filter(Boolean);
  const [body, footer] = [h("tbody"), h("div.actions")];
  const line = (row) => h("tr", columns.map(([, cell, kind]) => h("td", { class: kind }, [cell(row)])));
  let wanted = "";

  function show(most) {
    const found = wanted ? rows.filter((row) => search(row).toLowerCase().includes(wanted)) : rows;
    fill(body, found.slice(0, most).map(line));
    const hidden = found.length - most;
    const showMore = async () => {
      if (hidden <= 0) rows = rows.concat(await more.next());
      show(most + 100);
      footer.querySelector("button")?.focus({ preventScroll: true });
    };
    fill(footer,
      !found.length && h("p.muted", "Nothing matches."),
      (hidden > 0 || more?.isLeft()) && button(hidden > 0 ? `Show more (${number(hidden)} left)` : "Show more", showMore),
    );
  }

  function oninput(event) {
    wanted = event.target.value.trim().toLowerCase();
    show(limit);
  }

  show(limit);
  const head = h("thead", h("tr", columns.map(([label, , kind]) => h("th", { scope: "col", class: kind }, label))));
  return h("div.table",
    search && rows.length > 15 && h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput }),
    h("div.scroll", h("table", head, body)),
    footer,
  );
}

/** A table of one of the API's lists, given its first page. */
export function pagedTable(columns, path, page) {
  const more = {
    isLeft: () => page.next,
    next: async () => (page = await get(path, { cursor: page.next })).items,
  };
  return table(columns, page.items, { more });
}

/** The heading of a column that needs none for the eye. */
export const unseen = (label) => h("span.unseen", label);

/** A dataset's first rows, in these of its columns. */
export async function preview(dataset, names = dataset.columns.map((column) => column.name)) {
  const numeric = new Set(dataset.columns.filter((one) => one.type === "number").map((one) => one.name));
  // Whole numbers may be years or codes, which take no separator.
  const spell = (value) => (typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(7)) : value);
  const cell = (value) => (value === null ? h("span.muted", "–") : h("span.clip", { title: String(value) }, String(spell(value))));
  const columns = names.slice(0, 100).map((name) => [name, (row) => cell(row[name]), numeric.has(name) && "number"]);
  return table(columns, await firstRows(dataset.id, 8));
}
