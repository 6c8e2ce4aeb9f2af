// Short messages that go away by themselves.

import { button, h, iconButton } from "./dom.js";

export const toasts = h(".toasts", { role: "status" });

/** `action` is [label, function]. It takes the focus, so that the keyboard can reach it in time. */
export function toast(text, action) {
  const act = action && button(action[0], () => (element.remove(), action[1]()));
  const element = h(".toast", {}, h("span", {}, text), act, iconButton("close", "Dismiss", () => element.remove()));
  toasts.append(element);
  act?.focus();
  setTimeout(() => element.remove(), action ? 20_000 : 4000 + 50 * text.length);
}

/** Says what has been done, and offers to take it back. */
export const undoable = (text, undo) => toast(text, ["Undo", undo]);
