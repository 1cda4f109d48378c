import { get, post, remove } from "../api.js";
import { h } from "../dom.js";
import { number, time } from "../format.js";
import { redraw } from "../navigation.js";
import { pagedTable, unseen } from "../table.js";
import { ask, badge, button, card, copyable, empty, field, form, heading, select, toast } from "../widgets.js";

const SCOPES = [
  ["predict", "predict: only predictions"],
  ["read", "read: also reports and data"],
  ["train", "train: also uploads and training"],
  ["admin", "admin: also promotion and deletion"],
];

async function revoke(key) {
  const words = ["Whoever uses ", h("bdi.strong", key.name), " is refused within a second. This cannot be undone."];
  if (!(await ask("Revoke this key?", words, "Revoke", "danger"))) return;
  await remove(`keys/${key.id}`);
  toast("The key was revoked.");
  redraw();
}

const COLUMNS = [
  ["Name", (key) => h("bdi.strong", key.name), "text"],
  ["Scope", (key) => badge(key.scope)],
  ["Models", (key) => key.models?.join(", ") ?? "All", "text"],
  ["Limit", (key) => (key.rate_limit ? `${number(key.rate_limit)}/s` : "None"), "wide"],
  ["Made", (key) => time(key.created_at), "wide"],
  [unseen("Actions"), (key) => button("Revoke", () => revoke(key), { "aria-label": `Revoke ${key.name}` }), "number"],
];

export async function keysPage(signal) {
  const page = await get("keys", {}, signal);
  const name = h("input", { required: true, maxlength: 100 });
  const [scope, models] = [select(SCOPES), h("input", { placeholder: "All", spellcheck: "false" })];
  const limit = h("input", { type: "number", min: 0.001, step: "any", placeholder: "No limit" });
  async function make() {
    const made = await post("keys", {
      name: name.value,
      scope: scope.value,
      models: models.value.trim() ? models.value.split(/[\s,]+/).filter(Boolean) : null,
      rate_limit: limit.value ? limit.valueAsNumber : null,
    });
    await ask("Copy the key now", [h("p", "Only its hash is stored, so it is never shown again."), copyable(made.key, "the key")]);
    redraw();
  }
  return [
    heading("Keys", "Give each program and person a key of their own, with the least that they need."),
    h("div.beside",
      card("Make a key", null, form("Make the key", make,
        field("Who it is for", name),
        field("Scope", scope),
        field("Models", models, "Names, with commas between them."),
        field("Requests a second", limit),
      )),
      page.items.length
        ? card(null, null, pagedTable(COLUMNS, "keys", page))
        : empty("No keys yet", h("p", "Only the admin key works so far. Keep that one out of your programs.")),
    ),
  ];
}
