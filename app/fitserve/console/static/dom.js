// Builds elements. Text only ever becomes a text node, so users' markup stays text.

function build(element, children) {
  const first = children[0];
  if (first?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      // The policy forbids the style attribute, but not the object behind it.
      else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
      else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened, and null, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** h("p.muted", {title: "…"}, "text", [more]) */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return build(element, children);
}

export const svg = (tag, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
