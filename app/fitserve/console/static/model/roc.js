// A ROC curve with a handle that can be dragged along it.

import { svg } from "../dom.js";

const [LEFT, TOP, SIZE] = [52, 12, 300];
const x = (rate) => LEFT + SIZE * rate;
const y = (rate) => TOP + SIZE * (1 - rate);

/** `onPick` gets the index of a point. Returns the chart, and the function that moves its handle. */
export function rocChart({ fpr, tpr }, onPick) {
  const points = fpr.map((rate, at) => `${x(rate)},${y(tpr[at])}`).join(" ");
  const guides = svg("path", { class: "guide" });
  const handle = svg("circle", { class: "handle", r: 8 });

  function drag(event) {
    if (event.type === "pointerdown") chart.setPointerCapture(event.pointerId);
    else if (!chart.hasPointerCapture(event.pointerId)) return;
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    const distances = fpr.map((rate, index) => Math.hypot(x(rate) - at.x, y(tpr[index]) - at.y));
    onPick(distances.indexOf(Math.min(...distances)));
  }

  const text = (words, attributes) => svg("text", { "text-anchor": "middle", ...attributes }, words);
  const chart = svg("svg", { class: "roc", viewBox: "0 0 372 356", role: "img", "aria-label": "ROC curve", onpointerdown: drag, onpointermove: drag },
    [0, 0.25, 0.5, 0.75, 1].map((rate) => [
      svg("path", { class: "rule", d: `M${x(0)} ${y(rate)}H${x(1)}M${x(rate)} ${y(0)}V${y(1)}` }),
      text(`${100 * rate}%`, { x: x(rate), y: y(0) + 17 }),
      text(`${100 * rate}%`, { x: x(0) - 6, y: y(rate) + 4, "text-anchor": "end" }),
    ]),
    text("False alarms (false positive rate)", { x: x(0.5), y: y(0) + 38 }),
    text("Cases found (true positive rate)", { transform: `translate(10 ${y(0.5)}) rotate(-90)` }),
    svg("polygon", { class: "area", points: `${points} ${x(1)},${y(0)}` }),
    svg("path", { class: "guide", d: `M${x(0)} ${y(0)}L${x(1)} ${y(1)}` }),
    svg("polyline", { class: "curve", points }),
    guides,
    handle,
  );

  function moveHandle(falseRate, trueRate) {
    handle.setAttribute("cx", x(falseRate));
    handle.setAttribute("cy", y(trueRate));
    guides.setAttribute("d", `M${x(0)} ${y(trueRate)}H${x(falseRate)}V${y(0)}`);
  }

  return [chart, moveHandle];
}
