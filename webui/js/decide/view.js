// The Decide view: a state and its questions on one side, the answers on the other.

import { request } from "../api.js";
import { button, emptyState, fill, h, problem } from "../dom.js";
import { counted, duration } from "../format.js";
import { recall, remember } from "../prefs.js";
import { server } from "../server.js";
import { toast } from "../toast.js";
import { answerCard } from "./answers.js";
import { Batch } from "./batch.js";
import { questionsEditor } from "./editor.js";
import { example, wireQuestions, wireState } from "./questions.js";
import { showSnippets } from "./snippets.js";

const UNCALIBRATED = "Not calibrated: trust the order of the options more than the exact figures.";

let form;
let asking = null;

const editor = h("div");
const answers = h(".answers", { "aria-live": "polite" });
const cost = h("span.hint");
const state = h("textarea.state", {
  "aria-label": "State",
  placeholder: "Paste a message, a document or JSON",
  oninput: () => ((form.state = state.value), changed()),
});

function changed() {
  remember("decide", form);
  answers.classList.add("stale");
  if (answers.querySelector(".answer")) fill(cost, "Out of date");
}

function use(next) {
  form = next;
  state.value = form.state;
  fill(editor, questionsEditor(form.questions, changed));
}

function loadExample() {
  const before = form;
  const replace = (next) => (use(next), changed());
  replace(example());
  toast("The example has replaced the form.", ["Undo", () => replace(before)]);
}

const questionsBody = () => ({ model: server.model, questions: wireQuestions(form.questions) });
const wholeBody = () => ({ model: server.model, state: wireState(form.state), ...questionsBody() });

function fail(error) {
  answers.classList.remove("stale");
  fill(answers, problem(error.message));
  fill(cost);
}

async function decide() {
  asking?.abort();
  asking = new AbortController();
  try {
    const body = wholeBody();
    const started = performance.now();
    answers.classList.add("stale");
    fill(cost, h(".spinner"), "Deciding");
    const reply = await request("v1/systemone", body, asking.signal);
    answers.classList.remove("stale");
    fill(answers, Object.entries(body.questions).map(([name, question]) => answerCard(name, question, reply.answers[name])));
    if (Object.values(reply.answers).some(({ calibrated }) => calibrated === false)) answers.append(h("p.hint", {}, UNCALIBRATED));
    fill(cost, `${duration(performance.now() - started)} · ${counted(reply.usage.input_tokens, "token")}`);
  } catch (error) {
    if (error.name !== "AbortError") fail(error);
  }
  answers.firstChild.scrollIntoView({ block: "nearest" });
}

function showCode() {
  try {
    showSnippets("v1/systemone", wholeBody());
  } catch (error) {
    toast(error.message);
  }
}

const heading = (text, ...others) => h("header.section-head", {}, h("h2", {}, text), others);

export const title = "Decide";
export const element = h(
  "section.page",
  { "aria-label": title, onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && decide() },
  h(
    ".decide",
    {},
    h(
      ".decide-side",
      {},
      heading("State", button("Load the example", loadExample, { kind: "quiet" })),
      state,
      heading("Questions"),
      editor,
    ),
    h(
      ".decide-side",
      {},
      heading("Answers", cost, button("Code", showCode, { symbol: "code" }), button("Decide", decide, { kind: "primary", symbol: "play", title: "Ctrl+Enter" })),
      answers,
      new Batch(questionsBody).element,
    ),
  ),
);

export function show() {
  if (form) return;
  use(recall("decide", example()));
  fill(answers, emptyState("decide", "Probabilities, not prose", "Press Decide, and the model weighs every option of every question. It writes no text, so there is nothing to parse."));
}
