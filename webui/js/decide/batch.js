// The card that runs the questions over a CSV file. Finished rows stay until the user agrees to discard them.

import { button, dialog, fill, h, problem, singleClick } from "../dom.js";
import { count, counted } from "../format.js";
import { server } from "../server.js";
import { acceptDrops, download, pickFiles } from "../transfer.js";
import { changedSince, questionsBody } from "./ask.js";
import { writeCsv } from "./csv.js";
import { checkForm, showRefusal } from "./faults.js";
import { refreshLessons, taughtSince } from "./lessons.js";
import { Review } from "./review.js";
import { Run } from "./run.js";
import { Source } from "./source.js";
import * as store from "./store.js";
import { caution } from "./teach.js";

const DRAW_MS = 200;

export class Batch {
  #source = new Source(() => this.#sourceChanged());
  #run = null;
  #review = null;
  #sameTable = false; // whether the run's rows are those of the source
  #timer = 0;
  #about = h("p.hint");
  #note = h("div");
  #outdated = h("div", { role: "status" });
  #results = h("div");
  #bar = h("progress", { "aria-label": "Rows decided" });
  #tally = h("span.hint", { role: "status" });
  #pick = button("Choose a CSV file", () => pickFiles({ accept: ".csv,.tsv,.txt,.jsonl,.ndjson,.json" }, ([file]) => this.#source.open(file)), { symbol: "upload" });
  #go = button("Run", singleClick(() => (this.#run?.running ? this.stop() : this.#start())), { kind: "primary" });
  #save = button("Download results", () => this.#download(), { symbol: "download" });
  #clear = button("Discard", singleClick(async () => (await this.#confirm("Discard them")) && this.#use(null)), { kind: "quiet" });
  #actions = h(".row", {}, this.#go, this.#save, this.#clear, this.#tally);

