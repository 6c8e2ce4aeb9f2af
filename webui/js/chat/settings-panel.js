// The controls of the settings.

import { button, checkbox, field, fill, h, iconButton, problem } from "../dom.js";
import { onChangeElsewhere } from "../prefs.js";
import { server } from "../server.js";
import { Presets } from "./presets.js";
import { checked, choose, chosen, JSON_SETTINGS, NUMBERS } from "./settings.js";

const UNSET = { max_tokens: "none", seed: "random" };

/** `control`, and under it what is wrong with the setting for as long as something is. */
function withFault(name, control) {
  const note = h("div");
  const check = () => {
    try {
      checked(name);
      fill(note);
    } catch (error) {
      fill(note, problem(error.message));
    }
    control.querySelector("input, textarea").ariaInvalid = String(note.hasChildNodes());
  };
  control.addEventListener("input", check);
  check();
  return [control, note];
}

function numberControl(name) {
  const [label, min, max, step] = NUMBERS[name];
  const given = server.sampling[name];
  const unset = !Number.isFinite(given) || (name in UNSET && (given < 0 || given === 2 ** 32 - 1));
  const fallback = unset ? (UNSET[name] ?? "") : String(Number(given.toFixed(4)));
  const value = chosen()[name];
  const set = (text) => choose({ [name]: text === "" ? undefined : Number(text) });
  const box = h("input", { type: "number", step: "any", placeholder: fallback, value });
  const slider = step && h("input", { type: "range", min, max, step, "aria-label": `${label} slider`, value: value ?? fallback });
  box.oninput = () => (set(box.value), slider && (slider.value = box.value || fallback));
  if (slider) slider.oninput = () => set((box.value = slider.value));
  return withFault(name, h(".number", {}, h("label", {}, label, box), slider));
}

const textControl = (selector, name, attributes) =>
  h(selector, { ...attributes, value: chosen()[name], oninput: (event) => choose({ [name]: event.target.value }) });

const jsonControl = (name, placeholder) =>
  withFault(name, field(JSON_SETTINGS[name][0], textControl("textarea.mono", name, { placeholder, spellcheck: "false" })));

export class SettingsPanel {
  #presets = new Presets(() => this.draw());
  #controls = h(".controls", { oninput: () => this.#presets.draw(), onchange: () => this.#presets.draw() });

  constructor(close) {
    const header = h("header", {}, h("h2", {}, "Settings"), iconButton("close", "Close settings", close));
    const reset = button("Reset to the server's defaults", () => this.#presets.use());
    const body = h(".panel-body", {}, this.#presets.elements, this.#controls, reset);
    this.element = h("aside.panel.settings", { "aria-label": "Settings", hidden: true }, header, body);
    for (const name of ["chat", "presets", "preset"]) onChangeElsewhere(name, () => this.draw());
  }

  draw() {
    this.#presets.draw();
    fill(
      this.#controls,
      field("System prompt", textControl("textarea", "system", { placeholder: "The server's default" })),
      h("h3", {}, "Sampling"),
      Object.keys(NUMBERS).map(numberControl),
      h("h3", {}, "Output"),
      checkbox("Record token probabilities", chosen().probabilities, (probabilities) => choose({ probabilities })),
      jsonControl("schema", '{"type": "object", …}'),
      jsonControl("tools", '[{"type": "function", …}]'),
    );
  }

  focusFault() {
    this.#controls.querySelector("[aria-invalid=true]")?.focus();
    this.#controls.querySelector(".problem")?.scrollIntoView({ block: "nearest" });
  }
}
