// The form that builds questions. It changes them in place, and says when it has.

import { button, fill, h, iconButton, options } from "../dom.js";
import { MAX_LEVELS, option, question, TYPES } from "./questions.js";

export function questionsEditor(questions, changed) {
  const element = h(".questions");

  function input(owner, key, label, placeholder = label) {
    const oninput = (event) => ((owner[key] = event.target.value), changed());
    return h("input", { value: owner[key], "aria-label": label, placeholder, oninput });
  }

  /** Rows of a list, each with a button that removes it, and a button that adds one. */
  function rows(list, noun, most, blank, cells) {
    const holder = h(".criteria");
    const redraw = (focused) => {
      const row = (_, index) => {
        const remove = () => (list.splice(index, 1), changed(), redraw(Math.max(0, index - 1)));
        return h(".row", {}, cells(index), iconButton("close", `Remove ${noun}`, remove, { disabled: list.length === 1 }));
      };
      const add = () => (list.push(blank()), changed(), redraw(list.length - 1));
      fill(holder, list.map(row), list.length < most && button(`Add ${noun}`, add, { kind: "quiet", symbol: "plus" }));
      holder.children[focused]?.querySelector("input").focus();
    };
    redraw();
    return holder;
  }

  const CRITERIA = {
    choice: ({ options }) =>
      rows(options, "option", Infinity, option, (index) => [
        input(options[index], "name", `Option ${index + 1}`),
        input(options[index], "description", `Description of option ${index + 1}`, "Description"),
      ]),
    score: ({ levels }) =>
      rows(levels, "level", MAX_LEVELS, () => "", (index) => [h("span.level", {}, String(index)), input(levels, index, `Level ${index}`)]),
    noul: (each) =>
      h(".row", {}, input(each, "yes", "What yes means", "Yes means…"), input(each, "no", "What no means", "No means…")),
  };

  function card(each, index) {
    const criteria = h("div", {}, CRITERIA[each.type](each));
    const onchange = (event) => {
      each.type = event.target.value;
      fill(criteria, CRITERIA[each.type](each));
      changed();
    };
    const remove = () => (questions.splice(index, 1), changed(), draw(), element.lastChild.focus());
    return h(
      ".card.question",
      { role: "group", "aria-label": `Question ${index + 1}` },
      h(
        "header.row",
        {},
        input(each, "name", "Name"),
        h("select", { "aria-label": "Type", value: each.type, onchange }, options(Object.entries(TYPES))),
        iconButton("trash", "Remove question", remove),
      ),
      input(each, "instructions", "Question", "What should the model decide?"),
      criteria,
    );
  }

  function add() {
    let number = questions.length + 1;
    while (questions.some(({ name }) => name === `question_${number}`)) number += 1;
    questions.push(question({ name: `question_${number}` }));
    changed();
    draw();
    element.lastChild.previousSibling.querySelector("input").select();
  }

  const draw = () => fill(element, questions.map(card), button("Add question", add, { symbol: "plus" }));
  return draw();
}
