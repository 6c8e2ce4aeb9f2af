// In and out of the page: files and the clipboard.

import { h, iconButton } from "./dom.js";
import { icon } from "./icons.js";

export const bytesOf = async (file) => new Uint8Array(await file.arrayBuffer());

export function pickFiles(attributes, use) {
  h("input", { type: "file", ...attributes, onchange: (event) => use([...event.target.files]) }).click();
}

export function acceptDrops(element, use) {
  element.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    element.classList.add("dropping");
  });
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", (event) => {
    element.classList.remove("dropping");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    use([...event.dataTransfer.files]);
  });
}

export function download(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Browsers keep that API from plain HTTP, which is how a server on the local network is reached.
    const focused = document.activeElement;
    const area = h("textarea.unseen", { value: text });
    (document.querySelector("dialog[open]") ?? document.body).append(area);
    area.select();
    document.execCommand("copy");
    area.remove();
    focused?.focus();
  }
}

export function copyButton(label, read) {
  const element = iconButton("copy", label, async () => {
    await copy(read());
    element.replaceChildren(icon("check"));
    setTimeout(() => element.replaceChildren(icon("copy")), 1500);
  });
  return element;
}
