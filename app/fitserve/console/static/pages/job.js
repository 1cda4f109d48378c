// One job: its progress while it runs, and then what came of it.

import { can, download, follow, get, hasNotEnded, post } from "../api.js";
import { fill, h } from "../dom.js";
import { algorithmName, count, duration, metricName, metricValue, prose, time } from "../format.js";
import { leaderboard } from "../model/leaderboard.js";
import { verdict } from "../model/verdict.js";
import { redraw } from "../navigation.js";
import { table } from "../table.js";
import { button, card, heading, problem, warnings } from "../widgets.js";
import { jobTitle, statusBadge } from "./jobs.js";

export async function jobPage(signal, id) {
  const job = await get(`jobs/${id}`, {}, signal);
  const took = job.started_at && job.finished_at && ` · took ${duration(job.started_at, job.finished_at)}`;
  return [
    heading(
      [jobTitle(job), " ", statusBadge(job)],
      [time(job.created_at), took],
      hasNotEnded(job) && can("train") && button("Cancel the job", () => post(`jobs/${id}/cancel`)),
    ),
    hasNotEnded(job) ? watch(job, signal) : await ending(job, signal),
  ];
}

/** A bar, and the function that brings it up to date. */
export function jobProgress() {
  const [words, bar] = [h("span"), h("progress", { "aria-label": "Progress" })];
  function show(job, outage) {
    const waited = Date.now() - new Date(job.created_at) > 10_000;
    bar.value = job.progress;
    fill(words, outage?.message ?? (job.status === "running"
      ? `${Math.round(100 * job.progress)}% · ${duration(job.started_at)}`
      : ["Waiting for a worker.", waited && prose(" They may all be busy. If none runs, start one with `fitserve worker`.")]));
  }
  return [h("div.progress", words, bar), show];
}

function watch(job, signal) {
  const [[progress, showProgress], leaders] = [jobProgress(), h("div")];
  function show(latest, outage) {
    showProgress(latest, outage);
    document.querySelector("h1 .badge")?.replaceWith(statusBadge(latest));
    if (!latest.best) return;
    const { metric, candidates } = latest.best;
    const columns = [
      ["Algorithm", (one) => algorithmName(one.algorithm)],
      [metricName(metric), (one) => metricValue(metric, one.score), "number"],
    ];
    const lead = `The best of each algorithm, among ${count(candidates, "candidate")} scored on held-out rows.`;
    fill(leaders, card("Leaderboard so far", lead, table(columns, latest.best.leaders)));
  }
  follow(job, show, signal).then(redraw, (error) => signal.aborted || fill(leaders, problem(error)));
  return [card(null, null, progress), leaders];
}

async function ending(job, signal) {
  const link = (path, label, kind = "") => h(`a.button${kind}`, { href: `#/${path}` }, label);
  if (job.status !== "succeeded") {
    return card(job.error ? "Why it failed" : "It was cancelled", null,
      job.error && problem({ message: job.error }),
      h("p", "No model was changed."),
      job.kind !== "import" && h("div.actions", link(`datasets/${job.dataset}`, "Back to the table", ".primary")),
    );
  }
  if (job.kind === "batch") {
    const save = () => download(`datasets/${job.result}/download`, {}, `${job.model}-scored.csv`);
    return [warnings(job.warnings), card("The rows are scored", null,
      h("div.actions", button("Download CSV", save, { class: "primary" }), link(`datasets/${job.result}`, "See the result")))];
  }
  const version = await get(`models/${job.model}/versions/${job.version}`, {}, signal);
  const reference = `${job.model}@${job.version}`;
  const isValidated = Object.keys(version.metrics).length > 0;
  return [
    card(`Version ${job.version} is ${version.aliases.includes("live") ? "live" : "ready"}`, null,
      isValidated && verdict(await get(`metrics/${reference}`, {}, signal), version),
      !job.promoted && job.promotion_reason && h("p.muted", prose(job.promotion_reason)),
      h("div.actions",
        link(`models/${reference}`, "Read the report", ".primary"),
        link(`models/${reference}/try`, "Try it"),
        !job.promoted && link(`models/${reference}/versions`, "Compare and promote"),
      ),
    ),
    warnings(job.warnings),
    leaderboard(version),
  ];
}
