// A run's rows, the least sure first. A click on an option teaches it.

import { button, field, h, options } from "../dom.js";
import { count, percent } from "../format.js";
import { toast } from "../toast.js";
import { UNTAUGHT } from "./answers.js";
import { likeliestFirst, oddsOf } from "./questions.js";
import { isUnfamiliar, lessonNote, refill, teach, teachButton, warningNote } from "./teach.js";

const PAGE = 10;
const MOST_BUTTONS = 6; // a question's other options go in a list
const LONGEST_TEXT = 2000;

/** Lower is less sure. An unfamiliar state comes before all others, whatever its probabilities say. */
const sureness = (question, answer) => Math.max(...oddsOf(question, answer).map(({ p = 0 }) => p)) - isUnfamiliar(answer);

function choices(subject, answer) {
  const odds = oddsOf(subject.question, answer);
  const ranked = likeliestFirst(odds);
  const others = ranked.slice(MOST_BUTTONS);
  const chip = (each) => teachButton(answer && each === ranked[0] ? ".choice.best" : ".choice", subject, each, answer && h("small", {}, percent(each.p)));
  const onchange = (event) => teach(subject, event.target.value).then(subject.taught);
  return h(
    ".choices",
    { role: "group", "aria-label": subject.name },
    h("h3", {}, subject.name),
    odds.filter((each) => !others.includes(each)).map(chip),
    others.length > 0 &&
      h("select", { "aria-label": "Another answer", disabled: subject.disabled, onchange }, options([["", "Other…"], ...others.map(({ key, label }) => [key, label])])),
    isUnfamiliar(answer) && h("span.badge.unfamiliar", { title: `${percent(answer.unfamiliarity)} unfamiliar` }, "Unlike the examples"),
  );
}

export class Review {
  #run;
  #questions;
  #disabled = false;
  #limit = PAGE;
  #order;
  #notes = h(".review-notes", { "aria-live": "polite" });
  #rows = h(".review-rows");
  #sureness = new WeakMap(); // by result, for each question: a long run is sorted often

  constructor(run) {
    this.#run = run;
    this.#questions = Object.entries(run.fields.body.questions);
    const each = this.#questions.length > 1 ? this.#questions.map(([name], index) => [index, `Least sure of “${name}” first`]) : [];
    this.#order = h("select", { onchange: () => this.draw() }, options([["any", "Least sure first"], ...each, ["file", "As in the file"]]));
    this.element = h(".review", {}, field("Order", this.#order), this.#notes, this.#rows);
  }

  #rank(result) {
    const answers = result.first ?? result.answers;
    if (!answers) return 2; // a failed row has nothing to correct, so it goes last
    if (!this.#sureness.has(result)) this.#sureness.set(result, this.#questions.map(([name, question]) => sureness(question, answers[name])));
    const all = this.#sureness.get(result);
    return all[this.#order.value] ?? Math.min(...all);
  }

  #row(index) {
    const { answers, error } = this.#run.results[index];
    const state = this.#run.stateOf(index);
    const text = typeof state === "string" ? state : Object.values(state).join(" · ");
    const taught = () => this.#run.redo(index).catch((failure) => toast(`Row ${index + 1} still has its earlier answers. ${failure.message}`));
    const subject = (name, question) => ({ name, question, state, place: `${index}/${name}`, disabled: this.#disabled, taught });
    return h(
      ".review-row",
      { role: "group", "aria-label": `Row ${index + 1}` },
      h(".review-state", {}, h("span.hint", {}, count(index + 1)), h("p", { dir: "auto" }, text.slice(0, LONGEST_TEXT), text.length > LONGEST_TEXT && "…")),
      error ? h("p.failed", {}, error) : this.#questions.map(([name, question]) => choices(subject(name, question), answers[name])),
    );
  }

  draw(disabled = this.#disabled) {
    this.#disabled = disabled;
    const { results, finished } = this.#run;
    const ranked = finished.map((index) => [index, this.#order.value === "file" ? 0 : this.#rank(results[index])]).sort((a, b) => a[1] - b[1]);
    const answers = results.find((result) => result?.answers)?.answers;
    const untaught = answers && this.#questions.some(([name]) => !answers[name]);
    refill(
      this.#notes,
      !disabled && h("p.hint", {}, untaught ? UNTAUGHT : "Click the right answer to teach it."),
      this.#questions.map(([name, question]) => [warningNote(name, answers?.[name]), lessonNote(name, question)]),
    );
    const more = () => ((this.#limit += 2 * PAGE), this.draw());
    refill(
      this.#rows,
      ranked.slice(0, this.#limit).map(([index]) => this.#row(index)),
      ranked.length > this.#limit && button("Show more rows", more, { kind: "quiet", "data-place": "more" }),
    );
  }
}
