// The form in which a message is changed.

import { button, fill, h, singleClick } from "../dom.js";
import { undoable } from "../toast.js";
import { attachmentChip } from "./attachments.js";
import * as drafts from "./drafts.js";

/** Opens it in the place of a message's `footer`. `save` gets {content, attachments}, and says if it could. A reset cancels it. */
export function openEditor(message, footer, save) {
  let attachments;
  const chips = h(".attachments");
  const keep = () => drafts.keepEdit(message, area.value);
  const area = h("textarea", { "aria-label": "Edited message", value: drafts.edit(message) ?? message.content, oninput: keep });

  function attach(kept) {
    attachments = kept;
    area.required = !kept?.length;
    const without = (gone) => singleClick(() => (attach(kept.filter((each) => each !== gone)), area.focus()));
    fill(chips, kept?.map((each) => attachmentChip(each, without(each))));
  }

  function open() {
    footer.parentNode.querySelector(".editor")?.remove();
    footer.before(form);
    area.focus();
  }

  function onreset(event) {
    event.preventDefault();
    form.remove();
    drafts.keepEdit(message, undefined);
    footer.querySelector("[aria-label=Edit]").focus();
    if (area.value !== message.content) undoable("Discarded the edit.", () => (keep(), open()));
  }

  function onsubmit(event) {
    event.preventDefault();
    if (save({ content: area.value, attachments })) drafts.keepEdit(message, undefined);
  }

  const submit = button(message.role === "assistant" ? "Save" : "Save and send", null, { kind: "primary", type: "submit" });
  const form = h("form.editor", { onsubmit, onreset }, chips, area, h(".row", {}, button("Cancel", null, { type: "reset" }), submit));
  attach(message.attachments);
  open();
}
