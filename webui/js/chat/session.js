// One open conversation and what can be done to it. It sends "change" when its path changes, and "grow" as a reply streams.

import { apiKey } from "../api.js";
import { server } from "../server.js";
import { cancel, complete, isKept, wireMessages } from "./completion.js";
import { failure } from "./failures.js";
import * as store from "./store.js";
import { isLater, newId, Tree } from "./tree.js";

const SAVE_MS = 3000; // the most that is lost of a reply if the server loses the rest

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
      if (known === this.live && message.finish === "stopped") this.stop();
      if (!known || (known !== this.live && isLater(message, known))) this.tree.put(message);
    }
    const leaf = this.chat.leaf ?? chat.leaf;
    this.chat = { ...chat, leaf: this.live ? leaf : this.tree.leafBelow(leaf) };
    this.#send("change");
    return this;
  }

  /** In the form that `absorb` takes. */
  get whole() {
    return { ...this.chat, messages: [...this.tree.messages.values()] };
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

  edit({ parent, role, answers }, { content, attachments }, settings) {
    this.#add(parent, { role, content, attachments, answers, finish: "stop" });
    if (role !== "assistant" && !this.openCall) this.reply(settings);
  }

  reply(settings, parent = this.chat.leaf) {
    this.#ask(parent, {}, settings);
  }

  continue({ parent, content, reasoning, tokens }, settings) {
    // Probabilities are kept only if they cover the whole reply.
    const kept = settings.fields.logprobs ? tokens?.slice() : undefined;
    const fields = { ...settings.fields, continue_final_message: true };
    if (!kept) fields.logprobs = fields.top_logprobs = undefined;
    if (!/^\s*[{["]/.test(content)) fields.response_format = undefined; // or it would add JSON to the end of prose
    this.#ask(parent, { content, reasoning, tokens: kept }, { ...settings, fields });
  }

  /** Picks up the last reply, if it was left streaming and the server still has the rest. */
  async resume() {
    const last = () => !this.live && this.tree.messages.get(this.chat.leaf);
    const left = last();
    if (!left?.stream || server.state !== "ready" || !(await isKept(left).catch(() => false)) || left !== last()) return;
    this.live = { ...left, error: undefined }; // a copy, so that it is drawn afresh
    this.tree.put(this.live);
    this.#finished = this.#stream(null, this.live);
    this.#send("change");
  }

  stop() {
    this.#stopper?.abort();
    return this.#finished;
  }

  walkTo(message) {
    this.chat.leaf = this.tree.leafBelow(message.id);
    store.update(this.chat.id, { leaf: this.chat.leaf }).catch(store.failed);
    this.#send("change");
  }

  #send(name) {
    this.dispatchEvent(new Event(name));
  }

  #add(parent, fields) {
    const message = { id: newId(), chat: this.chat.id, parent, created: Date.now(), content: "", ...fields };
    this.tree.put(message);
    Object.assign(this.chat, { leaf: message.id, updated: message.created });
    if (!message.finish) this.live = message;
    store.add(this.chat, this.tree, message).catch(store.failed);
    this.#send("change");
    return message;
  }

  #ask(parent, beginning, { system, fields }) {
    const reply = this.#add(parent, { role: "assistant", model: server.model, stream: { offset: 0, limit: fields.max_tokens }, ...beginning });
    const said = wireMessages(this.tree.pathTo(reply.content ? reply.id : parent));
    this.#finished = this.#stream({ ...fields, messages: system ? [{ role: "system", content: system }, ...said] : said }, reply);
  }

  async #stream(body, reply) {
    const save = () => store.advance(reply).catch(store.failed);
    const key = apiKey();
    const saving = setInterval(save, SAVE_MS);
    const { signal } = (this.#stopper = new AbortController());
    let timed = reply.stats; // the time to the first token is saved at once, since a replay cannot tell it
    const grew = () => {
      timed ??= reply.stats && save();
      this.#send("grow");
    };
    try {
      await complete(body, reply, signal, grew);
    } catch (error) {
      if (signal.aborted) reply.finish ??= "stopped";
      else if (error.status === 0) reply.error = failure(error).error; // and it stays unfinished, to be resumed
      else Object.assign(reply, failure(error));
    }
    clearInterval(saving);
    const { prompt, generated, window } = reply.stats ?? {};
    if (reply.finish === "length" && window && prompt + generated >= window && generated !== reply.stream.limit) reply.finish = "full";
    if (reply.finish) delete reply.stream;
    this.live = null;
    const saved = save();
    if (signal.aborted) cancel(reply, key).catch(() => {}); // a server that cannot be reached has nothing to stop
    this.#send("change");
    await saved;
  }
}
