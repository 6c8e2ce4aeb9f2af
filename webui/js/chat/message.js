// One message on screen.

import { button, fill, h, iconButton, problem, setText } from "../dom.js";
import { count, counted, duration, rate } from "../format.js";
import { icon } from "../icons.js";
import { codeBlock, highlightedBlock } from "../markdown.js";
import { copyButton } from "../transfer.js";
import { attachmentChip } from "./attachments.js";
import * as drafts from "./drafts.js";
import { openEditor } from "./editor.js";
import { probabilityView } from "./probabilities.js";
import { GrowingMarkdown, showMarkdown } from "./prose.js";

const SPEAKERS = { user: "You", assistant: "Assistant", tool: "Tool result" };
const ENDINGS = { stopped: "Stopped", length: "Reached the token limit", undefined: "Unfinished" };

const fold = (label, body) => h("details.fold", {}, h("summary", {}, icon("right"), label), body);

function statistics({ speed, wait, prompt, cached, generated, window }) {
  const figure = (value, label) => h("span", {}, h("b", {}, value), ` ${label}`);
  return [
    figure(speed ? rate(speed) : "–", "tok/s"), // a reply of one token has no speed
    figure(duration(wait), "to first token"),
    figure(count(cached), "cached"),
    figure(`${count(prompt + generated)} / ${count(window)}`, "context"),
  ];
}

/** JSON, as a schema asks for, would lose its layout and its asterisks as Markdown. */
function isJson(text) {
  try {
    return /^\s*[{[]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

export class MessageView {
  #reasoning = h(".reasoning");
  #reasoningLabel = h("span");
  #fold = fold(this.#reasoningLabel, this.#reasoning);
  #answerNow = button("Answer now", () => this.actions.endReasoning(this.message), { hidden: true });
  #thought = h(".thought", { hidden: true }, this.#fold, this.#answerNow);
  #body = h(".body");
  #extras = h(".extras");
  #footer = h("footer");
  #growing = null;
  #formatted = false;
  #coloured = false;
  #drawn = "";
  #nextFigures = 0;

  /** `actions` has edit(message, changes), and regenerate, continue, endReasoning and walkTo, which take a message. */
  constructor(message, actions) {
    Object.assign(this, { message, actions });
    const attachments = message.attachments?.length && h(".attachments", {}, message.attachments.map((each) => attachmentChip(each)));
    const attributes = { "aria-label": SPEAKERS[message.role] };
    this.element = h(`article.message.${message.role}`, attributes, attachments, this.#thought, this.#body, this.#extras, this.#footer);
    if (message.role === "assistant") this.#body.classList.add("prose");
    if (message.content) fill(this.#body, h("p.plain", {}, message.content));
    if (typeof drafts.edit(message) === "string") this.#edit();
  }

  #edit() {
    openEditor(this.message, this.#footer, (changes) => this.actions.edit(this.message, changes));
  }

  /** Draws only what has changed, since a long thread calls this on every message. */
  draw({ siblings, live, last }) {
    this.siblings = siblings;
    this.last = last;
    if (!live && !this.#formatted) this.#format();
    const state = [siblings.length, live, last].join();
    if (state === this.#drawn) return;
    this.#drawn = state;
    this.element.ariaBusy = live ? "true" : null;
    if (live) return this.grow();
    this.#drawParts(false);
    this.#drawFooter();
  }

  grow() {
    const { content, reasoning, calls, stats } = this.message;
    if (content) (this.#growing ??= new GrowingMarkdown(this.#body)).show(content);
    if (reasoning || calls) this.#drawParts(true);
    if (performance.now() < this.#nextFigures) return;
    if (stats) this.#nextFigures = performance.now() + 1000;
    fill(this.#footer, h(".stats", {}, stats ? statistics(stats) : h("span.waiting", {}, h(".spinner"), "Reading the prompt")));
  }

  async #format() {
    const { role, content } = this.message;
    this.#formatted = true;
    if (role !== "assistant" || !content) return;
    if (isJson(content)) fill(this.#body, highlightedBlock("json", content));
    else this.#formatted = await showMarkdown(this.#body, this.message);
  }

  #drawParts(live) {
    const { reasoning = "", content, calls = [], finish, error, tokens } = this.message;
    const thinking = live && !content && !calls.length;
    this.#thought.hidden = !reasoning;
    this.#answerNow.hidden = !thinking;
    setText(this.#reasoning, reasoning.trim());
    setText(this.#reasoningLabel, thinking ? "Thinking…" : "Reasoning");
    this.#body.hidden = this.#coloured;
    const full = `The context is full${error ? `: ${error}` : ""}. Start a new chat, or edit a message to shorten it or remove its files.`;
    fill(
      this.#extras,
      this.#coloured && probabilityView(tokens),
      calls.map((call) => fold(["Calls ", h("code", {}, call.name)], codeBlock("arguments", call.arguments))),
      finish === "full" ? problem(full) : error && problem(error),
    );
  }

  #drawFooter() {
    const { message, actions } = this;
    const { role, content, model, stats, finish, tokens, calls } = message;
    const replied = role === "assistant";
    const complete = calls || finish === "full" || (finish === "stop" && isJson(content));
    const act = (symbol, label, action) => iconButton(symbol, label, action, { "data-acts": true });
    const colours = tokens?.length && iconButton("probability", "Colour by probability", () => {
      this.#coloured = !this.#coloured;
      colours.ariaPressed = String(this.#coloured);
      this.#drawParts(false);
    }, { "aria-pressed": String(this.#coloured) });
    const buttons = h(
      ".actions",
      {},
      this.#branches(),
      content && copyButton("Copy", () => content),
      !calls && (content || !replied) && act("edit", "Edit", () => this.#edit()),
      replied && act("retry", "Regenerate", () => actions.regenerate(message)),
      replied && this.last && content && !complete && act("continue", "Continue", () => actions.continue(message)),
      colours,
    );
    const ending = replied && Object.hasOwn(ENDINGS, finish) && h("span.ending", {}, ENDINGS[finish]);
    const details = stats && `${counted(stats.prompt, "prompt token")}, ${count(stats.generated)} generated`;
    fill(this.#footer, buttons, replied && h(".stats", { title: details }, ending, model && h("span", {}, model), stats && statistics(stats)));
  }

  #branches() {
    const { siblings } = this;
    const index = siblings.indexOf(this.message);
    const step = (symbol, label, to) => iconButton(symbol, label, () => this.actions.walkTo(to), { disabled: !to, "data-acts": true });
    return siblings.length > 1 && h(
      ".branches",
      {},
      step("left", "Previous version", siblings[index - 1]),
      `${index + 1} / ${siblings.length}`,
      step("right", "Next version", siblings[index + 1]),
    );
  }
}
