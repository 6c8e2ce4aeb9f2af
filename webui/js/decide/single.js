// The questions, asked of the one state in the form.

import { emptyState, fill, h, problem } from "../dom.js";
import { counted, duration } from "../format.js";
import { answerCard } from "./answers.js";
import { ask, changedSince, questionsBody } from "./ask.js";
import { checkForm, showRefusal } from "./faults.js";
import { form } from "./form.js";
import { refreshLessons, revisionsOf, taughtSince } from "./lessons.js";
import { wireState } from "./questions.js";
import { refill } from "./teach.js";

const INTRODUCTION = "Press Decide, and the model weighs every option of every question. It writes no text, so there is nothing to parse.";
const UNCALIBRATED = "Not calibrated: trust the order of the options more than the exact figures. ";

const failure = h("div");
const cards = h(".answers", { "aria-live": "polite" }, emptyState("decide", "Probabilities, not prose", INTRODUCTION));
export const answers = [failure, cards];
export const status = h("span.hint");

let asking = null;
let shown = null; // {body, answers, cost, revisions}
let editedWhenDrawn = false;

export const wholeBody = () => ({ ...questionsBody(), state: wireState(form.state) });

const edited = (body) => Boolean(changedSince(body)) || JSON.stringify(body.state) !== JSON.stringify(wireState(form.state));

export function drawAnswers() {
  if (!shown) return drawStatus();
  const { body, answers } = shown;
  // Once the form has changed, a click would teach a state or a wording that is no longer on the screen.
  const disabled = (editedWhenDrawn = edited(body));
  const card = ([name, question]) => answerCard({ name, question, state: body.state, place: name, disabled, taught: run }, answers[name]);
  const uncalibrated = Object.values(answers).some(({ calibrated }) => calibrated === false);
  refill(cards, Object.entries(body.questions).map(card), h("p.hint", {}, uncalibrated && UNCALIBRATED, "Click the right answer to teach it."));
  drawStatus();
}

/** Cheap enough for each key. */
export function drawStatus() {
  if (shown && edited(shown.body) !== editedWhenDrawn) return drawAnswers();
  const outdated = shown && (editedWhenDrawn || taughtSince(shown.body.questions, shown.revisions));
  cards.classList.toggle("stale", Boolean(asking || outdated));
  fill(status, asking ? [h(".spinner"), "Deciding"] : outdated ? "Out of date" : shown?.cost);
}

export const stopDeciding = () => asking?.abort();

/** Resolves to the element that shows the outcome, if it is on this side. */
async function run() {
  stopDeciding();
  fill(failure);
  if (!checkForm({ withState: true })) return null;
  const { signal } = (asking = new AbortController());
  const [body, started] = [wholeBody(), performance.now()];
  drawStatus();
  try {
    const { answers, tokens } = await ask(body, signal);
    const cost = `${duration(performance.now() - started)} · ${counted(tokens, "token")}`;
    await refreshLessons(body.questions, { signal });
    signal.throwIfAborted();
    shown = { body, answers, cost, revisions: revisionsOf(body.questions) };
    return cards;
  } catch (error) {
    return signal.aborted || showRefusal(error, !edited(body)) ? null : fill(failure, problem(error.message));
  } finally {
    if (asking?.signal === signal) asking = null;
    drawAnswers();
  }
}

export async function decide() {
  const outcome = await run();
  // Someone who has gone on typing must not be scrolled away.
  if (outcome === failure || (outcome && !editedWhenDrawn)) outcome.firstChild.scrollIntoView({ block: "nearest" });
}
