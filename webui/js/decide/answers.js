// An answer as probability bars. A click on one teaches it.

import { h } from "../dom.js";
import { percent } from "../format.js";
import { likeliestFirst, oddsOf } from "./questions.js";
import { caution, isUnfamiliar, lessonNote, teachButton, warningNote } from "./teach.js";

export const UNTAUGHT = "This model answers only what it has been taught. Click the right answer to begin.";

const VERDICTS = {
  choice: ({ choice }) => choice,
  score: ({ score }, { criteria }) => [score.toFixed(2), h("small", {}, `nearest to “${criteria[Math.round(score)]}”`)],
  noul: ({ noul }) => (noul >= 0.5 ? "Yes" : "No"),
};

/** `subject` is as `teachButton` takes it. There is no `answer` from a model that has yet to be taught. */
export function answerCard(subject, answer) {
  const { name, question } = subject;
  const odds = oddsOf(question, answer);
  const ranked = likeliestFirst(odds);
  const bar = ({ key, label, p }) =>
    teachButton(
      answer && p === ranked[0].p ? ".odds.best" : ".odds",
      subject,
      { key, label: question.type === "score" ? `${key} · ${label}` : label },
      h("span.meter", {}, h("i", { "--part": p ?? 0 })),
      h("span", {}, answer && percent(p, 1)),
    );
  return h(
    "article.card.answer",
    { "aria-label": name },
    h(
      "header",
      {},
      h("h3", {}, name),
      answer?.unfamiliarity != null && h("span.hint", { title: "The share of the examples that are more typical than this state" }, `${percent(answer.unfamiliarity)} unfamiliar`),
      answer?.confidence != null && h("span.badge", {}, `${percent(answer.confidence)} confidence`),
    ),
    answer ? h("p.verdict", { dir: "auto" }, VERDICTS[question.type](answer, question)) : h("p.hint", {}, UNTAUGHT),
    (question.type === "choice" ? ranked : odds).map(bar),
    isUnfamiliar(answer) && caution("This state is unlike the examples, so do not trust these figures."),
    warningNote(name, answer),
    lessonNote(name, question),
  );
}
