// Questions as the form holds them, and as /v1/systemone takes them.
//
// question: {id, name, type, instructions, options: [{name, description}], levels: [text], yes, no}
// A question keeps the fields of every type, so that changing its type loses nothing.

export const TYPES = { choice: "Choice", score: "Score", noul: "Yes / no" };
export const MAX_LEVELS = 10;

export const option = (name = "", description = "") => ({ name, description });

export const question = (fields) => ({
  name: "",
  type: "choice",
  instructions: "",
  options: [option(), option()],
  levels: ["", ""],
  yes: "",
  no: "",
  ...fields,
});

export const example = () => ({
  state: "My parcel was due last Monday and the courier still has not delivered it. The order is a week late, and I am furious.",
  questions: [
    question({ name: "topic", instructions: "What is this message about?", options: [option("billing"), option("delivery"), option("a software bug")] }),
    question({ name: "mood", type: "score", instructions: "How does the customer feel?", levels: ["angry", "neutral", "happy"] }),
    question({ name: "late", type: "noul", instructions: "Is the order late?" }),
  ],
});

function criteria({ type, options, levels, yes, no }) {
  if (type === "score") return levels.map((level) => level.trim());
  if (type === "noul") return yes.trim() || no.trim() ? { true: yes.trim() || undefined, false: no.trim() || undefined } : undefined;
  return Object.fromEntries(options.filter(({ name }) => name.trim()).map(({ name, description }) => [name.trim(), description.trim() || null]));
}

export const wireQuestions = (questions) =>
  Object.fromEntries(questions.map((each) => [
    each.name.trim(),
    { type: each.type, instructions: each.instructions.trim() || undefined, criteria: criteria(each) },
  ]));

/** A JSON object or list goes as one, unless that would round a long number in it. All else is text. */
export function wireState(text) {
  try {
    return /^\s*[{[]/.test(text) && !/\d{16}/.test(text) ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

/** The options of a question as it is sent, as {key, label, p}. A lesson takes the `key`; `p` is absent with no answer. */
export function oddsOf({ type, criteria }, { probabilities, noul } = {}) {
  if (type === "noul") return [{ key: "true", label: "yes", p: noul }, { key: "false", label: "no", p: noul === undefined ? noul : 1 - noul }];
  return Object.keys(criteria).map((key) => ({ key, label: type === "score" ? criteria[key] : key, p: probabilities?.[key] }));
}

export const likeliestFirst = (odds) => odds.toSorted((a, b) => b.p - a.p);
