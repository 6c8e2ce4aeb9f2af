// A bar of coloured parts, and the keys to its colours.

import { h } from "./dom.js";
import { count } from "./format.js";

export const key = (name, label, title) => h("span.key", { title }, h(`i.${name}`), label);

export function stack(parts, whole, format = count) {
  const present = Object.entries(parts).filter(([, size]) => size > 0);
  const label = present.map(([name, size]) => `${format(size)} ${name}`).join(", ") || "empty";
  return h(".stack", { role: "img", "aria-label": label, title: label }, present.map(([name, size]) => h(`i.${name}`, { "--part": size / whole })));
}
