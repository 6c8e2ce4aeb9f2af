// The Chat view: joins the history, the thread, the composer and the settings to the open conversation.

import { emptyState, fill, h, iconButton, setText } from "../dom.js";
import { count } from "../format.js";
import { onServerChange, server } from "../server.js";
import { toast } from "../toast.js";
import { acceptDrops } from "../transfer.js";
import { Composer } from "./composer.js";
import { endReasoning } from "./completion.js";
import { exportChats, History } from "./history.js";
import { Session } from "./session.js";
import { requestSettings } from "./settings.js";
import { SettingsPanel } from "./settings-panel.js";
import * as store from "./store.js";
import { Thread } from "./thread.js";

const STARTERS = [
  ["Write code", "Write a Python function that tests whether a number is prime."],
  ["Explain", "Explain in three sentences why the sky is blue."],
  ["Draft", "Draft a short, friendly email that moves a meeting to Friday."],
];

const narrow = matchMedia("(max-width: 860px)"); // panels then cover the thread
const sessions = new Map(); // by id: the conversation that is shown, and those that stream meanwhile
let session = new Session();
let opening = null; // the load of the conversation that is about to take its place

/** Runs an action that starts a reply. Says whether it could. */
function start(action) {
  if (session.live || opening) return false;
  let settings;
  try {
    settings = requestSettings();
  } catch (error) {
    toast(error.message);
    toggle(settingsPanel, true);
    settingsPanel.focusFault();
    return false;
  }
  action(settings);
  location.hash = `#/chat/${session.chat.id}`;
  thread.follow();
  composer.focus();
  return true;
}

const send = (text, attachments) => start((settings) => session.say(text, attachments, settings));
const composer = new Composer({ send, stop: () => session.stop() });
const thread = new Thread({
  edit: (message, changes) => start((settings) => session.edit(message, changes, settings)),
  regenerate: (message) => start((settings) => session.reply(settings, message.parent)),
  continue: (message) => start((settings) => session.continue(message, settings)),
  endReasoning: (message) => endReasoning(message).catch(() => toast("The server could not be told to end the reasoning.")),
  walkTo(message) {
    session.walkTo(message);
    session.resume();
    thread.focusBranches(message);
  },
});
const settingsPanel = new SettingsPanel(() => close(settingsPanel));
const history = new History({
  close: () => close(history),
  async release(id) {
    await sessions.get(id)?.stop();
    if (id === session.chat.id) location.hash = "#/chat";
  },
});

const toggles = new Map([
  [history, iconButton("panel", "Conversations", () => toggle(history))],
  [settingsPanel, iconButton("settings", "Settings", () => toggle(settingsPanel))],
]);

function toggle(panel, open = panel.element.hidden) {
  panel.element.hidden = !open;
  toggles.get(panel).ariaExpanded = String(open);
  if (open) panel.draw();
  if (open && narrow.matches) panel.element.querySelector("header button").focus();
}

function close(panel) {
  toggle(panel, false);
  toggles.get(panel).focus();
}

const heading = h("h2", { dir: "auto" });
const welcome = h(".welcome");
const announcer = h(".unseen", { role: "status" });
const exporter = iconButton("download", "Export this conversation", () => exportChats(session.chat.id, [session.whole]));
const bar = h("header.chat-bar", {}, toggles.get(history), heading, exporter, toggles.get(settingsPanel));
const column = h(".conversation", {}, bar, welcome, thread.element, composer.element, announcer);
const scrim = h(".scrim", { onclick: () => [...toggles.keys()].forEach((panel) => toggle(panel, false)) });

export const title = "Chat";
export const element = h("section.chat", { "aria-label": title }, history.element, column, settingsPanel.element, scrim);

function drawWelcome() {
  if (!server.chats) return fill(welcome, emptyState("chat", "This model does not chat", "It writes no text, so there is nothing to do here."));
  const facts = [server.model, `${server.loaded ? "" : "up to "}${count(server.window)} tokens of context`, server.sees && "sees images"].filter(Boolean);
  const starter = ([label, text]) =>
    h("button.starter", { onclick: () => send(text, []), disabled: server.state !== "ready" }, h("b", {}, label), text);
  fill(
    welcome,
    h("img", { src: "ui/icon.svg", alt: "" }),
    h("h2", {}, "What shall we work on?"),
    h("p", {}, server.model && facts.join(" · ")),
    h(".starters", {}, STARTERS.map(starter)),
  );
}

