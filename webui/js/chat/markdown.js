// Markdown on screen. The server parses it into nodes, `[tag, attributes, ...children]`, and only those listed here are built.

import { request } from "../api.js";
import { fill, h } from "../dom.js";
import { server } from "../server.js";
import { copyButton } from "../transfer.js";
import * as store from "./store.js";

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s code span thead tbody tr th td".split(" "));
const MAX_CHARACTERS = 200_000; // the server's limit for one request
const MIN_PAUSE_MS = 400;
const MARKUP = /[\n*_`~|#>\]-]/;

export function codeBlock(label, ...children) {
  const code = h("code", {}, children);
  const copy = copyButton("Copy code", () => code.textContent.replace(/\n$/, ""));
  return h(".code", {}, h("header", {}, h("span", {}, label), copy), h("pre", { tabindex: 0 }, code));
}

function build(node) {
  if (typeof node === "string") return node;
  const [tag, { href, language, start, class: style }, ...nodes] = node;
  const children = nodes.map(build);
  if (tag === "pre") return codeBlock(language || "text", children);
  if (tag === "table") return h(".table", { tabindex: 0 }, h("table", {}, children));
  if (tag === "a" && /^(https?|mailto):/i.test(href)) {
    return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  return h(TAGS.has(tag) ? tag : "span", { start, class: style }, children);
}

const waiting = [];

/** Whatever is asked for together, such as a page of history, goes in one request. */
function parse(text) {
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

/** A finished message. Resolves to false if it has to stay as it is for now. */
export async function showMarkdown(element, message) {
  const kept = await store.rendering(message).catch(() => null);
  let nodes = kept?.length === message.content.length && kept.nodes;
  if (!nodes) {
    if (server.state !== "ready" || message.content.length > MAX_CHARACTERS) return false;
    nodes = await parse(message.content).catch(() => null);
    if (!nodes) return false;
    store.keepRendering(message, nodes).catch(() => {}); // only a cache
  }
  fill(element, nodes.map(build));
  return true;
}

/** A message that is still growing. New text shows at once; finished blocks are parsed once, and the open ones now and then. */
export class GrowingMarkdown {
  #text = "";
  #done = 0; // characters in finished blocks
  #parsed = 0; // characters that the server has seen
  #open = [];
  #fresh = h("span.fresh"); // the characters after those
  #nextParse = 0;

  constructor(element) {
    this.element = fill(element, this.#fresh);
  }

  show(text) {
    this.#text = text.replace(/\r\n?/g, "\n");
    const fresh = this.#text.slice(this.#parsed);
    this.#showFresh();
    const worthIt = MARKUP.test(fresh) && this.#text.length - this.#done < MAX_CHARACTERS;
    if (worthIt && performance.now() > this.#nextParse) this.#parse();
  }

  #showFresh() {
    this.#fresh.textContent = this.#text.slice(this.#parsed).replace(/\n+$/, "");
  }

  async #parse() {
    const text = this.#text.slice(this.#done);
    const started = performance.now();
    this.#nextParse = Infinity;
    const [parsed] = await request("ui/markdown", { texts: [text], growing: true }).catch(() => []);
    // The more a block costs the server, the less often it is asked for.
    this.#nextParse = performance.now() + Math.max(MIN_PAUSE_MS, Math.min(10 * (performance.now() - started), 1000), text.length / 4);
    if (!parsed || !this.element.contains(this.#fresh)) return;
    for (const element of this.#open) element.remove();
    this.#open = parsed.open.map(build);
    this.element.append(...parsed.done.map(build), ...this.#open);
    this.#parsed = this.#done + text.trimEnd().length;
    this.#done += text.split("\n", parsed.lines).reduce((length, line) => length + line.length + 1, 0);
    this.#parsed = Math.max(this.#parsed, this.#done);
    this.#lastLine(/(```|~~~|\|)\s*\n\s*$/.test(text)).append(this.#fresh);
    this.#showFresh();
  }

  /** The element that the next characters most likely belong in. */
  #lastLine(closed) {
    const block = this.#open.at(-1);
    const line = block && !closed && [block, ...block.querySelectorAll("*")].findLast((each) => each.matches("p, li, h1, h2, h3, h4, pre > code"));
    if (!line) return this.element;
    if (line.matches("code") && line.lastChild) line.lastChild.textContent = line.lastChild.textContent.trimEnd();
    return line;
  }
}
