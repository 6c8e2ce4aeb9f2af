// Asking /v1/systemone, with its refusals in the page's own words.

import { request } from "../api.js";
import { server } from "../server.js";
import { form } from "./form.js";
import { wireQuestions } from "./questions.js";

export const questionsBody = () => ({ model: server.model, questions: wireQuestions(form.questions) });

/** Why the answers to `body` are out of date, or "". */
export function changedSince(body) {
  const now = questionsBody();
  if (now.model && body.model && now.model !== body.model) return "the model has changed";
  return JSON.stringify(now.questions) === JSON.stringify(body.questions) ? "" : "the questions have changed";
}

const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");

/** Rewords an error's message, and notes the `field` and the name of the `question` at fault, if it has them. */
export function explained(error) {
  if (!error.status) return error;
  if (error.status === 413 || error.type === "exceed_context_size_error") {
    return Object.assign(error, { field: "state", message: "This text is too long for the model to read with its questions." });
  }
  const [, question, field] = /^questions\.(.*)\.(criteria|instructions)$/s.exec(error.param) ?? [];
  const cause = error.message.replace(`${error.param}: `, "").replace(/^has /, "this question has ");
  const message = field === "instructions" ? "This model needs the question in words." : sentence(cause);
  return Object.assign(error, { question, field, message });
}

/** Resolves to {answers, tokens}. An embedding model leaves out the questions that it has not been taught. */
export async function ask(body, signal) {
  try {
    const { answers, usage } = await request("v1/systemone", body, signal);
    return { answers, tokens: usage.input_tokens };
  } catch (error) {
    if (error.type !== "not_supported_error") throw explained(error);
  }
  const names = Object.keys(body.questions);
  const each = names.length > 1 ? names.map((name) => ask({ ...body, questions: { [name]: body.questions[name] } }, signal)) : [];
  const replies = await Promise.all(each);
  return { answers: Object.assign({}, ...replies.map(({ answers }) => answers)), tokens: replies.reduce((sum, { tokens }) => sum + tokens, 0) };
}
