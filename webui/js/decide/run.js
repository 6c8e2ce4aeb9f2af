// The questions, asked of every row of a table.

import { sleep } from "../api.js";
import { ask } from "./ask.js";
import { refreshLessons, revisionsOf } from "./lessons.js";

const AT_ONCE = 2; // keeps the server busy, and leaves the browser connections for the rest of the page
const RETRIES = 5;

const rounded = (value) => (value == null ? "" : Number(value.toFixed(4)));

/** The columns that a question adds, as [name, function of its answer]. */
function columnsFor(name, { type, criteria }) {
  if (type === "noul") return [[name, ({ noul }) => (noul >= 0.5 ? "yes" : "no")], [`${name}: p(yes)`, ({ noul }) => rounded(noul)]];
  const words = (key) => (type === "score" ? criteria[key] : key);
  const likeliest = ({ probabilities }) => Object.keys(criteria).reduce((best, key) => (probabilities[key] > probabilities[best] ? key : best));
  return [
    [name, (answer) => answer.choice ?? words(likeliest(answer))],
    ...(type === "score" ? [[`${name}: score`, (answer) => rounded(answer.score)]] : []),
    [`${name}: confidence`, (answer) => rounded(answer.confidence)],
    ...Object.keys(criteria).map((key) => [`${name}: p(${words(key)})`, (answer) => rounded(answer.probabilities[key])]),
  ];
}

export class Run {
  #stopper = null;

  /**
   * `fields` is {id, name, table, column, body, revisions, source}, and is stored. `column` is the index of the state's column,
   * or -1 for the whole row. `results` has {answers} or {error} by row, and `changed` is called with the index of each new one.
   */
  constructor(fields, results, changed) {
    Object.assign(this, { fields, results, changed });
  }

  get running() {
    return this.#stopper !== null;
  }

  /** The indexes of the rows that have a result. */
  get finished() {
    return Object.keys(this.results).map(Number);
  }

  stateOf(index) {
    const { table, column } = this.fields;
    return table.rows[index][column] ?? Object.fromEntries(table.columns.map((name, at) => [name, table.rows[index][at]]));
  }

  stop() {
    this.#stopper?.abort();
  }

  /** Asks about the rows that have no result yet. A row that the server refuses is noted; any other failure is thrown. */
  async resume() {
    const stopper = (this.#stopper = new AbortController());
    const { table, body } = this.fields;
    await refreshLessons(body.questions, { signal: stopper.signal });
    this.fields.revisions ??= revisionsOf(body.questions);
    const waiting = [...table.rows.keys()].filter((index) => !this.results[index]).reverse();
    let failure;
    const work = async () => {
      while (waiting.length && !stopper.signal.aborted) {
        const index = waiting.pop();
        this.results[index] = await this.#ask(index, stopper.signal);
        this.changed(index);
      }
    };
    const halt = (error) => {
      if (!stopper.signal.aborted) failure = error;
      stopper.abort();
    };
    await Promise.all(Array.from({ length: AT_ONCE }, () => work().catch(halt)));
    this.#stopper = null;
    if (failure) throw failure;
  }

  /** Asks again about a row that has been taught. Its `first` answers are kept, so that it does not move in the list. */
  async redo(index) {
    const { answers, first = answers } = this.results[index];
    const result = await this.#ask(index);
    if (result.error) throw new Error(result.error);
    this.results[index] = { ...result, first };
    this.changed(index);
  }

  async #ask(index, signal) {
    const state = this.stateOf(index);
    if (typeof state === "string" && !state.trim()) return { error: "the cell is empty" };
    for (let attempt = 1; ; attempt++) {
      try {
        return { answers: (await ask({ ...this.fields.body, state }, signal)).answers };
      } catch (error) {
        signal?.throwIfAborted(); // a refusal that was cut off has lost its cause
        const failsEveryRow = error.question !== undefined || error.param === "model";
        if ([400, 413].includes(error.status) && !failsEveryRow) return { error: error.message };
        if (error.status !== 429 || attempt > RETRIES) throw error;
        await sleep(500 * attempt);
      }
    }
  }

  /** The file's own columns and then the answers, under a header. */
  cells() {
    const { table, body } = this.fields;
    const added = Object.entries(body.questions).flatMap(([id, question]) => columnsFor(id, question).map(([name, read]) => ({ id, name, read })));
    const row = (cells, index) => {
      const { answers, error } = this.results[index] ?? { error: "not run" };
      const untaught = Object.keys(body.questions).filter((id) => !answers?.[id]).join(", ");
      return [...cells, ...added.map(({ id, read }) => (answers?.[id] ? read(answers[id]) : "")), error ?? (untaught && `not taught: ${untaught}`)];
    };
    const names = [...added.map(({ name }) => name), "error"].map((name) => (table.columns.includes(name) ? `${name} (model)` : name));
    return [[...table.columns, ...names], ...table.rows.map(row)];
  }
}
