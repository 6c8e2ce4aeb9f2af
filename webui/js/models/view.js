// The Models view: a router's models, or a single server's one.

import { request } from "../api.js";
import { fill, h, setText } from "../dom.js";
import { bytes, count, counted } from "../format.js";
import { polledView } from "../poll.js";
import { checkServer, server } from "../server.js";
import { memoryTotal, ModelCard } from "./card.js";

const summary = h("p.hint");
const list = h(".model-list");
let cards = new Map();
let statuses = "";

/** The items of /v1/models, in a router's shape. */
async function models() {
  const { data } = await request("v1/models");
  if (server.isRouter) return data;
  const { is_sleeping: asleep, memory } = await request("props");
  return [{ ...data[0], status: { value: asleep ? "sleeping" : "loaded" }, memory: { effective: memory } }];
}

function summarise(items) {
  if (!server.isRouter) return "This server has one model. Start it with --models-dir to switch between several.";
  const loaded = items.filter(({ status }) => status.value === "loaded");
  const taken = loaded.reduce((total, { memory }) => total + memoryTotal(memory?.effective), 0);
  return `${count(loaded.length)} of ${counted(items.length, "model")} loaded${taken ? `, in ${bytes(taken)}` : ""}. A request loads the model that it needs.`;
}

async function refresh() {
  const items = await models();
  const names = items.map(({ id }) => id);
  if (String(names) !== String([...cards.keys()])) {
    cards = new Map(names.map((name) => [name, new ModelCard(name, () => refresh().catch(() => {}))])); // the next poll shows any error
    fill(list, [...cards.values()].map((card) => card.element));
  }
  for (const item of items) cards.get(item.id).draw(item);
  setText(summary, summarise(items));
  const before = statuses;
  statuses = String(items.map(({ status }) => status.value));
  if (statuses !== before) checkServer(); // a model's window and defaults are known only while it is loaded
  if (!items.length) return { heading: "No models yet", text: "Put a GGUF file in the folder of --models-dir, and start the server again." };
}

const content = h(".models", {}, summary, list);
export const { title, element, show } = polledView({ title: "Models", symbol: "models", content, pause: 400, refresh });
