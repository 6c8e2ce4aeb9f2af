// The Decide view: a state and its questions on one side, the answers on the other.

import { button, h, singleClick } from "../dom.js";
import { onServerChange } from "../server.js";
import { undoable } from "../toast.js";
import { Batch } from "./batch.js";
import { drawEditor, editor } from "./editor.js";
import { checkForm, drawFaults, faultable } from "./faults.js";
import { changeForm, form, onFormChange } from "./form.js";
import { onLessonsChange } from "./lessons.js";
import { example } from "./questions.js";
import { answers, decide, drawAnswers, drawStatus, status, stopDeciding, wholeBody } from "./single.js";
import { showSnippets } from "./snippets.js";

const batch = new Batch();
const state = h("textarea.state", {
  "aria-label": "State",
  dir: "auto",
  placeholder: "Paste a message, a document or JSON",
  oninput: () => changeForm({ state: state.value }),
  ...faultable("state", "State"),
});

function draw() {
  if (state.value !== form.state) state.value = form.state;
  drawEditor();
  drawFaults();
  drawStatus();
  batch.draw();
}

function loadExample() {
  const before = form;
  changeForm(example());
  undoable("The example has replaced the form.", () => changeForm(before));
}

const showCode = () => checkForm({ withState: true }) && showSnippets("v1/systemone", wholeBody());

const heading = (text, ...others) => h("header.section-head", {}, h("h2", {}, text), others);

export const title = "Decide";
export const element = h(
  "section.page",
  { "aria-label": title },
  h(
    ".decide",
    {},
    h(
      ".decide-side",
      {},
      heading("State", button("Load the example", singleClick(loadExample), { kind: "quiet" })),
      state,
      heading("Questions"),
      editor,
    ),
    h(
      ".decide-side",
      {},
      heading("Answers", status, button("Code", showCode, { symbol: "code" }), button("Decide", decide, { kind: "primary", symbol: "play", title: "Ctrl+Enter" })),
      answers,
      batch.element,
    ),
  ),
);

document.addEventListener("keydown", (event) => {
  if (element.hidden || event.defaultPrevented || event.isComposing || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") {
    stopDeciding();
    batch.stop();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault(); // or it would also press the button that has the focus
    decide();
  }
});

let started = false;

export function show() {
  if (started) return;
  started = true;
  onFormChange(draw);
  onServerChange(() => (draw(), batch.checkLessons()));
  onLessonsChange(() => (drawAnswers(), batch.draw()));
  draw();
  batch.restore();
}
