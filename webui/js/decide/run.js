// The questions, asked of every row of a table.

import { request, sleep } from "../api.js";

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
  /** By row: {answers} or {error}. */
  results = [];
  done = 0;
  failed = 0;
  #stopper = null;

  /** `column` is the index of the state's column, or -1 for the whole row as an object. */
  constructor(table, column, body) {
    Object.assign(this, { table, column, body });
  }

  get running() {
    return this.#stopper !== null;
  }

  stop() {
    this.#stopper?.abort();
  }

  /** Asks about the rows that have no result yet. A row that the server refuses is noted; any other failure is thrown. */
  async resume(progressed) {
    const stopper = (this.#stopper = new AbortController());
    const waiting = [...this.table.rows.keys()].filter((index) => !this.results[index]).reverse();
    let failure;
    const work = async () => {
      while (waiting.length && !stopper.signal.aborted) {
        const index = waiting.pop();
        this.results[index] = await this.#ask(this.table.rows[index], stopper.signal);
        this.done += 1;
        if (this.results[index].error) this.failed += 1;
        progressed();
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

  async #ask(row, signal) {
    const state = row[this.column] ?? Object.fromEntries(this.table.columns.map((name, index) => [name, row[index]]));
    if (row[this.column]?.trim() === "") return { error: "the cell is empty" };
    for (let attempt = 1; ; attempt++) {
      try {
        return { answers: (await request("v1/systemone", { ...this.body, state }, signal)).answers };
      } catch (error) {
        if ([400, 413].includes(error.status)) return { error: error.message };
        if (error.status !== 429 || attempt > RETRIES) throw error;
        await sleep(500 * attempt);
      }
    }
  }

  /** The file's own columns and then the answers, under a header. `brief` keeps only each question's verdict. */
  cells(limit = Infinity, brief = false) {
    const added = Object.entries(this.body.questions).flatMap(([id, question]) =>
      columnsFor(id, question).slice(0, brief ? 1 : undefined).map(([name, read]) => ({ id, name, read })));
    const row = (cells, index) => {
      const { answers, error = "" } = this.results[index] ?? { error: brief ? "" : "not run" };
      return [...cells, ...added.map(({ id, read }) => (answers ? read(answers[id]) : "")), error];
    };
    const names = [...added.map(({ name }) => name), "error"].map((name) => (this.table.columns.includes(name) ? `${name} (model)` : name));
    return [[...this.table.columns, ...names], ...this.table.rows.slice(0, limit).map(row)];
  }
}
