// The parts that pages are made of.

import { fill, h } from "./dom.js";
import { count, prose } from "./format.js";

export const heading = (title, lead, ...actions) =>
  h("header.heading", h("div", h("h1", { tabindex: -1 }, title), lead && h("p.muted", lead)), h("div.actions", actions));

export const card = (title, lead, ...children) =>
  h("section.card", title && h("h2", title), lead && h("p.muted.lead", lead), children);

export const empty = (title, ...children) => h("div.empty", h("h2", title), children);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const problem = (error) => h("div.notice.bad", { role: "alert" }, prose(error.message));

export function warnings(texts) {
  const items = [...new Set(texts)].map((text) => h("li", prose(text)));
  return items.length > 0 && h("div.notice.warn", h("strong", count(items.length, "warning")), h("ul", items));
}

/** Pairs whose value is null or false are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", name), h("dd", value)]));

export const tile = (name, value, ...notes) =>
  h("div.tile", h("div.muted", name), h("div.figure", value), notes.map((note) => note && h("div.small.muted", note)));

export const meter = (share, tone = "good") =>
  h("span.meter", { "aria-hidden": "true" }, h(`span.${tone}`, { style: { width: `${100 * share}%` } }));

let fields = 0;

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small.muted", { id: `${control.id}-hint` }, hint);
  return h("div.field", h("label", { for: control.id }, label), control, help);
}

/** `options` are pairs of a value and its label. */
export function select(options, chosen, attributes = {}) {
  const option = ([value, label]) => h("option", { value: String(value), selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

let fading;

export function toast(text) {
  const place = fill(document.querySelector(".toast"), h("div", text));
  clearTimeout(fading);
  fading = setTimeout(() => fill(place), 5000);
}

/** Run one action at a time for a control. It is not disabled meanwhile, which would lose the focus. */
async function act(control, action, onError) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") onError(error);
  } finally {
    control.ariaBusy = null;
  }
}

export function button(label, action, attributes = {}) {
  const onclick = () => act(control, action, (error) => ask("That did not work", problem(error)));
  const control = h("button", { type: "button", onclick, ...attributes }, label);
  return control;
}

/** A form whose failure is shown beside its button. */
export function form(label, action, ...children) {
  const [submit, outcome] = [h("button.primary", label), h("div")];
  function onsubmit(event) {
    event.preventDefault();
    fill(outcome);
    act(submit, action, (error) => fill(outcome, problem(error)).scrollIntoView({ block: "nearest" }));
  }
  return h("form", { onsubmit }, children, outcome, h("div.actions", submit));
}

/** Resolve to whether the user chose `verb`. Without one, the dialog only tells. */
export function ask(title, content, verb, tone = "primary") {
  const close = (value) => ({ type: "button", onclick: () => dialog.close(value) });
  const dialog = h("dialog", { "aria-label": title },
    h("h2", title),
    h("div", content),
    h("div.actions", h("button", close(""), verb ? "Cancel" : "Close"), verb && h(`button.${tone}`, close("yes"), verb)),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}

export function copyable(text, label) {
  const code = h("pre", { tabindex: 0, "aria-label": label }, text);
  async function copy() {
    getSelection().selectAllChildren(code);
    // Browsers keep the clipboard from pages on plain HTTP, but for loopback.
    await navigator.clipboard?.writeText(text);
    toast(navigator.clipboard ? "Copied." : "Selected. Copy it with your keyboard.");
  }
  return h("div.code", code, button("Copy", copy, { "aria-label": `Copy ${label}`, class: "quiet" }));
}

/** A place that shows its content when that has come, or else why it has not. */
export function later(promise) {
  const place = h("div.stack", h("div.waiting", { role: "status", "aria-label": "Loading" }));
  promise.then((content) => fill(place, content), (error) => error.name !== "AbortError" && fill(place, problem(error)));
  return place;
}
