// The Slots view. It asks the server once a second, and only while it can be seen.

import { request, sleep } from "../api.js";
import { emptyState, fill, h } from "../dom.js";
import { onServerChange, server } from "../server.js";
import { poolSummary, slotsTable } from "./occupancy.js";
import { Trends } from "./trends.js";

const POLL_MS = 1000;

const trends = new Trends();
const table = h("section.card.slot-table");
const pool = h("section.card.pool");
const live = h(".slots", { hidden: true }, trends.element, table, pool);
const absent = h("div");
let polling = false;

export const title = "Slots";
export const element = h("section.page", { "aria-label": title }, absent, live);

function explain(heading, text) {
  live.hidden = true;
  fill(absent, emptyState("slots", heading, text));
}

/** Says whether it is worth asking again. */
async function refresh() {
  try {
    const [slots, summary] = await Promise.all([request("slots"), request("slots/pool")]);
    trends.add(summary.totals);
    fill(table, slotsTable(slots));
    fill(pool, poolSummary(summary));
    fill(absent);
    live.hidden = false;
    return true;
  } catch (error) {
    explain(error.status === 501 ? "The slots are private" : "Nothing to show", error.message);
    return error.status !== 501;
  }
}

export async function show() {
  if (polling) return;
  polling = true;
  while (!element.hidden && !document.hidden && server.state === "ready" && (await refresh())) await sleep(POLL_MS);
  if (server.state !== "ready") explain("Waiting for the server", "The slots will appear when it is ready.");
  polling = false;
}

onServerChange(show);
document.addEventListener("visibilitychange", show);
