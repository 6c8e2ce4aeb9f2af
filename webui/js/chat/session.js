// One open conversation and what can be done to it. It sends "change" when its path changes, and "grow" as a reply streams.

import { server } from "../server.js";
import { toast } from "../toast.js";
import { complete, wireMessage } from "./completion.js";
import * as store from "./store.js";
import { newId, Tree } from "./tree.js";

const SAVE_MS = 3000; // a reload in the middle of a reply loses no more than this

const FAILURES = {
  429: "The server is too busy just now. Try again in a moment.",
  401: "The server needs an API key.",
};

let warned = false;
export function storageFailed(error) {
  if (!warned) toast(`Conversations cannot be kept in this browser: ${error.message}`);
  warned = true;
}

export class Session extends EventTarget {
  chat = { id: newId(), title: "", updated: 0, leaf: null };
  tree = new Tree();
  /** The reply being streamed, if any. */
  live = null;
  #stopper = null;
  #finished = Promise.resolve();

  /** Takes in a stored chat, which another tab may have added to. This tab stays on its own branch. */
  absorb({ messages, ...chat }) {
    for (const message of messages) {
      const known = this.tree.messages.get(message.id);
      if (!known || (!known.finish && known !== this.live)) this.tree.put(message);
    }
    this.chat = { ...chat, leaf: this.live?.id ?? this.tree.leafBelow(this.chat.leaf ?? chat.leaf) };
    this.#send("change");
    return this;
  }

  get path() {
    return this.tree.pathTo(this.chat.leaf);
  }

  /** The tool call that the next message must answer, if any. */
  get openCall() {
    const path = this.path;
    const turn = path.findLastIndex((message) => message.role !== "tool");
    return path[turn]?.finish === "tool_calls" ? path[turn].calls?.[path.length - 1 - turn] : undefined;
  }

  // Each of these takes `settings` as `requestSettings` gives them.

  say(content, attachments, settings) {
    const call = this.openCall;
    this.chat.title ||= (content.trim() || attachments[0].name).replace(/\s+/g, " ").slice(0, 80);
    this.#add(this.chat.leaf, { role: call ? "tool" : "user", content, attachments, answers: call?.id, finish: "stop" });
    if (!this.openCall) this.reply(settings);
  }

  edit({ parent, role, attachments, answers }, content, settings) {
    this.#add(parent, { role, content, attachments, answers, finish: "stop" });
    if (role !== "assistant" && !this.openCall) this.reply(settings);
  }

  reply(settings, parent = this.chat.leaf) {
    this.#finished = this.#stream(parent, {}, settings);
  }

  continue({ parent, content, reasoning, tokens }, settings) {
    // Probabilities are kept only if they cover the whole reply.
    const kept = settings.fields.logprobs ? tokens?.slice() : undefined;
    const fields = kept ? settings.fields : { ...settings.fields, logprobs: undefined, top_logprobs: undefined };
    this.#finished = this.#stream(parent, { content, reasoning, tokens: kept }, { ...settings, fields });
  }

  /** Closing the connection is what frees the slot. */
  stop() {
    this.#stopper?.abort();
    return this.#finished;
  }

  walkTo(message) {
    this.chat.leaf = this.tree.leafBelow(message.id);
    store.update(this.chat.id, { leaf: this.chat.leaf }).catch(storageFailed);
    this.#send("change");
  }

  #send(name) {
    this.dispatchEvent(new Event(name));
  }

  #save(message) {
    return store.save(this.chat, this.tree, message).catch(storageFailed);
  }

  #add(parent, fields) {
    const message = { id: newId(), chat: this.chat.id, parent, created: Date.now(), content: "", ...fields };
    this.tree.put(message);
    this.chat.leaf = message.id;
    if (!message.finish) this.live = message;
    this.#save(message);
    this.#send("change");
    return message;
  }

  async #stream(parent, beginning, { system, fields }) {
    const said = this.tree.pathTo(parent).filter((each) => each.role !== "assistant" || each.content || each.calls);
    const messages = [...(system ? [{ role: "system", content: system }] : []), ...said.map(wireMessage)];
    const reply = this.#add(parent, { role: "assistant", ...beginning });
    const body = { ...fields, messages };
    if (reply.content) Object.assign(body, { messages: [...messages, wireMessage(reply)], continue_final_message: true });
    this.#stopper = new AbortController();
    const saving = setInterval(() => this.#save(reply), SAVE_MS);
    try {
      await complete(body, reply, server.window, this.#stopper.signal, () => this.#send("grow"));
    } catch (error) {
      if (error.name === "AbortError") reply.finish ??= "stopped";
      else if (error.type === "exceed_context_size_error") Object.assign(reply, { finish: "full", error: error.message });
      else Object.assign(reply, { finish: "error", error: FAILURES[error.status] ?? error.message });
    }
    clearInterval(saving);
    const { prompt, generated, window } = reply.stats ?? {};
    if (reply.finish === "length" && prompt + generated >= window && generated !== fields.max_tokens) reply.finish = "full";
    this.live = null;
    const saved = this.#save(reply);
    this.#send("change");
    await saved;
  }
}