function draw() {
  const empty = session.chat.leaf === null;
  welcome.hidden = !empty;
  thread.element.hidden = exporter.hidden = empty;
  setText(heading, session.chat.title || "New chat");
  setText(announcer, empty ? "" : session.live ? "The model is replying." : "The reply has ended.");
  thread.draw(session);
  composer.draw({ busy: Boolean(session.live), call: session.openCall });
}

const grow = () => thread.grow();

function open(next) {
  session.removeEventListener("change", draw);
  session.removeEventListener("grow", grow);
  for (const [id, each] of sessions) if (!each.live) sessions.delete(id);
  sessions.set(next.chat.id, (session = next));
  session.addEventListener("change", draw);
  session.addEventListener("grow", grow);
  draw();
}

async function load(id) {
  const loading = (opening = store.load(id).catch(() => null));
  const stored = await loading;
  if (opening !== loading) return;
  opening = null;
  if (!stored) toast("That conversation is not in this browser.");
  open(stored ? (sessions.get(id) ?? new Session()).absorb(stored) : new Session());
  session.resume();
}

function reveal(message) {
  if (!session.path.includes(message)) session.walkTo(message);
  thread.reveal(message);
  location.replace(`#/chat/${session.chat.id}`);
}

/** `place` is the id of a conversation, or CONVERSATION:MESSAGE, or "" for a new one. */
export async function show(place) {
  const [id, found] = place.split(":");
  if (narrow.matches) toggle(history, false);
  history.draw(id);
  composer.open(id);
  if (server.state !== "locked") composer.focus(); // after the load, the user may be typing elsewhere
  opening = null;
  if (!id) return open(new Session());
  if (id !== session.chat.id) await load(id);
  if (session.tree.messages.has(found)) reveal(session.tree.messages.get(found));
}

/** The server keeps the rest of a reply for only a few minutes, so those that are not on screen are fetched too. */
async function resumeAll() {
  for (const id of await store.interrupted()) {
    const stored = await store.load(id);
    if (stored && !sessions.has(id)) sessions.set(id, new Session().absorb(stored));
    sessions.get(id)?.resume();
  }
}

function onKey(event) {
  if (element.hidden || event.defaultPrevented || event.isComposing || document.querySelector("dialog[open]")) return;
  const editor = event.target.closest(".editor") ?? column.querySelector(".editor");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    return editor ? editor.requestSubmit() : composer.submit();
  }
  if (event.key !== "Escape") return;
  const shown = [...toggles.keys()].filter((panel) => !panel.element.hidden);
  const panel = shown.find((each) => each.element.contains(event.target) || narrow.matches);
  if (session.live) session.stop();
  else if (panel) close(panel);
  else if (editor) editor.reset();
  else if (shown.includes(settingsPanel)) close(settingsPanel);
}

store.onChange(async (ids, elsewhere) => {
  for (const id of ids) {
    const changed = sessions.get(id);
    if (!changed || (changed.live && !elsewhere)) continue;
    const stored = await store.load(id);
    if (stored) changed.absorb(stored);
    if (!elsewhere) continue;
    if (stored) changed.resume();
    else changed.stop();
  }
});
onServerChange(() => {
  drawWelcome();
  draw();
  if (!settingsPanel.element.matches(":focus-within")) settingsPanel.draw();
  if (server.state === "ready") resumeAll().catch(store.failed);
});
document.addEventListener("keydown", onKey);
// A link to the conversation that is already open changes no address.
history.element.addEventListener("click", (event) => narrow.matches && event.target.closest("a") && toggle(history, false));
narrow.addEventListener("change", () => toggle(history, !narrow.matches));
acceptDrops(column, (files) => composer.attach(files));
toggle(history, !narrow.matches);
toggle(settingsPanel, false);
drawWelcome();
open(session);
