// The controls for how a CSV file is read.

import { field, h, options } from "../dom.js";
import { decodeText } from "../text.js";

const DELIMITERS = [["comma", "Comma"], ["semicolon", "Semicolon"], ["tab", "Tab"], ["bar", "Bar"], ["none", "None: one column"]];
const TOP_LINES = 40;

/** The first lines of a file that are not blank, as [number, text]. */
function topLines(bytes) {
  const lines = decodeText(bytes).split(/\r\n?|\n/, TOP_LINES);
  return lines.map((text, index) => [index + 1, text.trim()]).filter(([, text]) => text);
}

/** `values` holds each control's value, and `unclear` names the one that the file leaves open. */
export function layoutFields(bytes, values, unclear, change) {
  const control = (label, name, choices) => {
    const attributes = { name, value: values[name] ?? "", "aria-invalid": unclear === name && "true", onchange: (event) => change(name, event.target.value) };
    return field(label, h("select", attributes, options([["", unclear === name ? "Choose…" : "Automatic"], ...choices])));
  };
  const lines = topLines(bytes).map(([number, text]) => [number, `Line ${number}: ${text.slice(0, 60)}`]);
  return [control("Delimiter", "delimiter", DELIMITERS), control("Header row", "header", [[0, "None"], ...lines])];
}
