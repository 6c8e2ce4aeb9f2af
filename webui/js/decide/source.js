// The file that a run reads, with the controls for its layout and its column.

import { field, fill, h, options, problem } from "../dom.js";
import { bytesOf } from "../transfer.js";
import { readTable } from "./csv.js";
import { layoutFields } from "./layout.js";

const PREVIEW_ROWS = 8;
const ADVICE = { delimiter: " Choose the delimiter below.", header: " Choose the header row below." };

/** The column that holds the most text is most likely the one to decide about. */
function wordiest({ columns, rows }) {
  const sizes = columns.map((_, index) => rows.slice(0, 100).reduce((size, row) => size + row[index].length, 0));
  return sizes.indexOf(Math.max(...sizes));
}

function firstRows({ columns, rows }) {
  const cells = (row, tag) => h("tr", {}, row.map((cell) => h(tag, {}, cell.slice(0, 200))));
  return h("table", {}, h("thead", {}, cells(columns, "th")), h("tbody", {}, rows.slice(0, PREVIEW_ROWS).map((row) => cells(row, "td"))));
}

export class Source {
  /** {file: {name, bytes}, chosen, table, column}. `chosen` holds the delimiter and the header, if the user has set them. */
  value = {};
  note = h("div");
  controls = h("fieldset.batch-setup");
  preview = h(".table", { tabindex: 0, role: "region", "aria-label": "The first rows" });
  #reading = null;

  constructor(changed) {
    this.changed = changed;
  }

  async open(file) {
    const bytes = await bytesOf(file).catch((error) => this.#refuse(file, error));
    if (bytes) await this.#read({ name: file.name, bytes }, {});
  }

  #refuse(file, error) {
    fill(this.note, problem(`${file.name} cannot be read: ${error.message.replace(/\.$/, "")}.${ADVICE[error.param] ?? ""}`));
  }

  async #read(file, chosen) {
    const reading = (this.#reading = readTable(file, chosen));
    const [table, error] = await reading.then((read) => [read], (refusal) => [null, refusal]);
    if (reading !== this.#reading) return;
    // A file that no choice would help leaves the one before it in place.
    if (!error || error.param || file === this.value.file) this.use({ file, chosen, table, column: table && wordiest(table) }, error?.param);
    if (error) this.#refuse(file, error);
  }

  /** `unclear` names the control that the file leaves open. */
  use(value, unclear) {
    const { file, chosen, table, column } = (this.value = value);
    const change = async (name, choice) => {
      await this.#read(file, { ...chosen, [name]: choice });
      this.controls.querySelector(`[name=${name}]`)?.focus();
    };
    const onchange = (event) => {
      value.column = Number(event.target.value);
      this.changed();
    };
    fill(
      this.controls,
      file && (table?.kind ?? "csv") === "csv" && layoutFields(file.bytes, table ?? chosen, unclear, change),
      table && field("Column to decide about", h("select", { value: column, onchange }, options([...table.columns.entries(), [-1, "The whole row"]]))),
    );
    fill(this.preview, table && firstRows(table));
    fill(this.note);
    this.changed();
  }
}
