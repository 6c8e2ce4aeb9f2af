// One model: what it is, how it stands, and what can be done with it.

import { request } from "../api.js";
import { button, fill, h, problem, setText, singleClick } from "../dom.js";
import { bytes, compact, count, percent } from "../format.js";
import { chooseModel, server } from "../server.js";
import { key, stack } from "../stack.js";

const STAGES = { text_model: "Reading the weights", mmproj_model: "Reading the projector", spec_model: "Reading the draft model" };
const LEAVING = { loading: "Cancel", downloading: "Cancel", loaded: "Unload", sleeping: "Unload" };

export function memoryParts(size) {
  const sum = (name) => (size?.devices ?? []).reduce((total, device) => total + device[name], 0);
  return { weights: sum("model"), context: sum("context"), compute: sum("compute") };
}

export const memoryTotal = (size) => Object.values(memoryParts(size)).reduce((total, part) => total + part);

function memory(size) {
  const parts = memoryParts(size);
  const places = size.devices.map((device) => `${bytes(memoryTotal({ devices: [device] }))} ${device.kind === "host" ? "of RAM" : `on ${device.name}`}`);
  const keys = Object.entries(parts).map(([name, part]) => key(name, `${bytes(part)} ${name}`));
  return [h(".memory", {}, h("b", {}, places.join(", ")), h(".keys", {}, keys)), stack(parts, memoryTotal(size), bytes)];
}

/** Each stage has an equal part of the bar. Without a report, the bar only shows that something goes on. */
function progress(report, otherwise) {
  const done = report && (report.stages.indexOf(report.current) + report.value) / report.stages.length;
  const label = !report ? otherwise : done < 1 ? `${STAGES[report.current]}: ${percent(report.value)}` : "Warming up";
  return [h("p.hint", {}, label), h("progress", { "aria-label": label, value: done })];
}

function details({ status, memory: sizes }) {
  if (status.value === "loading") return progress(status.progress, "Starting");
  if (status.value === "downloading") return progress(null, "Downloading");
  if (status.failed) return problem(status.error);
  return status.value === "loaded" && memoryTotal(sizes?.effective) > 0 && memory(sizes.effective);
}

function facts({ purpose, meta, context_length: longest, architecture, pinned }) {
  const window = meta?.n_ctx ?? longest;
  const sees = architecture.input_modalities.includes("image");
  const weights = meta ? [`${compact(meta.n_params)} parameters`, meta.ftype] : [];
  return [purpose, ...weights, window && `${meta ? "" : "up to "}${count(window)} tokens of context`, sees && "sees images", pinned && "pinned"].filter(Boolean).join(" · ");
}

/** It is updated in place, so that a click or the focus is never lost to a redraw. */
export class ModelCard {
  #item = null;
  #drawn = "";
  #asking = false;
  #state = h("span.activity");
  #facts = h("p.hint");
  #details = h(".details");
  #refusal = h("div");
  #use = button("Use", () => chooseModel(this.#item.id).then(this.changed));
  #toggle = button("", singleClick(() => this.#loadOrUnload()));

  constructor(name, changed) {
    this.changed = changed;
    const actions = server.isRouter && h(".row", {}, this.#use, this.#toggle);
    const header = h("header", {}, h(".row", {}, h("h2", { dir: "auto" }, name), this.#state), actions);
    this.element = h("article.card.model", { "aria-label": name }, header, this.#facts, this.#details, this.#refusal);
  }

  draw(item) {
    const { value, failed } = item.status;
    const state = failed ? "failed" : value;
    const chosen = item.id === server.model;
    if (value !== this.#item?.status.value) fill(this.#refusal);
    this.#item = item;
    this.#state.className = `activity ${state}`;
    this.#use.ariaPressed = String(chosen);
    this.#use.hidden = value === "downloading";
    setText(this.#use, chosen ? "In use" : "Use");
    setText(this.#toggle, LEAVING[value] ?? "Load");
    setText(this.#state, state);
    setText(this.#facts, facts(item));
    const drawn = JSON.stringify([item.status, item.memory]);
    if (drawn !== this.#drawn) fill(this.#details, details(item));
    this.#drawn = drawn;
  }

  async #loadOrUnload() {
    if (this.#asking) return;
    this.#asking = true;
    const { id, status } = this.#item;
    const action = status.value in LEAVING ? "unload" : "load";
    const failure = await request(`models/${action}`, { model: id }).then(() => null, (error) => error);
    fill(this.#refusal, failure && problem(`It could not be ${action}ed: ${failure.message}`));
    this.#asking = false;
    this.changed();
  }
}
