// What has been written and not yet sent, for each conversation. The id of a new chat is "".
// The text is in localStorage, which has it before a reload can begin. Files are too large for that.

import { forget, recall, remember } from "../prefs.js";
import * as store from "./store.js";

const key = (id) => `draft:${id}`;

export const text = (id) => recall(key(id), "");
export const keepText = (id, value) => (value ? remember(key(id), value) : forget(key(id)));

export const files = (id) => store.draftFiles(id).catch(() => []);
export const keepFiles = (id, attachments) => store.keepDraftFiles(id, attachments).catch(store.failed);

/** Resolves to a function that puts the draft back. */
export async function discard(id) {
  const [written, attached] = [text(id), await files(id)];
  keepText(id, "");
  await keepFiles(id, []);
  return () => (keepText(id, written), keepFiles(id, attached));
}
