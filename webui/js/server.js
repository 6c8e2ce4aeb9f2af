// What the page knows of the server, and which of its models is chosen. Listeners hear of each change.

import { addressed, request, routeTo, traffic } from "./api.js";
import { recall, remember } from "./prefs.js";

const POLL_MS = { ready: 10_000, loading: 1000, gone: 2000 };
const LAST_CHOSEN = `model:${location.pathname}`;

export const server = {
  state: "connecting", // then "ready", "loading", "gone" or "locked"
  isRouter: false,
  models: [], // each has an `id` and `aliases`, and the fields from `window` to `decidesOnly`
  model: "", // the chosen one's id; the rest describes it
  window: 0, // until the model is loaded, the most that it could be
  loaded: false,
  sees: false,
  chats: true,
  decidesOnly: false,
  sampling: {},
};

const listeners = [];
export const onServerChange = (listener) => listeners.push(listener);

function update(changes) {
  const before = JSON.stringify(server);
  Object.assign(server, changes);
  routeTo(server.isRouter ? server.model : "");
  if (JSON.stringify(server) !== before) for (const listener of listeners) listener();
}

function describe({ id, aliases = [], architecture, meta, context_length: longest }) {
  const { input_modalities: takes, output_modalities: gives } = architecture;
  const chats = gives.includes("text");
  return { id, aliases, window: meta?.n_ctx ?? longest ?? 0, loaded: Boolean(meta), sees: takes.includes("image"), chats, decidesOnly: gives.includes("decisions") && !chats };
}

const asChosen = ({ id, aliases, ...abilities }) => ({ model: id, ...abilities });

const keepInAddress = (id) => history.replaceState(null, "", `?model=${encodeURIComponent(id)}${location.hash}`);

/** The address keeps the choice for this tab, and a new tab starts with the last one made. */
export async function chooseModel(id) {
  const model = server.models.find((each) => each.id === id);
  if (!model) return;
  remember(LAST_CHOSEN, id);
  keepInAddress(id);
  if (id === server.model) return;
  update({ ...asChosen(model), sampling: {} });
  await checkAfresh();
}

/** Of the items of /v1/models: the user's choice, or else one that chats and is loaded, if possible. */
function chosen(items) {
  const named = (name) => items.find(({ id, aliases }) => id === name || aliases?.includes(name));
  const rank = ({ purpose, status, meta }) => 4 * (purpose === "chat") + 2 * !status?.failed + Boolean(meta);
  const choices = [new URLSearchParams(location.search).get("model"), server.model, recall(LAST_CHOSEN, "")];
  return choices.map(named).find(Boolean) ?? items.toSorted((a, b) => rank(b) - rank(a))[0];
}

async function samplingOf(item, signal) {
  if (!item?.meta) return {}; // it is not loaded, and asking would load it
  try {
    return (await request(addressed("props?autoload=false", item.id), null, signal)).default_generation_settings.params;
  } catch (error) {
    if (error.status === 400) return {}; // it has just been unloaded
    throw error;
  }
}

let timer = 0;
let checking = null;

export function checkServer() {
  checking ??= check().finally(() => (checking = null));
  return checking;
}

/** For after a change, which a check that is under way may have missed. */
export async function checkAfresh() {
  await checking;
  await checkServer();
}

async function check() {
  clearTimeout(timer);
  let found;
  try {
    const signal = AbortSignal.timeout(20_000);
    const listed = (await request("v1/models", null, signal)).data; // needs the key, if there is one
    const items = listed.filter(({ status }) => status?.value !== "downloading");
    const sampling = await samplingOf(chosen(items), signal);
    const item = chosen(items); // the user may have chosen meanwhile
    const model = item ? asChosen(describe(item)) : { model: "", chats: false };
    found = { state: "ready", isRouter: listed.every(({ source }) => source), models: items.map(describe), ...model, sampling };
    if (found.isRouter && found.loaded) keepInAddress(found.model); // or a reload would pick whichever is loaded by then
  } catch (error) {
    found = { state: { 401: "locked", 503: "loading" }[error.status] ?? "gone" };
  }
  if (found.state in POLL_MS) timer = setTimeout(checkIfVisible, POLL_MS[found.state]);
  update(found);
}

const checkIfVisible = () => document.hidden || checkServer();
document.addEventListener("visibilitychange", checkIfVisible);
traffic.addEventListener("trouble", checkServer);
