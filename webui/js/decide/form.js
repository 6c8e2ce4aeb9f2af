// The state and the questions. Each change is made to what is stored now, so that no tab erases another's work.

import { amend, onChangeElsewhere, recall } from "../prefs.js";
import { example } from "./questions.js";

const NAME = "decide";
const listeners = [];

/** A question with no id, as in the example or a form from an older version, gets the same one in every tab. */
const withIds = ({ state, questions }) => ({ state, questions: questions.map((each, index) => ({ id: String(index), ...each })) });

export let form = withIds(recall(NAME, example()));

export const onFormChange = (listener) => listeners.push(listener);

function use(stored) {
  form = withIds(stored);
  for (const listener of listeners) listener();
}

onChangeElsewhere(NAME, () => use(recall(NAME, example())));

export const changeForm = (fields) => use(amend(NAME, example(), (stored) => ({ ...stored, ...fields })));

const changeQuestions = (change) => use(amend(NAME, example(), (stored) => ({ ...stored, questions: change(withIds(stored).questions) })));

export const addQuestion = (added, index = Infinity) =>
  changeQuestions((questions) => questions.toSpliced(index, 0, { ...added, id: Math.random().toString(36).slice(2) }));

export const changeQuestion = (id, change) =>
  changeQuestions((questions) => questions.map((each) => (each.id === id ? { ...each, ...change(each) } : each)));

export const removeQuestion = (id) => changeQuestions((questions) => questions.filter((each) => each.id !== id));
