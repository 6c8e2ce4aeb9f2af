// CSV files: the server reads them, and the page writes them as spreadsheets will open them.

import { request } from "../api.js";

const MARKS = { semicolon: ";", tab: "\t", bar: "|" };
const NUMBER = /^[-+]?[\d.,]+(e[-+]?\d+)?%?$/i;

/**
 * Resolves to {kind, columns, rows, delimiter, header}. `delimiter` is a name, and `header` a line, or 0 for none.
 * Either may be left empty: if the file does not make it plain, the error's `param` names it.
 */
export const readTable = (file, { delimiter = "", header = "" } = {}) =>
  request(`ui/table?${new URLSearchParams({ name: file.name, delimiter, header })}`, file.bytes);

/** A spreadsheet would run a cell that starts like a formula, so that gets an apostrophe in front. */
export function writeCsv(rows, delimiter) {
  const cell = (value) => {
    // Where cells are split by semicolons, decimals are written with commas.
    if (typeof value === "number") return delimiter === "semicolon" ? String(value).replace(".", ",") : String(value);
    const risky = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(value) && !NUMBER.test(value);
    return `"${risky ? "'" : ""}${value.replaceAll('"', '""')}"`;
  };
  return `\ufeff${rows.map((row) => row.map(cell).join(MARKS[delimiter] ?? ",")).join("\r\n")}\r\n`;
}
