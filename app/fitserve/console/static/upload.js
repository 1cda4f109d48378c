// The place where a file is dropped or chosen, and the questions that an unclear file raises.

import { can, upload } from "./api.js";
import { fill, h } from "./dom.js";
import { prose } from "./format.js";
import { field, form, problem, select } from "./widgets.js";

const ENCODINGS = [
  ["cp1252", "Western European (Excel on Windows)"],
  ["utf-16", "UTF-16 (Excel's Unicode text)"],
  ["mac-roman", "Western European (old Macs)"],
  ["cp1250", "Central European"],
  ["cp1251", "Cyrillic"],
  ["cp1253", "Greek"],
  ["cp1254", "Turkish"],
  ["cp932", "Japanese (Shift JIS)"],
  ["gb18030", "Chinese, simplified"],
  ["big5", "Chinese, traditional"],
  ["cp949", "Korean"],
];
const choice = (options) => () => select([["", "Choose…"], ...options]);
// By the option that a refusal names.
const QUESTIONS = {
  encoding: ["Text encoding", choice(ENCODINGS)],
  decimal: ["Decimal mark", choice([[".", "A point: 1,234.5"], [",", "A comma: 1.234,5"]])],
  separator: ["Separator", choice([[",", "Comma"], [";", "Semicolon"], ["tab", "Tab"], ["|", "Bar"]])],
  date_format: ["Date format", () => h("input", { placeholder: "%d/%m/%Y or %m/%d/%Y" })],
  sheet: ["Sheet", () => h("input")],
  header_line: ["Line of the header", () => h("input", { type: "number", min: 1 })],
};

/** `use` gets the dataset and the file, and may return what to show beneath. */
export function dropZone(title, use, { isLarge = false } = {}) {
  if (!can("train")) return h("p.notice", prose("Uploading a file needs a key with the scope `train`."));
  const outcome = h("div.stack");
  let latest;

  async function send(file, options = {}) {
    const [bar, words] = [h("progress", { value: 0, "aria-label": "Upload" }), h("span", "Sending ", file.name)];
    const turn = (latest = h("div.stack", h("div.progress", words, bar)));
    fill(outcome, turn);
    try {
      const dataset = await upload(file, options, (share) => {
        bar.value = share;
        if (share < 1) return;
        bar.removeAttribute("value");
        fill(words, "Reading ", file.name);
      });
      // The user may have left the page, or dropped another file.
      if (turn === latest && turn.isConnected) fill(turn, await use(dataset, file, turn));
    } catch (error) {
      if (error.name !== "AbortError") fill(turn, problem(error), askAbout(error, options, (more) => send(file, more)));
    }
  }

  function take(files) {
    if (files.length > 1) fill(outcome, problem(new Error("Drop one file at a time.")));
    else if (files.length) send(files[0]);
  }

  const input = h("input.unseen", { type: "file", onchange() {
    take(input.files);
    // So that the same file, once corrected, can be chosen again.
    input.value = "";
  } });
  const hover = (isOver) => (event) => {
    event.preventDefault();
    zone.classList.toggle("over", isOver);
    if (event.type === "drop") take(event.dataTransfer.files);
  };
  const zone = h(`label.drop${isLarge ? ".large" : ""}`, { ondragover: hover(true), ondragleave: hover(false), ondrop: hover(false) },
    input,
    h("strong", title),
    h("span.muted", "Drop it here, or ", h("u", "choose a file"), ". CSV, Excel, Parquet or JSON."),
  );
  return h("div.stack", zone, outcome);
}

function askAbout(error, options, retry) {
  const names = Object.keys(QUESTIONS).filter((name) => name in options || new RegExp(`\`\\??${name}`).test(error.message));
  if (!names.length) return null;
  const controls = names.map((name) => Object.assign(QUESTIONS[name][1](), { value: options[name] ?? "" }));
  const answers = () => Object.fromEntries(names.map((name, at) => [name, controls[at].value]).filter(([, value]) => value));
  return form("Read it again", () => retry(answers()), h("div.fields", names.map((name, at) => field(QUESTIONS[name][0], controls[at]))));
}
