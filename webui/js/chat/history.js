// The list of conversations: search, rename, delete, export and import.

import { button, fill, h, iconButton, singleClick } from "../dom.js";
import { counted } from "../format.js";
import { icon } from "../icons.js";
import { toast, undoable } from "../toast.js";
import { bytesOf, download, pickFiles } from "../transfer.js";
import { readArchive, writeArchive } from "./archive.js";
import * as drafts from "./drafts.js";
import * as store from "./store.js";

const DAY = 86_400_000;

function age(time) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - time) / DAY);
  return days <= 0 ? "Today" : days === 1 ? "Yesterday" : days <= 7 ? "This week" : "Earlier";
}

export const exportChats = (name, chats) => download(`slotwise-${name}.json`, writeArchive(chats), "application/json");

async function exportAll() {
  try {
    exportChats(new Date().toISOString().slice(0, 10), await store.loadAll());
  } catch (error) {
    toast(`Nothing was exported: ${error.message}.`);
  }
}

async function importChats([file]) {
  try {
    const grown = await store.merge(readArchive(await bytesOf(file)));
    toast(grown ? `Imported ${counted(grown, "conversation")}.` : `Everything in ${file.name} is already here.`);
  } catch (error) {
    toast(`${file.name} was not imported: ${error.message}. Nothing has changed.`);
  }
}

export class History {
  #current = "";
  #drawn = "";
  #draws = 0;
  #list = h("nav.chats", { "aria-label": "Saved conversations" });
  #search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search conversations", oninput: () => this.draw() });

  /** `actions` has close(), and release(id), which resolves once nothing more will be written to that chat. */
  constructor(actions) {
    this.actions = actions;
    this.element = h(
      "aside.panel.history",
      { "aria-label": "Conversations" },
      h("header", {}, h("a.button.plain", { href: "#/chat" }, icon("plus"), "New chat"), iconButton("close", "Close conversations", actions.close)),
      h(".search", {}, icon("search"), this.#search),
      this.#list,
      h(
        "footer",
        {},
        button("Import", () => pickFiles({ accept: ".json" }, importChats), { kind: "quiet", symbol: "upload" }),
        button("Export all", exportAll, { kind: "quiet", symbol: "download" }),
      ),
    );
    store.onChange(() => this.draw());
  }

  async draw(current = this.#current) {
    this.#current = current;
    const turn = ++this.#draws;
    const words = this.#search.value.trim().toLowerCase();
    const [all, matches] = (await Promise.all([store.list(), words ? store.search(words) : new Map()]).catch(store.failed)) ?? [[]];
    const chats = all.filter(({ id, title }) => matches.has(id) || title.toLowerCase().includes(words));
    const state = JSON.stringify([current, words, chats.map(({ id, title, updated }) => [id, title, age(updated), matches.get(id)])]);
    if (turn !== this.#draws || state === this.#drawn) return;
    this.#drawn = state;
    const rows = chats.map((chat, index) => [
      (index === 0 || age(chat.updated) !== age(chats[index - 1].updated)) && h("h3", {}, age(chat.updated)),
      this.#row(chat, matches.get(chat.id)),
    ]);
    fill(this.#list, rows.length ? rows : h("p.hint", {}, words ? "Nothing matches." : "Conversations stay in this browser."));
  }

  #row(chat, match) {
    const attributes = { href: `#/chat/${chat.id}${match ? `:${match.id}` : ""}`, "aria-current": chat.id === this.#current && "page" };
    const link = h("a", attributes, h("span", { dir: "auto" }, chat.title || "Untitled"), match && h("small", { dir: "auto" }, match.excerpt));
    const rename = iconButton("edit", `Rename ${chat.title}`, () => this.#rename(chat, link));
    return h(".chat-row", {}, link, rename, iconButton("trash", `Delete ${chat.title}`, singleClick(() => this.#remove(chat))));
  }

  #rename(chat, link) {
    const onblur = () => {
      const title = input.value.trim();
      input.remove();
      if (title && title !== chat.title) store.update(chat.id, { title }).catch(store.failed);
    };
    const onkeydown = (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      if (event.key === "Escape") input.value = chat.title;
      event.preventDefault();
      event.stopPropagation();
      link.focus();
    };
    const input = h("input", { "aria-label": "Conversation name", value: chat.title, onblur, onkeydown });
    link.after(input);
    input.focus();
    input.select();
  }

  async #remove({ id, title }) {
    await this.actions.release(id);
    const restoreDraft = await drafts.discard(id);
    const removed = await store.remove(id).catch(store.failed);
    if (removed) undoable(`Deleted “${title}”.`, () => (restoreDraft(), store.merge([removed]).catch(store.failed)));
  }
}
