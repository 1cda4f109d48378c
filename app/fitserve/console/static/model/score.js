// The tab that predicts for every row of a file.

import { download, follow, get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { jobProgress } from "../pages/job.js";
import { preview } from "../table.js";
import { dropZone } from "../upload.js";
import { button, card, warnings } from "../widgets.js";

const MOST_CLASSES = 30;

export async function scoreTab({ version, reference, signal }) {
  const box = (label, checked) => {
    const input = h("input", { type: "checkbox", checked });
    return [input, h("label.check", input, label)];
  };
  const isValidated = Object.keys(version.metrics).length > 0;
  const [keep, keepBox] = box("Keep the file's columns", true);
  const [interval, intervalBox] = box(version.classes ? "Add the set of classes that is right nine times in ten" : "Add a 90% interval", false);
  const [explain, explainBox] = box("Add each feature's contribution", false);

  async function score(dataset, file, place) {
    const keepsAll = keep.checked;
    const started = await post(`predict/${reference}/batch`, {
      dataset: dataset.id,
      keep_all: keepsAll,
      interval: interval.checked ? 0.9 : null,
      explain: explain.checked,
      top_k: version.classes?.length > MOST_CLASSES ? 3 : null,
    });
    const [progress, show] = jobProgress();
    fill(place, progress);
    const job = await follow(started, show, signal);
    if (job.status !== "succeeded") throw new Error(job.error ?? "The job was cancelled.");
    const result = await get(`datasets/${job.result}`, {}, signal);
    const names = result.columns.map((column) => column.name);
    const kept = keepsAll ? names.splice(0, dataset.columns.length) : [];
    const stem = file.name.replace(/(\.\w+)?(\.gz)?$/, "");
    const save = (format) => () => download(`datasets/${result.id}/download`, { format }, `${stem}-scored.${format}`);
    return [
      warnings([...dataset.warnings, ...job.warnings]),
      h("header.heading",
        h("h2", `${count(result.rows, "row")} scored by version ${job.version}`),
        h("div.actions", button("Download CSV", save("csv"), { class: "primary" }), button("Download Parquet", save("parquet"))),
      ),
      await preview(result, [...names, ...kept]),
    ];
  }

  return card("Score a file", "It needs a column for each feature, in any order. The rows come back in the order that they had.",
    h("div.actions", keepBox, isValidated && intervalBox, explainBox),
    dropZone("A table to predict for", score, { isLarge: true }),
  );
}
