// Questions as the form holds them, and as /v1/systemone takes them.
//
// question: {name, type, instructions, options: [{name, description}], levels: [text], yes, no}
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

function named(items, kind, value) {
  const names = items.map(({ name }) => name.trim());
  if (names.includes("")) throw new Error(`Every ${kind} needs a name.`);
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated) throw new Error(`More than one ${kind} is named “${repeated}”.`);
  return Object.fromEntries(items.map((item, index) => [names[index], value(item)]));
}

function criteria({ name, type, instructions, options, levels, yes, no }) {
  if (type === "choice") {
    const used = options.filter((each) => each.name.trim() || each.description.trim());
    if (!used.length) throw new Error(`“${name}” needs an option.`);
    return named(used, `option of “${name}”`, ({ description }) => description.trim() || null);
  }
  if (type === "score") {
    if (levels.some((level) => !level.trim())) throw new Error(`Every level of “${name}” needs a description.`);
    return levels.map((level) => level.trim());
  }
  if (yes.trim() || no.trim()) return { true: yes.trim() || undefined, false: no.trim() || undefined };
  if (!instructions.trim()) throw new Error(`“${name}” needs a question.`);
  return undefined;
}

/** Throws what the form lacks. */
export function wireQuestions(questions) {
  if (!questions.length) throw new Error("Add a question.");
  return named(questions, "question", (each) => ({
    type: each.type,
    instructions: each.instructions.trim() || undefined,
    criteria: criteria(each),
  }));
}

/** A JSON object or list goes as one, unless that would round a long number in it. All else is text. */
export function wireState(text) {
  if (!text.trim()) throw new Error("Write or paste a state to decide about.");
  try {
    return /^\s*[{[]/.test(text) && !/\d{16}/.test(text) ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}