  constructor() {
    const header = h("header", {}, h("div", {}, h("h2", {}, "Many at once"), this.#about), this.#pick);
    const { note, controls, preview } = this.#source;
    const parts = [header, note, controls, preview, this.#note, this.#bar, this.#actions, this.#outdated, this.#results];
    this.element = h("section.card.batch", { "aria-label": "CSV" }, parts);
    acceptDrops(this.element, ([file]) => this.#run?.running || this.#source.open(file));
  }

  stop() {
    this.#run?.stop();
  }

  /** Brings back the run from before a reload. */
  async restore() {
    const fields = await store.latest().catch(() => null); // a browser that keeps nothing is reported on saving
    const results = fields && (await store.resultsOf(fields.id));
    if (!fields || this.#run) return;
    this.#use(fields, results);
    this.#source.use(this.#source.value.file ? this.#source.value : fields.source);
    this.checkLessons();
  }

  checkLessons() {
    if (this.#run && server.state === "ready") refreshLessons(this.#run.fields.body.questions, { autoload: false });
  }

  /** Replaces the run, here and in the browser's storage. */
  #use(fields, results = []) {
    if (this.#run) store.remove(this.#run.fields.id).catch(() => {});
    const run = (this.#run = fields && new Run(fields, results, (index) => run === this.#run && this.#keep(index)));
    this.#review = run && new Review(run);
    this.#sameTable = Boolean(run);
    fill(this.#results, this.#review?.element);
    this.draw();
  }

  #keep(index) {
    const warn = (error) => fill(this.#note, problem(`The browser cannot keep these results (${error.message}). Download them before you leave.`));
    store.save(this.#run, index).catch(warn);
    this.#timer ||= setTimeout(() => this.draw(), DRAW_MS);
  }

  #sourceChanged() {
    const source = this.#source.value;
    if (this.#run) {
      this.#sameTable = JSON.stringify(source.table) === JSON.stringify(this.#run.fields.table);
      this.#run.fields.source = source;
      this.#keep();
    }
    this.draw();
  }

  /** Why the results are out of date, or "". */
  #reason() {
    const { name, column, body, revisions } = this.#run.fields;
    if (!this.#sameTable) return name === this.#source.value.file?.name ? "the file's rows have changed" : `they are those of ${name}`;
    if (column !== this.#source.value.column) return "the column has changed";
    return changedSince(body) || taughtSince(body.questions, revisions);
  }

  /** Resolves to the label of the button that was pressed, or to null if the rows are to be kept. */
  async #confirm(...labels) {
    const { fields, results } = this.#run;
    Object.assign(results, await store.resultsOf(fields.id).catch(() => []), { ...results }); // another tab may have added rows
    this.draw();
    let pressed = null;
    const reason = this.#reason();
    await dialog(`Discard ${counted(this.#run.finished.length, "finished row")}?`, (close) => [
      h("p", {}, reason ? `The results are out of date: ${reason}.` : "The results are up to date.", " Once discarded, they cannot be brought back."),
      h(
        ".row.batch-question",
        {},
        button("Keep them", close, { kind: "primary", autofocus: true }),
        button("Download them", () => this.#download(), { symbol: "download" }),
        labels.filter(Boolean).map((label) => button(label, () => ((pressed = label), close()))),
      ),
    ]);
    return pressed;
  }

  async #start() {
    fill(this.#note);
    const [FINISH, AGAIN] = ["Finish as it began", "Discard and run again"];
    const done = this.#run?.finished.length;
    const unfinished = done && done < this.#run.fields.table.rows.length;
    let choice = unfinished && !this.#reason() ? FINISH : AGAIN;
    if (choice === AGAIN && !checkForm({ withState: false })) return;
    if (choice === AGAIN && done) choice = await this.#confirm(unfinished && this.#run.fields.body.model === server.model && FINISH, AGAIN);
    if (!choice) return;
    const source = this.#source.value;
    // The id is the time, so that the newest run is the last in the store.
    if (choice === AGAIN) this.#use({ id: Date.now(), name: source.file.name, table: source.table, column: source.column, body: questionsBody(), source });
    const running = this.#run.resume();
    this.draw();
    await running.catch((error) => showRefusal(error, !changedSince(this.#run.fields.body)) || fill(this.#note, problem(error.message)));
    this.draw();
  }

  draw() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    const { file, table } = this.#source.value;
    const { running = false, finished = [], results, fields } = this.#run ?? {};
    const [done, total] = [finished.length, fields?.table.rows.length ?? 1];
    const failed = finished.filter((index) => results[index].error).length;
    const reason = done ? this.#reason() : "";
    fill(this.#about, file ? [file.name, table && `: ${counted(table.rows.length, "row")}`] : "Ask these questions of every row of a spreadsheet.");
    this.#pick.disabled = this.#source.controls.disabled = running;
    this.#source.preview.hidden = done > 0 && this.#sameTable && fields.column === this.#source.value.column;
    this.#actions.hidden = !table && !done;
    this.#go.disabled = !table && !running;
    fill(this.#go, running ? "Stop" : done && done < total && this.#sameTable ? "Resume" : table ? `Run on ${counted(table.rows.length, "row")}` : "Run");
    this.#save.disabled = !done;
    this.#clear.hidden = !done || running;
    Object.assign(this.#bar, { max: total, value: done, hidden: !this.#run });
    fill(this.#tally, this.#run && `${count(done)} of ${count(total)} done${failed ? `, ${count(failed)} failed` : ""}`);
    fill(this.#outdated, reason && caution(`These results are out of date: ${reason}.`));
    this.#results.hidden = !done;
    this.#results.classList.toggle("stale", Boolean(reason));
    // Rows move while the run goes on, and after an edit a click would teach a wording that is no longer in the form.
    this.#review?.draw(running || Boolean(changedSince(fields.body)));
  }

  #download() {
    const { name, table } = this.#run.fields;
    download(`${name.replace(/\.[^.]*$/, "")}-decided.${table.delimiter === "tab" ? "tsv" : "csv"}`, writeCsv(this.#run.cells(), table.delimiter), "text/csv");
  }
}
