// The box that a message is written in.

import { fill, h, iconButton } from "../dom.js";
import { server } from "../server.js";
import { toast } from "../toast.js";
import { pickFiles } from "../transfer.js";
import { attachmentChip, readAttachment } from "./attachments.js";

const touchKeyboard = matchMedia("(pointer: coarse)"); // which has no Shift+Enter

export class Composer {
  #attachments = [];
  #busy = false;
  #chips = h(".attachments");
  #input = h("textarea", { rows: 1, "aria-label": "Message", oninput: () => this.#resize() });
  #send = iconButton("send", "Send", () => this.#submit());
  #stop = iconButton("stop", "Stop", () => this.actions.stop());

  /** `actions` has send(text, attachments), which says whether it took them, and stop(). */
  constructor(actions) {
    this.actions = actions;
    const attach = iconButton("attach", "Attach files", () => pickFiles({ multiple: true }, (files) => this.attach(files)));
    this.element = h(".composer", {}, this.#chips, h(".row", {}, attach, this.#input, h(".go", {}, this.#send, this.#stop)));
    this.#input.addEventListener("keydown", (event) => {
      if (event.key === "Escape") actions.stop();
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || touchKeyboard.matches) return;
      event.preventDefault();
      this.#submit();
    });
    this.#input.addEventListener("paste", (event) => {
      // Office programs put a picture of the copied text beside it.
      if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/plain")) return;
      event.preventDefault();
      this.attach([...event.clipboardData.files]);
    });
  }

  draw({ busy, call }) {
    if (busy !== this.#busy && this.element.contains(document.activeElement)) this.focus();
    this.#busy = busy;
    this.#send.hidden = busy;
    this.#stop.hidden = !busy;
    this.#send.disabled = server.state !== "ready" || !server.chats;
    this.#input.placeholder = call ? `The result of ${call.name}` : "Send a message";
  }

  focus() {
    if (!touchKeyboard.matches) this.#input.focus();
  }

  async attach(files) {
    for (const file of files) {
      try {
        const attachment = await readAttachment(file);
        this.#attach([...this.#attachments, attachment]);
      } catch (error) {
        toast(`${file.name} was not attached: ${error.message}.`);
      }
    }
  }

  #attach(attachments) {
    this.#attachments = attachments;
    const without = (gone) => () => (this.#attach(attachments.filter((each) => each !== gone)), this.focus());
    fill(this.#chips, attachments.map((each) => attachmentChip(each, without(each))));
  }

  #resize() {
    this.#input.style.height = "auto";
    this.#input.style.height = `${this.#input.scrollHeight}px`;
  }

  #submit() {
    const text = this.#input.value;
    if (this.#busy || this.#send.disabled || !(text.trim() || this.#attachments.length)) return;
    if (!this.actions.send(text, this.#attachments)) return;
    this.#input.value = "";
    this.#attach([]);
    this.#resize();
  }
}
