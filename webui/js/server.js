// What the page knows of the server. Listeners hear of each change of `state`.

import { request, traffic } from "./api.js";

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

async function check() {
  clearTimeout(timer);
  const before = JSON.stringify(server);
  try {
    const signal = AbortSignal.timeout(20_000);
    const props = await request("props", null, signal); // needs the key, if there is one
    const [model] = (await request("v1/models", null, signal)).data;
    const { input_modalities: takes, output_modalities: gives } = model.architecture;
    Object.assign(server, {
      state: "ready",
      model: model.id,
      window: model.meta.n_ctx,
      sees: takes.includes("image"),
      chats: gives.includes("text"),
      decidesOnly: gives.includes("decisions") && !gives.includes("text"),
      sampling: props.default_generation_settings.params,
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
