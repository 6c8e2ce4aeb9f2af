// What the page knows of the server. Listeners hear of each change of `state`.

import { request, routeTo, traffic } from "./api.js";

const POLL_MS = { ready: 10_000, loading: 1000, gone: 2000 };

export const server = {
  state: "connecting", // then "ready", "loading", "gone" or "locked"
  model: "",
  window: 0,
  sees: false,
  chats: true,
  decidesOnly: false,
  sampling: {},
};

const listeners = [];
export const onServerChange = (listener) => listeners.push(listener);

let timer = 0;
let checking = null;

export function checkServer() {
  checking ??= check().finally(() => (checking = null));
  return checking;
}

/** Of a router's models: the one that the page's address names, or else one that chats and is loaded, if possible. */
function choose(models) {
  const named = (name) => models.find(({ id, aliases }) => id === name || aliases.includes(name));
  const rank = ({ purpose, status, meta }) => 4 * (purpose === "chat") + 2 * !status?.failed + Boolean(meta);
  const asked = new URLSearchParams(location.search).get("model");
  return named(asked) ?? named(server.model) ?? models.toSorted((a, b) => rank(b) - rank(a))[0];
}

async function check() {
  clearTimeout(timer);
  const before = JSON.stringify(server);
  try {
    const signal = AbortSignal.timeout(20_000);
    const models = (await request("v1/models", null, signal)).data; // needs the key, if there is one
    const model = choose(models);
    routeTo(model.status ? model.id : "");
    // Asking a router about a model that is not loaded would load it.
    const query = `?model=${encodeURIComponent(model.id)}&autoload=false`;
    const props = model.meta && (await request(model.status ? `props${query}` : "props", null, signal));
    const { input_modalities: takes, output_modalities: gives } = model.architecture;
    Object.assign(server, {
      state: "ready",
      model: model.id,
      window: model.meta?.n_ctx ?? model.context_length ?? 0,
      sees: takes.includes("image"),
      chats: gives.includes("text"),
      decidesOnly: gives.includes("decisions") && !gives.includes("text"),
      sampling: props?.default_generation_settings.params ?? {},
    });
  } catch (error) {
    server.state = { 401: "locked", 503: "loading" }[error.status] ?? "gone";
  }
  if (server.state in POLL_MS) timer = setTimeout(checkIfVisible, POLL_MS[server.state]);
  if (JSON.stringify(server) !== before) for (const listener of listeners) listener();
}

const checkIfVisible = () => document.hidden || checkServer();
document.addEventListener("visibilitychange", checkIfVisible);
traffic.addEventListener("trouble", checkServer);
