// The controls that teach, and what is said about teaching. One answer and a run's rows share them.

import { button, fill, h, singleClick } from "../dom.js";
import { counted, percent } from "../format.js";
import { icon } from "../icons.js";
import { toast, undoable } from "../toast.js";
import { explained } from "./ask.js";
import { addExamples, exampleOf, examplesIn, forget, lessonNamed, lessonOf, refreshLessons, reportOf } from "./lessons.js";
import { oddsOf } from "./questions.js";

const FEW_EXAMPLES = 20;

let queue = Promise.resolve();

/** Changes go one at a time, so that the last click wins. */
function change(name, question, work) {
  const attempt = () => work().catch((error) => toast(`The examples of “${name}” were not changed. ${explained(error).message}`));
  return (queue = queue.then(attempt).then(() => refreshLessons({ [name]: question })));
}

export const isUnfamiliar = (answer) => answer?.unfamiliarity > 0.95;

/** Teaches that `key` is the answer for `state`, or takes that back if it has been taught. */
export const teach = ({ name, question, state }, key) =>
  change(name, question, () => {
    const example = exampleOf(question, state);
    return example?.label === key ? forget(lessonOf(question), example) : addExamples(name, question, [{ state, label: key }]);
  });

/** `subject` is {name, question, state, place, disabled, taught}: `place` tells it from others, and `taught` is called after. */
export function teachButton(selector, subject, { key, label }, ...children) {
  const pressed = exampleOf(subject.question, subject.state)?.label === key;
  const onclick = singleClick(async () => {
    element.ariaBusy = "true";
    await teach(subject, key);
    subject.taught();
  });
  const title = pressed ? "Taught. Click to take it back" : `Teach that the answer is “${label}”`;
  const attributes = { type: "button", title, onclick, disabled: subject.disabled, "aria-pressed": String(pressed), "data-place": `${subject.place}/${key}` };
  const element = h(`button${selector}`, attributes, h("span", { dir: "auto" }, pressed && icon("check"), label), children);
  return element;
}

/** As `fill`, but the focus stays on the button that teaches the same thing. */
export function refill(element, ...children) {
  const place = element.contains(document.activeElement) && document.activeElement.dataset.place;
  fill(element, ...children);
  if (place) element.querySelector(`[data-place="${CSS.escape(place)}"]`)?.focus({ preventScroll: true });
}

export const caution = (...children) => h("p.caution", {}, icon("alert"), h("span", {}, children));

/** The server's warning about another wording is left to `lessonNote`, which can offer the cure. */
export const warningNote = (name, answer) =>
  answer?.warning && !(lessonNamed(name) && answer.warning.includes("another wording")) && caution(`“${name}”: ${answer.warning}.`);

function figures({ accuracy, was, keys, examples }) {
  if (examples.length < 2) return " · teach another to see the held-out accuracy"; // holding one out would leave none
  const untaughtIsRight = ({ before, label }) => keys[before.indexOf(Math.max(...before))] === label;
  return [
    " · held-out accuracy ",
    h("b", {}, percent(accuracy)),
    was !== null && `, was ${percent(was)}`,
    examples[0]?.before && ` · untaught ${percent(examples.filter(untaughtIsRight).length / examples.length)}`,
    examples.length < FEW_EXAMPLES && ` · rough until there are ${FEW_EXAMPLES}`,
  ];
}

function rewordedNote(name, question, earlier) {
  const reuse = async () => {
    const keys = oddsOf(question).map(({ key }) => key);
    const examples = (await examplesIn(earlier)).filter(({ label }) => keys.includes(label));
    if (examples.length) await addExamples(name, question, examples);
    if (examples.length < earlier.count) toast(`Left out ${counted(earlier.count - examples.length, "example")} whose answer is no longer an option.`);
  };
  const offer = button("Use them with this wording", () => change(name, question, reuse), { kind: "quiet" });
  return caution(`“${name}” was taught with another wording, so its examples are not used. `, offer);
}

/** How well a question has been learned, if it has been taught. */
export function lessonNote(name, question) {
  const [lesson, report] = [lessonOf(question), reportOf(question)];
  if (!lesson) return lessonNamed(name) && rewordedNote(name, question, lessonNamed(name));
  const forgetAll = async () => {
    const examples = await examplesIn(lesson);
    await forget(lesson);
    undoable(`Forgot ${counted(examples.length, "example")} of “${name}”.`, () => change(name, question, () => addExamples(name, question, examples)));
  };
  return h(
    ".lesson",
    {},
    h("span", {}, `“${name}” has ${counted(lesson.count, "example")}`, report && figures(report)),
    button("Forget", singleClick(() => change(name, question, forgetAll)), { kind: "quiet" }),
  );
}
