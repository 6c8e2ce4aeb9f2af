// The box that a message is written in. It holds the draft of one conversation at a time.

import { fill, h, iconButton, singleClick } from "../dom.js";
import { server } from "../server.js";
import { toast } from "../toast.js";
import { pickFiles } from "../transfer.js";
import { attachmentChip, readAttachment } from "./attachments.js";
import * as drafts from "./drafts.js";

const touchKeyboard = matchMedia("(pointer: coarse)"); // which has no Shift+Enter

export class Composer {
  #chat = null;
  #attachments = [];
  #loading = null; // of the draft's files
  #busy = false;
  #chips = h(".attachments");
  #input = h("textarea", { rows: 1, "aria-label": "Message", oninput: () => this.#keepText() });
  #send = iconButton("send", "Send", singleClick(() => this.submit()));
  #stop = iconButton("stop", "Stop", singleClick(() => this.actions.stop()));

  /** `actions` has send(text, attachments), which says whether it took them, and stop(). */
  constructor(actions) {
    this.actions = actions;
    const attach = iconButton("attach", "Attach files", () => pickFiles({ multiple: true }, (files) => this.attach(files)));
    this.element = h(".composer", {}, this.#chips, h(".row", {}, attach, this.#input, h(".go", {}, this.#send, this.#stop)));
    this.#input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || touchKeyboard.matches) return;
      event.preventDefault();
      this.submit();
    });
    // Another tab may have written its own draft over this one.
    addEventListener("pagehide", () => this.#input.value && this.#keepText());
    this.#input.addEventListener("paste", (event) => {
      // Office programs put a picture of the copied text beside it.
      if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/plain")) return;
      event.preventDefault();
      this.attach([...event.clipboardData.files]);
    });
  }

  async open(chat) {
    if (chat === this.#chat) return this.#resize(); // which it cannot do while the view is hidden
    this.#chat = chat;
    this.#input.value = drafts.text(chat);
    this.#resize();
    this.#show([]);
    const loading = (this.#loading = drafts.files(chat));
    const files = await loading;
    if (loading === this.#loading) this.#show(files);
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
    const chat = this.#chat;
    for (const file of files) {
      try {
        const [attachment] = await Promise.all([readAttachment(file), this.#loading]);
        if (chat === this.#chat) this.#keepFiles([...this.#attachments, attachment]);
        else await drafts.keepFiles(chat, [...(await drafts.files(chat)), attachment]);
      } catch (error) {
        toast(`${file.name} was not attached: ${error.message}.`);
      }
    }
  }

  submit() {
    const text = this.#input.value;
    if (this.#busy || this.#send.disabled || !(text.trim() || this.#attachments.length)) return;
    if (!this.actions.send(text, this.#attachments)) return;
    this.#input.value = "";
    this.#keepText();
    if (this.#attachments.length) this.#keepFiles([]);
  }

  #keepText() {
    drafts.keepText(this.#chat, this.#input.value);
    this.#resize();
  }

  #keepFiles(attachments) {
    drafts.keepFiles(this.#chat, attachments);
    this.#show(attachments);
  }

  #show(attachments) {
    this.#attachments = attachments;
    const without = (gone) => singleClick(() => (this.#keepFiles(attachments.filter((each) => each !== gone)), this.focus()));
    fill(this.#chips, attachments.map((each) => attachmentChip(each, without(each))));
  }

  #resize() {
    this.#input.style.height = "auto";
    this.#input.style.height = `${this.#input.scrollHeight}px`;
  }
}
