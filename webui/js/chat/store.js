// Conversations in IndexedDB. A record is read and changed in one transaction, and a message gives way only to a
// later copy of itself, so tabs cannot overwrite each other.

import { database, result } from "../database.js";
import { toast } from "../toast.js";
import { isLater } from "./tree.js";

const NAME = "slotwise";

const MIGRATIONS = [
  (opened) => {
    opened.createObjectStore("chats", { keyPath: "id" });
    opened.createObjectStore("messages", { keyPath: ["chat", "id"] });
    opened.createObjectStore("renderings", { keyPath: ["chat", "id"] }); // Markdown, for when the server is gone
  },
  (opened) => opened.createObjectStore("drafts"), // the files of an unsent message, by the id of its chat
];

let warned = false;
export function failed(error) {
  if (!warned) toast(`Conversations cannot be kept in this browser: ${error.message}`);
  warned = true;
}

const transact = database(NAME, MIGRATIONS);

const channel = new BroadcastChannel(NAME);
const listeners = [];
channel.onmessage = ({ data: ids }) => listeners.forEach((listener) => listener(ids, true));

/** The listener gets the ids of the chats, and whether another tab changed them. */
export const onChange = (listener) => listeners.push(listener);

async function change(ids, work) {
  const value = await transact("readwrite", work);
  channel.postMessage(ids);
  for (const listener of listeners) listener(ids, false);
  return value;
}

const within = (chat) => IDBKeyRange.bound([chat], [chat, []]);

async function read({ chats, messages }, id) {
  const chat = await result(chats.get(id));
  return chat && { ...chat, messages: await result(messages.getAll(within(id))) };
}

export const list = () =>
  transact("readonly", async ({ chats }) => (await result(chats.getAll())).sort((a, b) => b.updated - a.updated));

/** A chat with its `messages`, or undefined. */
export const load = (id) => transact("readonly", (stores) => read(stores, id));

export const loadAll = async () => (await Promise.all((await list()).map((chat) => load(chat.id)))).filter(Boolean);

/** The ids of the chats that end in a reply that was still streaming. */
export const interrupted = () =>
  transact("readonly", async ({ chats, messages }) => {
    const ends = (await result(chats.getAll())).map(({ id, leaf }) => leaf && result(messages.get([id, leaf])));
    return (await Promise.all(ends)).filter((message) => message?.stream).map((message) => message.chat);
  });

/** Saves a new message of `tree`. If another tab has deleted the chat meanwhile, all of it comes back. */
export const add = (chat, tree, message) =>
  change([chat.id], async ({ chats, messages }) => {
    const stored = await result(chats.get(chat.id));
    chats.put({ ...(stored ?? chat), leaf: chat.leaf, updated: chat.updated });
    for (const each of stored ? [message] : tree.messages.values()) messages.put(each);
  });

/** Saves a reply that has grown or ended, unless it was deleted, or another tab is further on with it. */
export const advance = (reply) =>
  change([reply.chat], async ({ messages }) => {
    const stored = await result(messages.get([reply.chat, reply.id]));
    if (stored && !isLater(stored, reply)) messages.put(reply);
  });

export const update = (id, fields) =>
  change([id], async ({ chats }) => {
    const stored = await result(chats.get(id));
    if (stored) chats.put({ ...stored, ...fields });
  });

/** Resolves to what was removed, in the form that `merge` takes. */
export const remove = (id) =>
  change([id], async (stores) => {
    const removed = await read(stores, id);
    stores.chats.delete(id);
    stores.messages.delete(within(id));
    stores.renderings.delete(within(id));
    return removed;
  });

/** Adds the chats and messages that are not here yet, and the rest of unfinished replies. Resolves to how many chats grew. */
export const merge = (incoming) =>
  change(incoming.map((chat) => chat.id), async (stores) => {
    let grown = 0;
    for (const { messages, ...chat } of incoming) {
      const stored = await read(stores, chat.id);
      const known = new Map(stored?.messages.map((message) => [message.id, message]));
      const added = messages.filter((message) => !known.has(message.id) || isLater(message, known.get(message.id)));
      if (!stored) stores.chats.put(chat);
      for (const message of added) stores.messages.put(message);
      if (!stored || added.length) grown += 1;
    }
    return grown;
  });

/** A map from the id of each chat that holds `words` to its first such message: {id, created, excerpt}. */
export const search = (words) =>
  transact("readonly", async ({ messages }) => {
    const found = new Map();
    const cursor = messages.openCursor();
    for (let at = await result(cursor); at; at = await result(cursor)) {
      const { chat, id, created, content } = at.value;
      const index = content.toLowerCase().indexOf(words);
      if (index >= 0 && created < (found.get(chat)?.created ?? Infinity)) {
        found.set(chat, { id, created, excerpt: (index > 12 ? "…" : "") + content.slice(Math.max(0, index - 12), index + 80) });
      }
      at.continue();
    }
    return found;
  });

export const draftFiles = (id) => transact("readonly", async ({ drafts }) => (await result(drafts.get(id))) ?? []);

export const keepDraftFiles = (id, files) =>
  transact("readwrite", ({ drafts }) => result(files.length ? drafts.put(files, id) : drafts.delete(id)));

export const rendering = ({ chat, id }) => transact("readonly", ({ renderings }) => result(renderings.get([chat, id])));

export const keepRendering = ({ chat, id, content }, nodes) =>
  transact("readwrite", async ({ messages, renderings }) => {
    if (await result(messages.count([chat, id]))) renderings.put({ chat, id, length: content.length, nodes });
  });
