// The text of a reply as Markdown, finished or still growing.

import { request } from "../api.js";
import { fill, h } from "../dom.js";
import { buildBlock, MAX_CHARACTERS, parse } from "../markdown.js";
import { server } from "../server.js";
import * as store from "./store.js";

const MIN_PAUSE_MS = 400;
const TREE_VERSION = 2; // raise it when the server parses a text differently, so that kept trees are made again
const MARKUP = /[\n*_`~|#>$\\\]-]/;

/** A finished message. Resolves to false if it has to stay as it is for now. */
export async function showMarkdown(element, message) {
  const kept = await store.rendering(message).catch(() => null);
  let nodes = kept?.length === message.content.length && kept.nodes.version === TREE_VERSION && kept.nodes.blocks;
  if (!nodes) {
    if (server.state !== "ready" || message.content.length > MAX_CHARACTERS) return false;
    nodes = await parse(message.content).catch(() => null);
    if (!nodes) return false;
    store.keepRendering(message, { version: TREE_VERSION, blocks: nodes }).catch(() => {}); // only a cache
  }
  fill(element, nodes.map(buildBlock));
  return true;
}

/** A message that is still growing. New text shows at once; finished blocks are parsed once, and the open ones now and then. */
export class GrowingMarkdown {
  #text = "";
  #done = 0; // characters in finished blocks
  #parsed = 0; // characters that the server has seen
  #open = [];
  #fresh = h("span.fresh"); // the characters after those
  #parsing = false;
  #nextParse = 0;

  constructor(element) {
    this.element = fill(element, this.#fresh);
  }

  show(text) {
    this.#text = text.replace(/\r\n?/g, "\n");
    const fresh = this.#text.slice(this.#parsed);
    this.#showFresh();
    const worthIt = MARKUP.test(fresh) && this.#text.length - this.#done < MAX_CHARACTERS;
    const fenced = /^ *```.*\n/m.test(fresh); // a code block has begun or ended, so the text belongs elsewhere
    if (worthIt && !this.#parsing && (fenced || performance.now() > this.#nextParse)) this.#parse();
  }

  #showFresh() {
    const fresh = this.#text.slice(this.#parsed).replace(/\n *```.*|\n+`*$/s, "");
    this.#fresh.textContent = this.#fresh.parentNode === this.element ? fresh.trimStart() : fresh;
  }

  async #parse() {
    const text = this.#text.slice(this.#done);
    this.#parsing = true;
    const [parsed] = await request("ui/markdown", { texts: [text], growing: true }).catch(() => []);
    // The more a block costs the server, the less often it is asked for.
    this.#nextParse = performance.now() + Math.max(MIN_PAUSE_MS, text.length / 4);
    if (!parsed || !this.element.contains(this.#fresh)) return; // and no more is asked until the reply has ended
    this.#parsing = false;
    for (const element of this.#open) element.remove();
    this.#open = parsed.open.map(buildBlock);
    this.element.append(...parsed.done.map(buildBlock), ...this.#open);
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
