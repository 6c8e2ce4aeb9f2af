// A reply as its tokens, coloured by how likely the model thought each was.

import { fill, h } from "../dom.js";
import { percent } from "../format.js";

const BANDS = [[0.8, "sure", "80% and up"], [0.5, "likely", "50%"], [0.2, "unsure", "20%"], [0, "long-shot", "less"]];
const band = (p) => (BANDS.find(([least]) => p >= least) ?? BANDS.at(-1))[1];

export function probabilityView(tokens) {
  const spans = tokens.map(({ text, p }) => h(`span.${band(p)}`, {}, text));
  const detail = h(".guesses", { role: "status" }, "Point at a token, or use the arrow keys, to see what else it could have been.");
  let current = -1;

  function select(index) {
    if (!tokens[index] || index === current) return;
    spans[current]?.classList.remove("current");
    spans[(current = index)].classList.add("current");
    const { text, p, top } = tokens[index];
    const guess = (each, kind) => h(kind, {}, h("code", {}, JSON.stringify(each.text)), percent(each.p, 1));
    fill(detail, guess({ text, p }, "b"), top.filter((other) => other.text !== text).map((other) => guess(other, "span")));
  }

  const text = h(
    ".tokens",
    {
      tabindex: 0,
      role: "group",
      "aria-label": "Tokens, coloured by probability",
      onpointerover: (event) => select(spans.indexOf(event.target)),
      onkeydown: (event) => select(current + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0)),
    },
    spans,
  );
  return h(".probabilities", {}, text, h(".bands", {}, BANDS.map(([, name, label]) => h(`span.${name}`, {}, label))), detail);
}
