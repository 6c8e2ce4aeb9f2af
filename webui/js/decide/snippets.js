// A request as a command or a program. The API key is read from the environment, never written out.

import { apiKey } from "../api.js";
import { button, dialog, fill, h } from "../dom.js";
import { highlightedBlock } from "../markdown.js";

const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

const curl = (url, body, keyed) =>
  [
    `curl ${shellWord(url)}`,
    "-H 'Content-Type: application/json'",
    ...(keyed ? ['-H "Authorization: Bearer $LLAMA_API_KEY"'] : []),
    `-d ${shellWord(JSON.stringify(body, null, 2))}`,
  ].join(" \\\n  ");

/** JSON is Python but for three words, which must be left alone inside strings. */
const pythonValue = (value) =>
  JSON.stringify(value, null, 4).replace(/"(?:[^"\\]|\\.)*"|null|true|false/g, (word) => ({ null: "None", true: "True", false: "False" })[word] ?? word);

const python = (url, body, keyed) => `import json
${keyed ? "import os\n" : ""}from urllib.request import Request, urlopen

body = ${pythonValue(body)}
headers = {"Content-Type": "application/json"${keyed ? ', "Authorization": "Bearer " + os.environ["LLAMA_API_KEY"]' : ""}}
with urlopen(Request(${JSON.stringify(url)}, json.dumps(body).encode(), headers)) as reply:
    print(json.dumps(json.load(reply), indent=2))`;

export function showSnippets(path, body) {
  const url = new URL(path, location.href).href;
  const code = h("div");
  const tabs = [["curl", "bash", curl], ["Python", "python", python]].map(([name, language, write]) =>
    button(name, () => {
      for (const tab of tabs) tab.ariaPressed = String(tab.textContent === name);
      fill(code, highlightedBlock(language, write(url, body, Boolean(apiKey()))));
    }, { kind: "quiet" }));
  tabs[0].click();
  return dialog("This request as code", () => [h(".row", {}, tabs), code]);
}
