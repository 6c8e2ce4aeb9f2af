// The system prompt, sampling and output settings, and their presets. Only what the user has changed is sent.

import { button, checkbox, field, fill, h, iconButton, options, problem } from "../dom.js";
import { recall, remember } from "../prefs.js";
import { server } from "../server.js";
import { toast } from "../toast.js";

// [label, and for a slider: least, most, step]
const NUMBERS = {
  temperature: ["Temperature", 0, 2, 0.05],
  top_k: ["Top k", 0, 100, 1],
  top_p: ["Top p", 0, 1, 0.01],
  min_p: ["Min p", 0, 1, 0.01],
  repeat_penalty: ["Repeat penalty", 1, 2, 0.01],
  presence_penalty: ["Presence penalty", 0, 2, 0.05],
  max_tokens: ["Token limit"],
  seed: ["Seed"],
};
const UNSET = { max_tokens: "none", seed: "random" };

let chosen = recall("chat", {});
const presets = () => new Map(Object.entries(recall("presets", {})));

function choose(changes) {
  chosen = { ...chosen, ...changes };
  remember("chat", chosen);
}

const JSON_SETTINGS = {
  schema: ["JSON schema", "an object", (value) => value?.constructor === Object],
  tools: ["Tools", "a list", Array.isArray],
};

function parsed(name) {
  const [label, shape, fits] = JSON_SETTINGS[name];
  if (!chosen[name]?.trim()) return undefined;
  let value;
  try {
    value = JSON.parse(chosen[name]);
  } catch (error) {
    throw new Error(`${label}: this is not valid JSON (${error.message}).`);
  }
  if (!fits(value)) throw new Error(`${label}: this should be ${shape}.`);
  return value;
}

/** Throws if a setting cannot be used. */
export function requestSettings() {
  const fields = Object.fromEntries(Object.keys(NUMBERS).map((name) => [name, chosen[name]]));
  const schema = parsed("schema");
  if (schema) fields.response_format = { type: "json_schema", json_schema: { name: "reply", schema } };
  if (chosen.probabilities) Object.assign(fields, { logprobs: true, top_logprobs: 5 });
  return { system: chosen.system?.trim(), fields: { ...fields, tools: parsed("tools") } };
}

function numberControl(name) {
  const [label, min, max, step] = NUMBERS[name];
  const given = server.sampling[name];
  const unset = !Number.isFinite(given) || (name in UNSET && (given < 0 || given === 2 ** 32 - 1));
  const fallback = unset ? (UNSET[name] ?? "") : String(Number(given.toFixed(4)));
  const set = (text) => choose({ [name]: text === "" ? undefined : Number(text) });
  const box = h("input", { type: "number", step: "any", placeholder: fallback, value: chosen[name] });
  const slider = step && h("input", { type: "range", min, max, step, "aria-label": `${label} slider`, value: chosen[name] ?? fallback });
  box.oninput = () => (set(box.value), slider && (slider.value = box.value || fallback));
  if (slider) slider.oninput = () => set((box.value = slider.value));
  return h(".number", {}, h("label", {}, label, box), slider);
}

function jsonControl(name, placeholder) {
  const note = h("div");
  const check = () => {
    try {
      parsed(name);
      fill(note);
    } catch (error) {
      fill(note, problem(error.message));
    }
  };
  const oninput = (event) => (choose({ [name]: event.target.value }), check());
  check();
  return [field(JSON_SETTINGS[name][0], h("textarea.mono", { placeholder, spellcheck: "false", value: chosen[name], oninput })), note];
}

export class SettingsPanel {
  #form = h(".panel-body");
  #preset = "";

  constructor(close) {
    const header = h("header", {}, h("h2", {}, "Settings"), iconButton("close", "Close settings", close));
    this.element = h("aside.panel.settings", { "aria-label": "Settings", hidden: true }, header, this.#form);
  }

  draw() {
    const system = h("textarea", { value: chosen.system, placeholder: "The server's default", oninput: () => choose({ system: system.value }) });
    fill(
      this.#form,
      this.#presetControls(),
      field("System prompt", system),
      h("h3", {}, "Sampling"),
      Object.keys(NUMBERS).map(numberControl),
      h("h3", {}, "Output"),
      checkbox("Record token probabilities", chosen.probabilities, (probabilities) => choose({ probabilities })),
      jsonControl("schema", '{"type": "object", …}'),
      jsonControl("tools", '[{"type": "function", …}]'),
      button("Reset to the server's defaults", () => this.#use("")),
    );
  }

  #use(name) {
    chosen = {};
    choose(presets().get(name));
    this.#redraw(name);
  }

  #redraw(preset) {
    this.#preset = preset;
    this.draw();
    this.#form.querySelector("select").focus();
  }

  #presetControls() {
    const keep = (all, shown) => (remember("presets", Object.fromEntries(all)), this.#redraw(shown));
    const names = [["", "Server defaults"], ...[...presets().keys()].map((name) => [name, name])];
    const select = h("select", { "aria-label": "Preset", value: this.#preset, onchange: () => this.#use(select.value) }, options(names));
    const remove = () => {
      const [name, all] = [this.#preset, presets()];
      const removed = all.get(name);
      all.delete(name);
      keep(all, "");
      toast(`Deleted the preset “${name}”.`, ["Undo", () => keep(presets().set(name, removed), name)]);
    };
    const input = h("input", { "aria-label": "Preset name", placeholder: "Name these settings", required: true, pattern: ".*\\S.*" });
    const onsubmit = (event) => {
      event.preventDefault();
      keep(presets().set(input.value.trim(), chosen), input.value.trim());
    };
    return [
      h(".row", {}, select, iconButton("trash", "Delete preset", remove, { disabled: !this.#preset })),
      h("form.row", { onsubmit }, input, button("Save", null, { type: "submit", "aria-label": "Save preset" })),
    ];
  }
}
