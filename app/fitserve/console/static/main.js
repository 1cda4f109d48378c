// The frame around every page: the routes, the menu and the theme.

import { managesKeys, session, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { prose } from "./format.js";
import { modelPage } from "./model/page.js";
import { redraw, theme } from "./navigation.js";
import { datasetPage } from "./pages/dataset.js";
import { datasetsPage } from "./pages/datasets.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { keysPage } from "./pages/keys.js";
import { modelsPage } from "./pages/models.js";
import { signInPage, useLink } from "./pages/sign-in.js";
import { button, heading } from "./widgets.js";

// A name holds no dot or slash, so no link can steer a page's requests to another route.
const ROUTES = [
  [/^(?:models)?$/, modelsPage],
  [/^models\/([\w-]+)(?:@([\w-]+))?(?:\/(\w+))?$/, modelPage],
  [/^datasets$/, datasetsPage],
  [/^datasets\/([\w-]+)$/, datasetPage],
  [/^jobs$/, jobsPage],
  [/^jobs\/([\w-]+)$/, jobPage],
  [/^keys$/, keysPage],
];
const main = document.querySelector("main");
const darkness = matchMedia("(prefers-color-scheme: dark)");
let leaving;

async function choosePage(path, signal) {
  if (path.startsWith("sign-in/")) return useLink(path.slice("sign-in/".length));
  if (!session()) return signInPage();
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(path)) ?? [];
  if (!page) throw Object.assign(new Error("The console has no such page."), { status: 404 });
  return page(signal, ...path.match(pattern).slice(1));
}

function failurePage(error) {
  if (error.status === undefined) console.error(error);
  const title = { 403: "Not for this key", 404: "Not found" }[error.status];
  const way = title ? h("a.button", { href: "#/" }, "See the models") : button("Try again", redraw);
  return [heading(title ?? "This page could not be shown", prose(error.message)), h("div.actions", way)];
}

async function draw(event) {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const path = location.hash.slice(2);
  main.ariaBusy = "true";
  const content = await choosePage(path, signal).catch((error) => signal.aborted || failurePage(error));
  if (signal.aborted) return;
  const hadFocus = main.contains(document.activeElement);
  const kept = document.activeElement.dataset.keep;
  fill(main, content).ariaBusy = null;
  drawMenu(path.split("/")[0] || "models");
  document.title = `${main.querySelector("h1").firstChild.textContent} · fitserve`;
  if (event?.type === "hashchange") {
    scrollTo(0, 0);
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  }
  // A control that is on both pages, such as a tab, keeps the focus.
  const next = main.querySelector(`[data-keep="${kept}"], [autofocus]`) ?? main.querySelector("h1");
  if (hadFocus || event?.type === "hashchange" || next.autofocus) next.focus({ preventScroll: true });
}

function drawMenu(section) {
  const who = session();
  const link = (name) => {
    const path = name.toLowerCase();
    return h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, name);
  };
  fill(document.querySelector(".top nav"),
    who && ["Models", "Datasets", "Jobs"].map(link),
    managesKeys() && link("Keys"),
    h("a", { href: "docs", target: "_blank" }, "API"),
  );
  fill(account,
    who && h("span.muted.clip.who", who.name),
    who && button("Sign out", signOut, { class: "quiet" }),
  );
}

function applyTheme() {
  const chosen = localStorage.getItem("fitserve.theme") ?? (darkness.matches ? "dark" : "light");
  document.documentElement.dataset.theme = chosen;
  fill(switcher, chosen === "dark" ? "Light" : "Dark").ariaLabel = `${switcher.textContent} theme`;
  dispatchEvent(new Event("themechange"));
}

const account = h("div.actions");
const switcher = button("", () => {
  localStorage.setItem("fitserve.theme", theme() === "dark" ? "light" : "dark");
  applyTheme();
}, { class: "quiet" });
fill(document.querySelector(".account"), switcher, account);
darkness.addEventListener("change", applyTheme);
applyTheme();

for (const type of ["hashchange", "redraw", "signedout"]) addEventListener(type, draw);
// Another tab has signed in or out.
addEventListener("storage", (event) => (event.key === "fitserve.theme" ? applyTheme() : draw()));
// A file that misses its place would otherwise replace the console.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
draw();
