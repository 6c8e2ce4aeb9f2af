// The Slots view, of the chosen model.

import { addressed, request } from "../api.js";
import { fill, h } from "../dom.js";
import { polledView } from "../poll.js";
import { server } from "../server.js";
import { poolSummary, slotsTable } from "./occupancy.js";
import { Trends } from "./trends.js";

const trends = new Trends();
const table = h("section.card.slot-table");
const pool = h("section.card.pool");

/** Asking for its slots would load or wake it. */
async function isAway(model) {
  const { data } = await request("v1/models");
  return data.find(({ id }) => id === model)?.status.value !== "loaded";
}

async function refresh() {
  const { model, isRouter } = server;
  if (isRouter && (await isAway(model))) {
    return { heading: "This model is not loaded", text: "Its slots will appear once you send it a request, or load it in Models." };
  }
  try {
    const [slots, summary] = await Promise.all(["slots", "slots/pool"].map((path) => request(isRouter ? addressed(`${path}?autoload=false`, model) : path)));
    trends.add(summary.totals, model);
    fill(table, slotsTable(slots));
    fill(pool, poolSummary(summary));
  } catch (error) {
    if (error.status !== 501) throw error;
    return { heading: "The slots are private", text: error.message, final: true };
  }
}

const content = h(".slots", {}, trends.element, table, pool);
export const { title, element, show } = polledView({ title: "Slots", symbol: "slots", content, pause: 1000, refresh });
