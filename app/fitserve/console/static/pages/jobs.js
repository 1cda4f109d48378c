import { get, hasNotEnded } from "../api.js";
import { h } from "../dom.js";
import { duration, prose, time } from "../format.js";
import { redraw } from "../navigation.js";
import { pagedTable } from "../table.js";
import { badge, card, empty, heading } from "../widgets.js";

const TONES = { succeeded: "good", failed: "bad", running: "warn" };
const KINDS = { train: "Training", batch: "Scoring with", import: "Importing" };

export const statusBadge = (job) => badge(job.status, TONES[job.status]);
export const jobTitle = (job) => `${KINDS[job.kind]} ${job.model}`;

const COLUMNS = [
  ["Job", (job) => h("a.strong", { href: `#/jobs/${job.id}` }, jobTitle(job))],
  ["Status", statusBadge],
  ["Result", (job) => (job.error ? h("span.clip", { title: job.error }, prose(job.error)) : job.version && `Version ${job.version}`), "wide"],
  ["Took", (job) => job.finished_at && job.started_at && duration(job.started_at, job.finished_at), "number"],
  ["Started", (job) => time(job.created_at), "wide"],
];

export async function jobsPage(signal) {
  const page = await get("jobs", {}, signal);
  // The oldest that has yet to end is the likeliest to end next.
  const next = page.items.findLast(hasNotEnded);
  if (next) get(`jobs/${next.id}`, { wait: 30 }, signal).then(redraw, () => {});
  return [
    heading("Jobs", "Training and scoring run in the background, and go on if you close this page."),
    page.items.length
      ? card(null, null, pagedTable(COLUMNS, "jobs", page))
      : empty("No jobs yet", h("p", h("a", { href: "#/" }, "Train a model"), ", and its progress will be here.")),
  ];
}
