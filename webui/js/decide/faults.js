// What is wrong with the form. Each message stands beside its field until that is corrected.
//
// fault: [owner, label, message]. The owner is a question's id, "state" or "questions", and the label is the field's.

import { problem } from "../dom.js";
import { server } from "../server.js";
import { form } from "./form.js";

const notes = new WeakMap(); // by field
let flagged = new Set(); // the owners that were at fault when the form was last sent, and still are
let refusal = null; // {fault, about}: what the server refused, which the page cannot check by itself

const blank = (text) => !text.trim();
const repeats = (items, index) => items.findIndex(({ name }) => name.trim() === items[index].name.trim()) < index;

function* questionFaults({ id, name, type, instructions, options, levels, yes, no }, place, questions) {
  if (blank(name)) yield [id, "Name", "This question needs a name."];
  else if (repeats(questions, place)) yield [id, "Name", `Another question is named “${name.trim()}”.`];
  if (type === "noul" && [instructions, yes, no].every(blank)) yield [id, "Question", `“${name}” needs a question.`];
  for (const [index, level] of type === "score" ? levels.entries() : []) {
    if (blank(level)) yield [id, `Level ${index}`, "Describe this level, or remove it."];
  }
  if (type !== "choice") return;
  if (options.every((each) => blank(each.name + each.description))) yield [id, "Option 1", `“${name}” needs an option.`];
  for (const [index, each] of options.entries()) {
    if (blank(each.name) && !blank(each.description)) yield [id, `Option ${index + 1}`, "This option needs a name."];
    if (!blank(each.name) && repeats(options, index)) yield [id, `Option ${index + 1}`, `Another option is named “${each.name.trim()}”.`];
  }
}

function* formFaults() {
  if (blank(form.state)) yield ["state", "State", "Write or paste a state to decide about."];
  if (!form.questions.length) yield ["questions", "Add question", "Add a question."];
  for (const [index, each] of form.questions.entries()) yield* questionFaults(each, index, form.questions);
}

/** A refusal holds for as long as this stays the same. An overlong state may be cured by a shorter question. */
const about = (owner) => JSON.stringify([server.model, form.questions.find(({ id }) => id === owner) ?? form]);

/** The attribute by which a fault finds its field. */
export const faultable = (owner, label) => ({ "data-field": `${owner}/${label}` });

export function drawFaults() {
  if (refusal && refusal.about !== about(refusal.fault[0])) refusal = null;
  const faults = [...formFaults()].filter(([owner]) => flagged.has(owner));
  flagged = new Set(faults.map(([owner]) => owner));
  if (refusal) faults.push(refusal.fault);
  const messages = new Map(faults.map(([owner, label, message]) => [`${owner}/${label}`, message]));
  for (const field of document.querySelectorAll(".decide [data-field]")) {
    const message = messages.get(field.dataset.field);
    if (message === notes.get(field)?.textContent) continue; // or a screen reader would say it at each key
    notes.get(field)?.remove();
    notes.set(field, message && problem(message));
    field.ariaInvalid = message ? "true" : null;
    if (message) (field.closest(".row") ?? field).after(notes.get(field));
  }
}

function reveal() {
  drawFaults();
  const field = document.querySelector(".decide [data-field][aria-invalid]");
  field?.focus({ preventScroll: true });
  notes.get(field)?.scrollIntoView({ block: "center" });
}

/** Whether the form can be sent. If not, its first fault is brought into view. */
export function checkForm({ withState }) {
  flagged = new Set([...formFaults()].map(([owner]) => owner).filter((owner) => withState || owner !== "state"));
  refusal = null;
  reveal();
  return !flagged.size;
}

/** Shows an error from `ask` beside its field. False if it has none, or if the form that was sent is no longer current. */
export function showRefusal({ question: name, field, message }, isCurrent) {
  const question = form.questions.find((each) => each.name.trim() === name);
  if (!isCurrent || !(question || field === "state")) return false;
  const label = (field === "criteria" && { choice: "Option 1", score: "Level 0" }[question.type]) || "Question";
  const fault = question ? [question.id, label, message] : ["state", "State", message];
  refusal = { fault, about: about(fault[0]) };
  reveal();
  return true;
}
