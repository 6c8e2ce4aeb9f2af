// A conversation is a tree of messages. Editing, regenerating and continuing each add a sibling, so nothing is lost.
//
// chat:    {id, title, updated, leaf}
// message: {id, chat, parent, created, role, content, and if they apply:
//           attachments, reasoning, calls, answers (the id of a call), tokens, model, stats, finish, error,
//           and until it has ended, stream: {id (the completion's), offset (the bytes taken in), limit (of tokens)}}

/** crypto.randomUUID is missing on plain HTTP. */
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((n) => n.toString(36)).join("");

const size = ({ content, reasoning = "", calls = [] }) =>
  calls.reduce((sum, call) => sum + call.name.length + call.arguments.length, content.length + reasoning.length);

/** Whether `message` is a later copy of `other`: a reply that was cut off, or copied while it was being written. */
export function isLater(message, other) {
  if (other.role !== "assistant" || ![undefined, "stopped", "error"].includes(other.finish)) return false;
  if (!message.content.startsWith(other.content)) return false;
  return size(message) === size(other) ? Boolean(message.finish) && !other.finish : size(message) > size(other);
}

export class Tree {
  #children = new Map();
  messages = new Map();

  /** Adds a message, or replaces the one that has its id. */
  put(message) {
    this.messages.set(message.id, message);
    const others = this.childrenOf(message.parent).filter((other) => other.id !== message.id);
    this.#children.set(message.parent, [...others, message].sort((a, b) => a.created - b.created));
  }

  childrenOf(id) {
    return this.#children.get(id) ?? [];
  }

  /** From the root down to a message. */
  pathTo(id) {
    const path = [];
    for (let message = this.messages.get(id); message; message = this.messages.get(message.parent)) path.push(message);
    return path.reverse();
  }

  /** The end of the newest branch below a message, or below the root for an id that is not here. */
  leafBelow(id) {
    let leaf = this.messages.has(id) ? id : null;
    while (this.childrenOf(leaf).length) leaf = this.childrenOf(leaf).at(-1).id;
    return leaf;
  }
}
