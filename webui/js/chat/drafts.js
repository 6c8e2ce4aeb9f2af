// What has been written and not yet sent, for each conversation. The id of a new chat is "".
// The text is in localStorage, which has it before a reload can begin. Files are too large for that.

import { amend, forget, recall, remember } from "../prefs.js";
import * as store from "./store.js";

const key = (id) => `draft:${id}`;

export const text = (id) => recall(key(id), "");
export const keepText = (id, value) => (value ? remember(key(id), value) : forget(key(id)));

export const files = (id) => store.draftFiles(id).catch(() => []);
export const keepFiles = (id, attachments) => store.keepDraftFiles(id, attachments).catch(store.failed);

const editsKey = (id) => `edits:${id}`;

/** The text of a message's open edit, if it has one. */
export const edit = ({ chat, id }) => recall(editsKey(chat), {})[id];
export const keepEdit = ({ chat, id }, value) => amend(editsKey(chat), {}, (edits) => ({ ...edits, [id]: value }));

/** Resolves to a function that puts the draft back. */
export async function discard(id) {
  const [written, edits, attached] = [text(id), recall(editsKey(id), {}), await files(id)];
  keepText(id, "");
  forget(editsKey(id));
  await keepFiles(id, []);
  return () => (keepText(id, written), remember(editsKey(id), edits), keepFiles(id, attached));
}
