// Files that go with a message: {name, text} or {name, image}, where the image is a data URL.

import { h, iconButton } from "../dom.js";
import { icon } from "../icons.js";
import { server } from "../server.js";
import { decodeText } from "../text.js";
import { bytesOf } from "../transfer.js";

const MAX_MEGABYTES = 16;

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

export async function readAttachment(file) {
  if (file.size > MAX_MEGABYTES << 20) throw new Error(`it is larger than ${MAX_MEGABYTES} MB`);
  if (!file.type.startsWith("image/") || file.type === "image/svg+xml") {
    return { name: file.name, text: decodeText(await bytesOf(file)) };
  }
  if (!server.sees) throw new Error("this model cannot see images");
  return { name: file.name, image: await dataUrl(file) };
}

export function attachmentChip({ name, image }, remove) {
  const face = image ? h("img", { src: image, alt: name }) : [icon("file"), h("span", {}, name)];
  return h(".attachment", {}, face, remove && iconButton("close", `Remove ${name}`, remove));
}
