// Requests to the server. Every address is relative, so the page works under any prefix.

import { recall, remember } from "./prefs.js";

const KEY = `key:${location.pathname}`; // servers behind one proxy must not get each other's keys

export const apiKey = () => recall(KEY, "");
export const setApiKey = (key) => remember(KEY, key);

/** Sends "trouble" when a request suggests that the server has gone, is loading or wants a key. */
export const traffic = new EventTarget();

let routedModel = "";

/** A router needs the model's name with every request. */
export const routeTo = (model) => (routedModel = model);

/** `path` for a named model, where the request has no body to name it in. */
export const addressed = (path, model) => `${path}${path.includes("?") ? "&" : "?"}model=${encodeURIComponent(model)}`;

export class ApiError extends Error {
  /** `status` is 0 when there was no answer. */
  constructor(status, { message, type = "", param = "" } = {}) {
    super(message ?? `The server answered with status ${status}.`);
    Object.assign(this, { status, type, param });
    if ([0, 401, 502, 503, 504].includes(status)) traffic.dispatchEvent(new Event("trouble"));
  }
}

function lost(error) {
  if (error instanceof ApiError || error.name === "AbortError") return error;
  return new ApiError(0, { message: "The connection to the server was lost." });
}

async function send(path, body, signal, { method = body ? "POST" : "GET", headers = {}, key = apiKey() } = {}) {
  if (key) headers.Authorization = `Bearer ${key}`;
  const posted = body && { body: body instanceof Uint8Array ? body : JSON.stringify(body) };
  if (body) headers["Content-Type"] = "application/json";
  if (routedModel && !/[?&]model=/.test(path)) path = addressed(path, routedModel);
  const response = await fetch(path, { method, headers, signal, cache: "no-store", ...posted });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new ApiError(response.status, reply?.error ?? {});
}

/** GET, or POST if there is a body: an object, or a file's bytes. `options` may give another `method` or `key`, and `headers`. */
export async function request(path, body, signal, options) {
  try {
    const response = await send(path, body, signal, options);
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    throw lost(error);
  }
}

/** The events of a stream, up to its [DONE]. Each gets an `offset`: the bytes of the stream up to its end. */
export async function* events(path, body, signal, options) {
  try {
    const response = await send(path, body, signal, options);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    const encoder = new TextEncoder();
    let unfinished = "";
    let offset = 0;
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      const lines = (unfinished + read.value).split("\n");
      unfinished = lines.pop();
      for (const line of lines) {
        offset += encoder.encode(line).length + 1;
        if (line.startsWith("data: [DONE]")) return;
        if (!line.startsWith("data: ")) continue;
        const event = JSON.parse(line.slice(6));
        if (event.error) throw new ApiError(event.error.code, event.error);
        yield { ...event, offset };
      }
    }
    throw new Error("the stream ended early");
  } catch (error) {
    throw lost(error);
  }
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
