// Conversations in IndexedDB. A message is written only by the tab that made it, and a chat's own record is
// read and changed in one transaction, so tabs cannot overwrite each other.

const NAME = "slotwise";

/** Entry N takes the database from version N to N + 1. Add to the list; never change an entry. */
const MIGRATIONS = [
  (database) => {
    database.createObjectStore("chats", { keyPath: "id" });
    database.createObjectStore("messages", { keyPath: ["chat", "id"] });
    database.createObjectStore("renderings", { keyPath: ["chat", "id"] }); // Markdown, for when the server is gone
  },
];

const result = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let opening;

async function open() {
  const request = indexedDB.open(NAME, MIGRATIONS.length);
  request.onupgradeneeded = (event) => MIGRATIONS.slice(event.oldVersion).forEach((step) => step(request.result));
  try {
    const database = await result(request);
    database.onversionchange = () => {
      database.close();
      opening = null;
    };
    return database;
  } catch (error) {
    throw error.name === "VersionError" ? new Error("they were saved by a newer version of slotwise") : error;
  }
}

/** Runs `work` with the three stores, all or nothing. */
async function transact(mode, work) {
  const names = ["chats", "messages", "renderings"];
  const transaction = (await (opening ??= open())).transaction(names, mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser refused the change"));
  });
  const working = work(Object.fromEntries(names.map((name) => [name, transaction.objectStore(name)])));
  working.catch(() => transaction.error || transaction.abort());
  return (await Promise.all([working, committed]))[0];
}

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

/** Saves one message of `tree`. If another tab has deleted the chat meanwhile, all of it comes back. */
export const save = (chat, tree, message) =>
  change([chat.id], async ({ chats, messages }) => {
    const stored = await result(chats.get(chat.id));
    chats.put({ ...(stored ?? chat), leaf: chat.leaf, updated: Date.now() });
    for (const each of stored ? [message] : tree.messages.values()) messages.put(each);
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

/** Adds the chats and messages that are not here yet, and changes none that are. Resolves to how many chats grew. */
export const merge = (incoming) =>
  change(incoming.map((chat) => chat.id), async (stores) => {
    let grown = 0;
    for (const { messages, ...chat } of incoming) {
      const stored = await read(stores, chat.id);
      const known = new Set(stored?.messages.map((message) => message.id));
      const added = messages.filter((message) => !known.has(message.id));
      if (!stored) stores.chats.put(chat);
      for (const message of added) stores.messages.put(message);
      if (!stored || added.length) grown += 1;
    }
    return grown;
  });

/** A map from the id of each chat that holds `words` to the text around them. */
export const search = (words) =>
  transact("readonly", async ({ messages }) => {
    const found = new Map();
    const cursor = messages.openCursor();
    for (let at = await result(cursor); at; at = await result(cursor)) {
      const { chat, content } = at.value;
      const index = content.toLowerCase().indexOf(words);
      if (index >= 0) found.set(chat, (index > 12 ? "…" : "") + content.slice(Math.max(0, index - 12), index + 80));
      at.continue(index >= 0 ? [chat, []] : undefined);
    }
    return found;
  });

export const rendering = ({ chat, id }) => transact("readonly", ({ renderings }) => result(renderings.get([chat, id])));

export const keepRendering = ({ chat, id, content }, nodes) =>
  transact("readwrite", async ({ messages, renderings }) => {
    if (await result(messages.count([chat, id]))) renderings.put({ chat, id, length: content.length, nodes });
  });
