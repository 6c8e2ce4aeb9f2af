// The card that runs the questions over a CSV file.

import { button, field, fill, h, options, problem } from "../dom.js";
import { count, counted } from "../format.js";
import { acceptDrops, bytesOf, download, pickFiles } from "../transfer.js";
import { readTable, writeCsv } from "./csv.js";
import { layoutFields } from "./layout.js";
import { Run } from "./run.js";

const PREVIEW_ROWS = 8;
const ADVICE = { delimiter: " Choose the delimiter below.", header: " Choose the header row below." };

/** The column that holds the most text is most likely the one to decide about. */
function wordiest({ columns, rows }) {
  const sizes = columns.map((_, index) => rows.slice(0, 100).reduce((size, row) => size + row[index].length, 0));
  return sizes.indexOf(Math.max(...sizes));
}

function preview([header, ...rows], keep) {
  const cells = (row, tag) => h("tr", {}, row.filter((_, index) => keep(index)).map((cell) => h(tag, {}, String(cell).slice(0, 200))));
  return h("table", {}, h("thead", {}, cells(header, "th")), h("tbody", {}, rows.map((row) => cells(row, "td"))));
}

export class Batch {
  #file = null; // {name, bytes}
  #reading = null;
  #table = null;
  #column = 0;
  #run = null;
  #setup = h(".batch-setup");
  #note = h("div");
  #bar = h("progress", { "aria-label": "Rows decided" });
  #tally = h("span.hint", { role: "status" });
  #preview = h(".table", { tabindex: 0, role: "region", "aria-label": "The first rows" });
  #go = button("Run", () => (this.#run?.running ? this.#run.stop() : this.#start()), { kind: "primary" });
  #save = button("Download results", () => this.#download(), { symbol: "download" });
  #work = h(".batch-work", { hidden: true }, this.#preview, this.#bar, h(".row", {}, this.#go, this.#save, this.#tally));
  #pick = button("Choose a CSV file", () => pickFiles({ accept: ".csv,.tsv,.txt,.jsonl,.ndjson,.json" }, ([file]) => this.#open(file)), { symbol: "upload" });
  #about = h("p.hint", {}, "Ask these questions of every row of a spreadsheet.");

  /** `body` gives a request without its state, or throws what the form lacks. */
  constructor(body) {
    this.body = body;
    const header = h("header", {}, h("div", {}, h("h2", {}, "Many at once"), this.#about), this.#pick);
    this.element = h("section.card.batch", { "aria-label": "CSV" }, header, this.#note, this.#setup, this.#work);
    acceptDrops(this.element, ([file]) => this.#run?.running || this.#open(file));
  }

  async #open(file) {
    const bytes = await bytesOf(file).catch((error) => this.#refuse(file, error));
    if (bytes) await this.#read({ name: file.name, bytes }, {});
  }

  #refuse(file, error) {
    fill(this.#note, problem(`${file.name} cannot be read: ${error.message.replace(/\.$/, "")}.${ADVICE[error.param] ?? ""}`));
  }

  /** `chosen` holds the delimiter and the header, if the user has set them. */
  async #read(file, chosen) {
    const reading = (this.#reading = readTable(file, chosen));
    const [table, error] = await reading.then((read) => [read], (refusal) => [null, refusal]);
    if (reading !== this.#reading || this.#run?.running) return;
    // A file that no choice would help leaves the one before it, and its results, in place.
    if (error && !error.param && file !== this.#file) return this.#refuse(file, error);
    [this.#file, this.#table, this.#run] = [file, table, null];
    const change = async (name, value) => {
      await this.#read(file, { ...chosen, [name]: value });
      this.#setup.querySelector(`[name=${name}]`)?.focus();
    };
    fill(this.#setup, (table?.kind ?? "csv") === "csv" && layoutFields(file.bytes, table ?? chosen, error?.param, change));
    fill(this.#about, file.name, table && `: ${counted(table.rows.length, "row")}`);
    this.#work.hidden = !table;
    if (error) return this.#refuse(file, error);
    const choices = [...table.columns.entries(), [-1, "The whole row"]];
    const select = h("select", { value: wordiest(table), onchange: () => this.#choose(Number(select.value)) }, options(choices));
    this.#setup.append(field("Column to decide about", select));
    this.#choose(wordiest(table));
  }

  #choose(column) {
    this.#column = column;
    this.#run = null;
    fill(this.#note);
    this.#draw();
  }

  async #start() {
    fill(this.#note);
    try {
      const body = this.body();
      const resumable = this.#run?.done < this.#table.rows.length && JSON.stringify(body) === JSON.stringify(this.#run.body);
      if (!resumable) this.#run = new Run(this.#table, this.#column, body);
      const running = this.#run.resume(() => this.#draw());
      this.#draw();
      await running;
    } catch (error) {
      fill(this.#note, problem(error.message));
    }
    this.#draw();
  }

  #draw() {
    const { columns, rows } = this.#table;
    const { running = false, done = 0, failed = 0 } = this.#run ?? {};
    for (const control of [this.#pick, ...this.#setup.querySelectorAll("select")]) control.disabled = running;
    fill(this.#go, running ? "Stop" : done && done < rows.length ? "Resume" : `Run on ${counted(rows.length, "row")}`);
    this.#save.disabled = !done;
    Object.assign(this.#bar, { max: rows.length, value: done, hidden: !this.#run });
    fill(this.#tally, this.#run && `${count(done)} of ${count(rows.length)} done${failed ? `, ${count(failed)} failed` : ""}`);
    const cells = this.#run?.cells(PREVIEW_ROWS, true) ?? [columns, ...rows.slice(0, PREVIEW_ROWS)];
    const unused = (index) => (index < columns.length ? this.#column >= 0 && index !== this.#column : index === cells[0].length - 1 && !failed);
    fill(this.#preview, preview(cells, (index) => !this.#run || !unused(index)));
  }

  #download() {
    const { delimiter } = this.#table;
    const name = `${this.#file.name.replace(/\.[^.]*$/, "")}-decided.${delimiter === "tab" ? "tsv" : "csv"}`;
    download(name, writeCsv(this.#run.cells(), delimiter), "text/csv");
  }
}
