// CSV files as spreadsheets save them, and as they will open them.

import { decodeText } from "../text.js";

const DELIMITERS = [",", ";", "\t", "|"];
const NUMBER = /^[-+]?[\d.,]+(e[-+]?\d+)?%?$/i;

/** Rows of cells, blank ones included. `stray` counts quotes that are neither around a cell nor doubled. */
function split(text, delimiter) {
  const cell = new RegExp(` *"([^"]*(?:""[^"]*)*)" *(?=[${delimiter}\n]|$)|[^${delimiter}\n]*`, "y");
  const rows = [[]];
  let [stray, unclosed] = [0, 0];
  for (;;) {
    const [whole, quoted] = cell.exec(text);
    rows.at(-1).push(quoted?.replaceAll('""', '"') ?? whole.trim());
    if (quoted === undefined && whole.includes('"')) stray += 1;
    if (quoted === undefined && /^ *"[^"]*$/.test(whole)) unclosed ||= rows.length;
    if (cell.lastIndex >= text.length) return { delimiter, rows, stray, unclosed };
    if (text[cell.lastIndex++] === "\n") rows.push([]);
  }
}

const filled = (row) => row.filter((cell) => cell.trim()).length;
const width = (row) => row.findLastIndex((cell) => cell.trim()) + 1;

/** How well a delimiter explains the start of a file: the right one gives rows of one length, and leaves no quotes over. */
function fit(text, delimiter) {
  const { rows, stray } = split(text.slice(0, 100_000), delimiter);
  const lengths = rows.filter(filled).slice(0, 200).map((row) => row.length);
  const header = lengths.slice(0, 10).find((length) => length > 1);
  const share = lengths.filter((length) => length === header).length / lengths.length;
  const even = share >= 0.5 && !lengths.some((length) => length > header);
  return even ? share + header / 100 - (stray ? 0.5 : 0) : 0;
}

function sniff(text) {
  const [first] = text.trimStart().split("\n", 1);
  // One column of prose, whose commas may be left unquoted, and have spaces after them. "\n" splits nothing.
  if (!/[,;\t|]/.test(first) && !/[,;|]\S|\t/.test(text)) return "\n";
  const fits = DELIMITERS.map((delimiter) => fit(text, delimiter));
  const best = Math.max(...fits);
  if (best > 0) return DELIMITERS[fits.indexOf(best)];
  return DELIMITERS.find((delimiter) => split(first, delimiter).rows[0].length > 1) ?? "\n"; // ragged rows
}

/** The index of the header: titles and notes above it fill one cell, or few. */
function headerIndex(rows) {
  const widest = Math.max(...rows.slice(0, 20).map(filled));
  const index = rows.slice(0, 10).findIndex((row) => filled(row) > widest / 2 && !(filled(row) === 1 && row[0].startsWith("# ")));
  return Math.max(index, 0);
}

function columnNames(header, count) {
  const names = [];
  for (let index = 0; index < count; index++) {
    const name = header[index]?.trim() || `column ${index + 1}`;
    names.push(names.includes(name) ? `${name} (${index + 1})` : name);
  }
  return names;
}

/**
 * Returns {columns, rows, delimiter, header, top}, or throws what is wrong with the file.
 * `top` holds the first rows, and `header` is the index among them of the column names: -1 for none, guessed if not given.
 */
export function readCsv(bytes, header) {
  if (["80,75,3,4", "208,207,17,224"].includes(bytes.slice(0, 4).join())) throw new Error("it is a workbook: save the sheet as CSV");
  let text = decodeText(bytes).replace(/\r*\n|\r/g, "\n").replace(/\x1a$/, "");
  text = /^```\w*\n(.*)\n```\s*$/s.exec(text)?.[1] ?? text; // as copied from a chat
  const declared = /^"?sep=([,;\t|])"?\n/i.exec(text);
  if (declared) text = text.slice(declared[0].length);
  const parsed = split(text, declared?.[1] ?? sniff(text));
  if (parsed.unclosed) throw new Error(`a quote in row ${parsed.unclosed} is never closed`);
  const all = parsed.rows.filter(filled);
  header ??= headerIndex(all);
  const [names, rows] = [all[header] ?? [], all.slice(header + 1)];
  if (!rows.length) throw new Error("it has no rows of data");
  const columns = columnNames(names, rows.reduce((most, row) => Math.max(most, width(row)), width(names)));
  const delimiter = parsed.delimiter === "\n" ? "," : parsed.delimiter;
  return { columns, rows: rows.map((row) => columns.map((_, index) => row[index] ?? "")), delimiter, header, top: all.slice(0, -1).slice(0, 10) };
}

/** A spreadsheet would run a cell that starts like a formula, so that gets an apostrophe in front. */
export function writeCsv(rows, delimiter) {
  const cell = (value) => {
    // Where cells are split by semicolons, decimals are written with commas.
    if (typeof value === "number") return delimiter === ";" ? String(value).replace(".", ",") : String(value);
    const risky = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(value) && !NUMBER.test(value);
    return `"${risky ? "'" : ""}${value.replaceAll('"', '""')}"`;
  };
  return `\ufeff${rows.map((row) => row.map(cell).join(delimiter)).join("\r\n")}\r\n`;
}
