// Answers as probability bars.

import { h } from "../dom.js";
import { percent } from "../format.js";

/** Each gives the verdict and its rows of [label, probability]. */
const READINGS = {
  choice: ({ choice, probabilities }) => [choice, Object.entries(probabilities).sort((a, b) => b[1] - a[1])],
  score: ({ score, probabilities }, { criteria }) => [
    [score.toFixed(2), h("small", {}, `nearest to “${criteria[Math.round(score)]}”`)],
    criteria.map((level, index) => [`${index} · ${level}`, probabilities[index]]),
  ],
  noul: ({ noul }) => [noul >= 0.5 ? "Yes" : "No", [["yes", noul], ["no", 1 - noul]]],
};

export function answerCard(name, question, answer) {
  const [verdict, rows] = READINGS[question.type](answer, question);
  const most = rows.reduce((best, [, p]) => Math.max(best, p), 0);
  const bar = ([label, p]) =>
    h(p === most ? ".odds.best" : ".odds", {}, h("span", { title: label }, label), h(".meter", {}, h("i", { "--part": p })), h("span", {}, percent(p, 1)));
  return h(
    "article.card.answer",
    { "aria-label": name },
    h("header", {}, h("h3", {}, name), answer.confidence != null && h("span.badge", {}, `${percent(answer.confidence)} confidence`)),
    h("p.verdict", {}, verdict),
    rows.map(bar),
  );
}
