// The form that builds questions.

import { button, fill, h, iconButton, options, singleClick } from "../dom.js";
import { undoable } from "../toast.js";
import { faultable } from "./faults.js";
import { addQuestion, changeQuestion, form, removeQuestion } from "./form.js";
import { MAX_LEVELS, option, question, TYPES } from "./questions.js";

export const editor = h(".questions");

let drawn = null; // the questions as the fields show them

/** An input for `holder[key]`, which lies in the question's own `part`. */
function input(each, part, holder, key, label, placeholder = label) {
  const oninput = (event) => {
    holder[key] = event.target.value;
    changeQuestion(each.id, () => ({ [part]: each[part] }));
  };
  return h("input", { value: holder[key], dir: "auto", "aria-label": label, placeholder, oninput, ...faultable(each.id, label) });
}

const ownInput = (each, key, ...words) => input(each, key, each, key, ...words);

const cardOf = (id) => editor.querySelector(`.question[data-id="${id}"]`);

/** The rows of a question's list, each with a button that removes it, and a button that adds one. */
function rows(each, part, noun, most, blank, cells) {
  const list = each[part];
  const splice = (...change) => changeQuestion(each.id, (stored) => ({ [part]: stored[part].toSpliced(...change) }));
  const focusLast = () => [...cardOf(each.id).querySelectorAll(".criteria .row")].at(-1).querySelector("input").focus();
  const remove = (index) => {
    splice(index, 1);
    if (JSON.stringify(list[index]) === JSON.stringify(blank)) focusLast();
    else undoable(`Removed the ${noun} “${list[index].name ?? list[index]}”.`, () => splice(index, 0, list[index]));
  };
  const row = (_, index) =>
    h(".row", {}, cells(index), iconButton("close", `Remove ${noun}`, singleClick(() => remove(index)), { disabled: list.length === 1 }));
  const add = () => (splice(Infinity, 0, blank), focusLast());
  return h(".criteria", {}, list.map(row), list.length < most && button(`Add ${noun}`, add, { kind: "quiet", symbol: "plus" }));
}

const CRITERIA = {
  choice: (each) =>
    rows(each, "options", "option", Infinity, option(), (index) => [
      input(each, "options", each.options[index], "name", `Option ${index + 1}`),
      input(each, "options", each.options[index], "description", `Description of option ${index + 1}`, "Description"),
    ]),
  score: (each) =>
    rows(each, "levels", "level", MAX_LEVELS, "", (index) => [
      h("span.level", {}, String(index)),
      input(each, "levels", each.levels, index, `Level ${index}`),
    ]),
  noul: (each) => h(".row", {}, ownInput(each, "yes", "What yes means", "Yes means…"), ownInput(each, "no", "What no means", "No means…")),
};

function card(each, index) {
  const onchange = (event) => {
    changeQuestion(each.id, () => ({ type: event.target.value }));
    cardOf(each.id).querySelector("select").focus();
  };
  const remove = () => {
    removeQuestion(each.id);
    undoable(`Removed the question “${each.name}”.`, () => addQuestion(each, index));
  };
  return h(
    ".card.question",
    { role: "group", "data-id": each.id, "aria-label": `Question ${index + 1}` },
    h(
      "header.row",
      {},
      ownInput(each, "name", "Name"),
      h("select", { "aria-label": "Type", value: each.type, onchange }, options(Object.entries(TYPES))),
      iconButton("trash", "Remove question", singleClick(remove)),
    ),
    ownInput(each, "instructions", "Question", "What should the model decide?"),
    CRITERIA[each.type](each),
  );
}

function add() {
  let number = drawn.length + 1;
  while (drawn.some(({ name }) => name === `question_${number}`)) number += 1;
  addQuestion(question({ name: `question_${number}` }));
  cardOf(drawn.at(-1).id).querySelector("input").select();
}

/** Typing changes `drawn` too, so it builds nothing anew, unless it has brought in another tab's changes. */
export function drawEditor() {
  if (JSON.stringify(drawn) === JSON.stringify(form.questions)) return;
  drawn = structuredClone(form.questions);
  const { dataset, selectionStart, selectionEnd } = document.activeElement;
  fill(editor, drawn.map(card), button("Add question", add, { symbol: "plus", ...faultable("questions", "Add question") }));
  const typedIn = editor.querySelector(`input[data-field="${dataset.field}"]`);
  typedIn?.focus({ preventScroll: true });
  typedIn?.setSelectionRange(selectionStart, selectionEnd);
}
