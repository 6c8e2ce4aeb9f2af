// Markdown on screen. The server parses it into nodes, `[tag, attributes, ...children]`, and only those listed here are built.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { server } from "./server.js";
import { copyButton } from "./transfer.js";

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s code span thead tbody tr th td".split(" "));
const MATH_TAGS = new Set(
  "math mrow mi mn mo mtext mspace mfrac msqrt mroot msub msup msubsup munder mover munderover mtable mtr mtd mstyle mpadded mphantom menclose".split(" "),
);
export const MAX_CHARACTERS = 200_000; // the server's limit for one request

export function codeBlock(label, ...children) {
  const code = h("code", {}, children);
  const copy = copyButton("Copy code", () => code.textContent.replace(/\n$/, ""));
  return h(".code", { dir: "ltr" }, h("header", {}, h("span", {}, label), copy), h("pre", { tabindex: 0 }, code));
}

function buildMath(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...nodes] = node;
  const element = document.createElementNS("http://www.w3.org/1998/Math/MathML", MATH_TAGS.has(tag) ? tag : "mrow");
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, nodes.map(buildMath));
}

/** A block runs in the direction of its first word. Code and formulas run left to right, and do not count as words. */
export function buildBlock(node) {
  const element = build(node);
  element.dir ||= "auto";
  return element;
}

function build(node) {
  if (typeof node === "string") return node;
  const [tag, { href, language, start, display, class: style }, ...nodes] = node;
  if (tag === "math") return h(display === "block" ? "span.formula.displayed" : "span.formula", { dir: "ltr" }, buildMath(node));
  const children = nodes.map(build);
  if (tag === "pre") return codeBlock(language || "text", children);
  if (tag === "table") return h(".table", { tabindex: 0 }, h("table", {}, children));
  if (tag === "a" && /^(https?|mailto):/i.test(href)) {
    return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  return h(TAGS.has(tag) ? tag : "span", { start, class: style, dir: tag === "code" && "ltr" }, children);
}

const waiting = [];

/** Whatever is asked for together, such as a page of history, goes in one request. */
export function parse(text) {
  if (!waiting.length) setTimeout(sendWaiting, 20);
  return new Promise((resolve, reject) => waiting.push({ text, resolve, reject }));
}

function sendWaiting() {
  while (waiting.length) {
    let size = 0;
    const over = waiting.findIndex(({ text }, index) => (size += text.length) > MAX_CHARACTERS || index === 100);
    const batch = waiting.splice(0, over < 0 ? waiting.length : Math.max(over, 1));
    request("ui/markdown", { texts: batch.map(({ text }) => text) }).then(
      (parsed) => batch.forEach(({ resolve }, index) => resolve(parsed[index].done)),
      (error) => batch.forEach(({ reject }) => reject(error)),
    );
  }
}

/** Plain at first, and coloured if the server answers. */
export function highlightedBlock(language, code) {
  const element = codeBlock(language, code);
  const colour = ([[, , ...nodes]]) => fill(element.querySelector("code"), nodes.map(build));
  const fenced = `~~~~~~~~${language}\n${code}`;
  if (server.state === "ready" && fenced.length <= MAX_CHARACTERS && !code.includes("~~~~~~~~")) parse(fenced).then(colour, () => {});
  return element;
}
