// Named sets of settings. The selector shows the one that equals the settings in force.

import { button, fill, h, iconButton, options } from "../dom.js";
import { amend, recall, remember } from "../prefs.js";
import { undoable } from "../toast.js";
import { chosen, replaceChosen, sameSettings } from "./settings.js";

const DEFAULTS = "";
const UNSAVED = " "; // names are trimmed, so this is never one

const presets = () => new Map(Object.entries(recall("presets", {})));

/** Undefined `settings` delete it. */
const keep = (name, settings) => amend("presets", {}, (all) => ({ ...all, [name]: settings }));

function inForce() {
  const all = new Map([[DEFAULTS, {}], ...presets()]);
  const last = recall("preset", DEFAULTS); // decides between presets that are alike
  return [last, ...all.keys()].find((name) => all.get(name) && sameSettings(all.get(name), chosen())) ?? UNSAVED;
}

export class Presets {
  #select = h("select", { "aria-label": "Preset", onchange: () => this.use(this.#select.value) });
  #delete = iconButton("trash", "Delete preset", () => this.#remove(this.#select.value));
  #name = h("input", { "aria-label": "Preset name", placeholder: "Name these settings", required: true, pattern: ".*\\S.*" });
  elements = [
    h(".row", {}, this.#select, this.#delete),
    h("form.row", { onsubmit: (event) => this.#save(event) }, this.#name, button("Save", null, { type: "submit", "aria-label": "Save preset" })),
  ];

  /** `replaced` is called when all the settings have changed at once. */
  constructor(replaced) {
    this.replaced = replaced;
  }

  draw() {
    const shown = inForce();
    const saved = [...presets().keys()].map((name) => [name, name]);
    fill(this.#select, shown === UNSAVED && options([[UNSAVED, "Unsaved settings"]]), options([[DEFAULTS, "Server defaults"], ...saved]));
    this.#select.value = shown;
    this.#delete.disabled = !presets().has(shown);
  }

  use(name = DEFAULTS) {
    const unsaved = inForce() === UNSAVED && chosen();
    const replace = (settings) => (replaceChosen(settings), this.replaced());
    remember("preset", name);
    replace(presets().get(name) ?? {});
    if (unsaved) undoable("Replaced settings that were not saved.", () => replace(unsaved));
  }

  #save(event) {
    event.preventDefault();
    const name = this.#name.value.trim();
    const before = presets().get(name);
    this.#name.value = "";
    remember("preset", name);
    this.#keep(name, chosen());
    if (before && !sameSettings(before, chosen())) undoable(`Replaced the preset “${name}”.`, () => this.#keep(name, before));
  }

  #remove(name) {
    const before = presets().get(name);
    this.#keep(name, undefined);
    undoable(`Deleted the preset “${name}”.`, () => this.#keep(name, before));
  }

  #keep(name, settings) {
    keep(name, settings);
    this.draw();
  }
}
