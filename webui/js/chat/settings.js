// The system prompt, sampling and output settings, which all tabs share. Only what the user has changed is sent.

import { amend, recall, remember } from "../prefs.js";

// [label, and for a slider: least, most, step]
export const NUMBERS = {
  temperature: ["Temperature", 0, 2, 0.05],
  top_k: ["Top k", 0, 100, 1],
  top_p: ["Top p", 0, 1, 0.01],
  min_p: ["Min p", 0, 1, 0.01],
  repeat_penalty: ["Repeat penalty", 1, 2, 0.01],
  presence_penalty: ["Presence penalty", 0, 2, 0.05],
  max_tokens: ["Token limit"],
  seed: ["Seed"],
};
const WHOLE = ["top_k", "max_tokens", "seed"];

// [label, what it should be, and the test of that]
export const JSON_SETTINGS = {
  schema: ["JSON schema", "an object", (value) => value?.constructor === Object],
  tools: ["Tools", "a list", Array.isArray],
};

export const chosen = () => recall("chat", {});
export const choose = (changes) => amend("chat", {}, (stored) => ({ ...stored, ...changes }));
export const replaceChosen = (settings) => remember("chat", settings);

const inEffect = (settings) => Object.entries(settings).filter(([, value]) => value || value === 0).sort();
export const sameSettings = (a, b) => JSON.stringify(inEffect(a)) === JSON.stringify(inEffect(b));

function parsed(text, [label, shape, fits]) {
  if (!text?.trim()) return undefined;
  let value;
  try {
    value = JSON.parse(text);
  } catch (error) {
    const [place] = error.message.match(/line \d+ column \d+/) ?? [];
    throw new Error(`${label}: this is not valid JSON${place ? `, at ${place}` : ""}.`);
  }
  if (!fits(value)) throw new Error(`${label}: this should be ${shape}.`);
  return value;
}

/** A setting as a request takes it. Throws if it cannot be used. */
export function checked(name) {
  const value = chosen()[name];
  if (name in JSON_SETTINGS) return parsed(value, JSON_SETTINGS[name]);
  if (WHOLE.includes(name) && !Number.isSafeInteger(value ?? 0)) {
    throw new Error(`${NUMBERS[name][0]}: this should be a whole number of up to 15 digits.`);
  }
  return value;
}

/** Throws if a setting cannot be used. */
export function requestSettings() {
  const { system, probabilities } = chosen();
  const fields = Object.fromEntries([...Object.keys(NUMBERS), "tools"].map((name) => [name, checked(name)]));
  const schema = checked("schema");
  if (schema) fields.response_format = { type: "json_schema", json_schema: { name: "reply", schema } };
  if (probabilities) Object.assign(fields, { logprobs: true, top_logprobs: 5 });
  return { system: system?.trim(), fields };
}
