// Building elements. Strings become text nodes: nothing in this page parses HTML.

import { icon } from "./icons.js";

/** h("a.link.quiet", {href, onclick}, ...children). Children that are null, false or "" are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  fill(element, ...children);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name === "value") element.value = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** Writing the same text again would still cost a layout. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const button = (label, onclick, { kind = "plain", symbol, ...attributes } = {}) =>
  h(`button.button.${kind}`, { type: "button", onclick, ...attributes }, symbol && icon(symbol), label);

export const iconButton = (symbol, label, onclick, attributes = {}) =>
  h("button.icon-button", { type: "button", "aria-label": label, title: label, onclick, ...attributes }, icon(symbol));

/** For a button that gives way to another when pressed, which the second half of a double click would then press. */
export const singleClick = (action) => (event) => event.detail > 1 || action();

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export const checkbox = (label, checked, onchange) =>
  h("label.check", {}, h("input", { type: "checkbox", checked, onchange: (e) => onchange(e.target.checked) }), label);

export const options = (pairs) => pairs.map(([value, label]) => h("option", { value }, label));

export const problem = (text) => h("p.problem", { role: "alert" }, icon("alert"), h("span", {}, text));

export const emptyState = (symbol, title, text) =>
  h(".empty", {}, icon(symbol), h("h2", {}, title), h("p", {}, text));

/** Shows a modal dialog, and resolves when it has closed. `build` gets the function that closes it. */
export function dialog(title, build) {
  const element = h("dialog", { "aria-label": title });
  const close = () => element.close();
  fill(element, h("header", {}, h("h2", {}, title), iconButton("close", "Close", close)), build(close));
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => element.addEventListener("close", () => resolve(element.remove())));
}
