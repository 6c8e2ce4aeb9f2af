// The export file. Reading one checks all of it before anything is stored, and keeps only the fields named here.

import { decodeText } from "../text.js";

const FORMAT = "slotwise-conversations";
const VERSION = 1;

export function writeArchive(chats) {
  // A place in a stream means nothing to another browser.
  const conversations = chats.map((chat) => ({ ...chat, messages: chat.messages.map(({ stream, ...kept }) => kept) }));
  return JSON.stringify({ format: FORMAT, version: VERSION, conversations });
}

// Each shape takes a value and where it was found, and returns a clean copy or throws.
const where = (expected, holds) => (value, place) => {
  if (!holds(value)) throw new Error(`${place} should be ${expected}`);
  return value;
};
const text = where("text", (value) => typeof value === "string");
const number = where("a number", Number.isFinite);
const id = where("an id of letters, digits, - and _", (value) => typeof value === "string" && /^[\w-]{1,64}$/.test(value));
const role = where("user, assistant or tool", (value) => ["user", "assistant", "tool"].includes(value));
const image = where("an image held in the file", (value) => typeof value === "string" && value.startsWith("data:image/"));
const optional = (shape) => (value, place) => (value == null ? undefined : shape(value, place));
const listOf = (shape) => (value, place) =>
  where("a list", Array.isArray)(value, place).map((item, index) => shape(item, `${place}[${index}]`));
const record = (shapes) => (value, place) => {
  where("an object", (given) => typeof given === "object" && given !== null)(value, place);
  const entries = Object.entries(shapes).map(([name, shape]) => [name, shape(value[name], `${place}.${name}`)]);
  return Object.fromEntries(entries.filter(([, clean]) => clean !== undefined));
};

const guess = { text, p: number };
const message = record({
  id,
  parent: (value, place) => optional(id)(value, place) ?? null,
  created: number,
  role,
  content: text,
  attachments: optional(listOf(record({ name: text, text: optional(text), image: optional(image) }))),
  reasoning: optional(text),
  calls: optional(listOf(record({ id: text, name: text, arguments: text }))),
  answers: optional(text),
  tokens: optional(listOf(record({ ...guess, top: listOf(record(guess)) }))),
  model: optional(text),
  stats: optional(record({ speed: number, wait: number, prompt: number, cached: number, generated: number, window: number })),
  finish: optional(text),
  error: optional(text),
});
const conversation = record({ id, title: text, updated: number, leaf: optional(id), messages: listOf(message) });

function checkTree({ title, messages }) {
  const parents = new Map(messages.map(({ id, parent }) => [id, parent]));
  if (parents.size < messages.length) throw new Error(`two messages of “${title}” have the same id`);
  const rooted = new Set([null]);
  for (const { id } of messages) {
    const trail = new Set();
    for (let at = id; !rooted.has(at); at = parents.get(at)) {
      if (!parents.has(at) || trail.has(at)) throw new Error(`message ${id} of “${title}” does not lead to a first message`);
      trail.add(at);
    }
    for (const each of trail) rooted.add(each);
  }
}

export function readArchive(bytes) {
  let file;
  try {
    file = JSON.parse(decodeText(bytes));
  } catch (error) {
    throw error instanceof SyntaxError ? new Error("it is not valid JSON, and may have been cut short") : error;
  }
  if (file?.format !== FORMAT) throw new Error("it is not a slotwise export");
  if (number(file.version, "version") > VERSION) throw new Error("it was written by a newer version of slotwise");
  const conversations = listOf(conversation)(file.conversations, "conversations");
  conversations.forEach(checkTree);
  return conversations.map((chat) => ({ ...chat, messages: chat.messages.map((each) => ({ ...each, chat: chat.id })) }));
}
