// The server's state on screen: a pill in the top bar, and a banner when something is wrong.

import { apiKey, setApiKey } from "./api.js";
import { button, fill, h, iconButton, problem } from "./dom.js";
import { icon } from "./icons.js";
import { checkServer, onServerChange, server } from "./server.js";

const LABELS = { connecting: "Connecting", loading: "Loading", gone: "Offline", locked: "Key needed" };

export const pill = h(".pill");
export const keyButton = iconButton("key", "Forget the API key", forgetKey);
export const banner = h(".banner", { role: "status" });

function keyForm() {
  const input = h("input", { type: "password", "aria-label": "API key", placeholder: "API key", autocomplete: "off" });
  const note = h("span");
  const onsubmit = async (event) => {
    event.preventDefault();
    const key = input.value.trim();
    if (!/^[ -~]+$/.test(key)) return fill(note, problem("A key is made of ASCII characters."));
    setApiKey(key);
    await checkServer();
    if (server.state !== "locked") return;
    setApiKey("");
    fill(note, problem("The server did not accept that key."));
  };
  return h("form", { onsubmit }, input, button("Unlock", null, { kind: "primary", type: "submit" }), note);
}

function forgetKey() {
  setApiKey("");
  checkServer().then(draw);
}

const BANNERS = {
  loading: () => [h(".spinner"), "The model is loading. This page will carry on by itself."],
  gone: () => [icon("alert"), "The server cannot be reached. Your conversations are still here while it reconnects."],
  locked: () => [icon("key"), "This server needs an API key.", keyForm()],
};

function draw() {
  const label = LABELS[server.state] ?? server.model;
  pill.dataset.state = banner.dataset.state = server.state;
  pill.title = label;
  keyButton.hidden = !(server.state === "ready" && apiKey());
  fill(pill, h("i"), h("span", {}, label));
  fill(banner, BANNERS[server.state]?.());
  banner.querySelector("input")?.focus();
}

draw();
onServerChange(draw);
