// What the server has been taught, through /v1/lessons. Questions are as they are sent.

import { request } from "../api.js";
import { server } from "../server.js";

let lessons = null; // until the server has listed them
const reports = new Map(); // by the id of the lesson
const listeners = [];

export const onLessonsChange = (listener) => listeners.push(listener);

/** These two are equal where the server sees no difference. */
const wording = ({ type, instructions, criteria }) =>
  JSON.stringify([type, instructions, Object.entries(criteria ?? {}).filter(([, text]) => text !== undefined).sort()]);
const stateKey = (state) => (typeof state === "string" ? state.trim().replace(/\s+/g, " ").normalize() : JSON.stringify(state));

export const lessonOf = (question) => lessons?.find((lesson) => wording(lesson.question) === wording(question));

/** The newest lesson that was taught under this name, whatever its wording. */
export const lessonNamed = (name) => lessons?.findLast((lesson) => lesson.name === name);

/** The server's report, with the accuracy that it `was` before the last change. */
export function reportOf(question) {
  const report = reports.get(lessonOf(question)?.id);
  return report?.model === server.model ? report : undefined;
}

export const exampleOf = (question, state) => reportOf(question)?.byState.get(stateKey(state));

/** Stands for all that these questions have been taught. Undefined while that is not known. */
export const revisionsOf = (questions) => (lessons ? Object.values(questions).map((each) => lessonOf(each)?.revision).join() : undefined);

export const taughtSince = (questions, revisions) =>
  lessons && revisions !== undefined && revisions !== revisionsOf(questions) ? "the examples have changed" : "";

/** Never fails, since answers can be shown without it. Nor does it make a router load the model, unless `autoload`. */
export async function refreshLessons(questions, { autoload = true, signal } = {}) {
  const { model } = server;
  const get = (path) => request(`v1/lessons${path}?${new URLSearchParams({ model, ...(autoload || { autoload }) })}`, null, signal).catch(() => null);
  const listed = await get("");
  if (!listed) return;
  lessons = listed.data;
  for (const { id, revision } of Object.values(questions).map(lessonOf).filter(Boolean)) {
    const known = reports.get(id)?.model === model ? reports.get(id) : null;
    if (known?.revision === revision) continue;
    const report = await get(`/${id}/report`);
    const byState = new Map(report?.examples.map((example) => [stateKey(example.state), example]));
    reports.set(id, report && { ...report, model, byState, was: known?.count > 1 ? known.accuracy : null });
  }
  for (const listener of listeners) listener();
}

export const addExamples = (name, question, examples) => request("v1/lessons", { model: server.model, name, question, examples });

export const examplesIn = async (lesson) => (await request(`v1/lessons/${lesson.id}`)).examples;

/** Removes one example, or else the whole lesson. */
export const forget = (lesson, example) =>
  request(`v1/lessons/${lesson.id}${example ? `/examples/${example.id}` : ""}`, null, undefined, { method: "DELETE" });
