// The messages of the current branch, which follow the end of a reply unless the reader has scrolled away.

import { button, fill, h, iconButton } from "../dom.js";
import { counted } from "../format.js";
import { MessageView } from "./message.js";

const PAGE = 40; // messages built at a time, which is what keeps a long conversation quick
const PAINT_MS = 80; // painting takes processor time from a model on the same machine

export class Thread {
  #session = null;
  #views = new Map();
  #first = 0;
  #following = true;
  #found = null; // the element of a message that was searched for, which is held in view until the reader takes over
  #painting = 0;
  #list = h(".messages");
  #earlier = h(".earlier");
  #scroller = h(".scroller", { tabindex: 0, role: "region", "aria-label": "Messages" }, this.#earlier, this.#list);
  #jump = iconButton("down", "Jump to the end", () => this.follow(), { hidden: true });
  element = h(".thread", {}, this.#scroller, this.#jump);

  constructor(actions) {
    this.actions = actions;
    let lastTop = 0;
    this.#scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
      if (scrollHeight - scrollTop - clientHeight < 24) this.#following = true;
      else if (scrollTop < lastTop) this.#following = false;
      lastTop = scrollTop;
      this.#jump.hidden = this.#following;
    });
    for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => this.#hold(null), { passive: true });
    const observer = new ResizeObserver(() => (this.#found?.isConnected ? this.#hold(this.#found) : this.#following && this.follow()));
    observer.observe(this.#list);
    observer.observe(this.#scroller);
  }

  follow() {
    this.#following = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  draw(session) {
    const path = session.path;
    if (session !== this.#session || this.#first >= path.length) {
      this.#first = Math.max(0, path.length - PAGE);
      this.#following = true;
    }
    this.#session = session;
    const views = path.slice(this.#first).map((message) => {
      const view = this.#views.get(message) ?? new MessageView(message, this.actions);
      view.draw({ siblings: session.tree.childrenOf(message.parent), live: message === session.live, last: message === path.at(-1) });
      return view;
    });
    this.#views = new Map(views.map((view) => [view.message, view]));
    // Elements that stay are not moved, so they keep their focus and selection.
    const wanted = new Set(views.map((view) => view.element));
    for (const element of [...this.#list.children]) if (!wanted.has(element)) element.remove();
    views.forEach(({ element }, index) => element.isConnected || this.#list.insertBefore(element, this.#list.children[index] ?? null));
    this.#list.classList.toggle("busy", Boolean(session.live));
    fill(this.#earlier, this.#first > 0 && button(`Show earlier (${counted(this.#first, "message")})`, () => this.#showEarlier()));
  }

  grow() {
    this.#painting ||= setTimeout(() => requestAnimationFrame(() => {
      this.#painting = 0;
      this.#views.get(this.#session.live)?.grow();
    }), PAINT_MS);
  }

  /** Scrolls to a message of the current branch, and marks it. */
  reveal(message) {
    this.#first = Math.min(this.#first, this.#session.path.indexOf(message));
    this.draw(this.#session);
    this.#following = false;
    this.#hold(this.#views.get(message).element);
  }

  #hold(element) {
    this.#found?.classList.remove("found");
    this.#found = element;
    element?.classList.add("found");
    element?.scrollIntoView();
  }

  focusBranches(message) {
    this.#views.get(message)?.element.querySelector(".branches button:enabled")?.focus({ preventScroll: true });
  }

  #showEarlier() {
    const anchor = this.#list.firstElementChild;
    const before = anchor.getBoundingClientRect().top;
    this.#following = false;
    this.#first = Math.max(0, this.#first - PAGE);
    this.draw(this.#session);
    this.#scroller.scrollTop += anchor.getBoundingClientRect().top - before;
    this.#scroller.focus();
  }
}
