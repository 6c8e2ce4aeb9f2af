// Why a reply failed, in the words of the page, which names its own controls and not the fields of a request.

import { count } from "../format.js";
import { server } from "../server.js";
import { NUMBERS } from "./settings.js";

const BY_STATUS = {
  0: "The connection to the server was lost.",
  401: "The server needs an API key.",
  413: "This conversation is larger than the server takes. Edit a message to remove its files.",
  429: "The server is too busy just now. Try again in a moment.",
};

function overflow(message) {
  const [, about, tokens, window] = message.match(/\((at least )?(\d+) tokens\).*?\((\d+) tokens\)/) ?? [];
  return tokens && `this conversation takes ${about ?? ""}${count(tokens)} tokens, and the model has room for ${count(window)}`;
}

function explain({ status, message }) {
  if (status in BY_STATUS) return BY_STATUS[status];
  const [, name, fault] = message.match(/^(\w+):? (.*)/s) ?? [];
  if (Object.hasOwn(NUMBERS, name)) return `${NUMBERS[name][0]} ${fault.replace(/^Input /, "")}. Change it in Settings.`;
  const cause = message.slice(message.indexOf(":") + 1).trim();
  if (/^(the schema|response_format)/.test(message)) return `The JSON schema in Settings cannot be used: ${cause}.`;
  if (/^(the (parameters of the )?)?tools?\b/.test(message)) return `The tools in Settings cannot be used: ${message}.`;
  if (message.includes("begins JSON")) return "This reply does not fit the JSON schema in Settings. Regenerate it, or change the schema.";
  if (/\bimages?\b/.test(message)) {
    const trouble = server.sees ? `A picture was refused, because ${message}` : "This model cannot see pictures";
    return `${trouble}. Edit the message to remove the picture.`;
  }
  return `The server ${status < 500 ? "refused this" : "could not reply"}: ${message}`;
}

/** The fields that record `error` in a reply. */
export function failure(error) {
  if (error.type === "exceed_context_size_error") return { finish: "full", error: overflow(error.message) };
  return { finish: "error", error: explain(error) };
}
