// What the slots and the pool hold.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { key, stack } from "../stack.js";
import { whyMissed } from "./misses.js";

const PARTS = {
  shared: "Held by another sequence too",
  cached: "Taken from the cache",
  new: "Prompt computed for this request",
  generated: "Written by the model",
  pending: "Still to be computed",
};

const FIGURES = {
  Shared: (slot) => slot.n_shared,
  Cached: (slot) => slot.n_prompt_tokens_cache ?? 0,
  New: (slot) => slot.n_prompt_tokens_processed ?? 0,
  Generated: (slot) => slot.n_generated,
  pos_next: (slot) => slot.pos_next,
  Shifts: (slot) => slot.n_shifts,
};

const POS_NEXT = "pos_next is the position that the next token gets. It falls at a shift, and an image takes fewer positions than tokens.";

/** A sequence from left to right. Sharing is of a prefix, so it covers the start of whatever else the tokens are. */
function segments({ n_tokens: held, n_shared: shared, n_cached: cached, n_prompt_held: prompt, n_pending: pending }) {
  let reached = 0;
  const upTo = (end) => {
    const size = Math.max(0, Math.min(end, held) - reached);
    reached += size;
    return size;
  };
  return { shared: upTo(shared), cached: upTo(cached), new: upTo(prompt), generated: upTo(held), pending: pending > 1 ? pending : 0 };
}

function activity({ is_processing: busy, n_generated: generated, n_pending: pending }) {
  if (!busy) return "idle";
  return generated > 0 && pending <= 1 ? "writing" : "reading";
}

export function slotsTable(slots) {
  const longest = Math.max(64, ...slots.map((slot) => slot.n_tokens + slot.n_pending));
  const scale = Math.min(2 ** Math.ceil(Math.log2(longest)), Math.max(longest, slots[0]?.n_ctx ?? 0));
  const row = (slot) =>
    h(
      slot.is_processing ? "tr" : "tr.resting",
      {},
      h("th", { scope: "row" }, h("b", {}, String(slot.id)), h(`span.activity.${activity(slot)}`, {}, activity(slot))),
      h("td.picture", {}, stack(segments(slot), scale), slot.cache_miss && h("p.hint.miss", {}, whyMissed(slot))),
      Object.entries(FIGURES).map(([label, read]) => h(read(slot) ? "td" : "td.zero", { "data-label": label }, count(read(slot)))),
    );
  const heads = ["Slot", `Tokens, 0 to ${count(scale)}`, ...Object.keys(FIGURES)].map((label) => h("th", { scope: "col" }, label));
  return [
    h("header", {}, h("h2", {}, "Slots"), h(".keys", {}, Object.entries(PARTS).map(([name, title]) => key(name, name, title)))),
    h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, slots.map(row))),
    h("p.hint", {}, POS_NEXT),
  ];
}

export function poolSummary({ cells, used, pinned, idle_sequences: idle, queued, scoring, totals }) {
  const fact = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  const keys = [key("active", `${count(pinned)} active`), key("kept", `${count(used - pinned)} kept for reuse`), key("free", `${count(cells - used)} free`)];
  return [
    h("header", {}, h("h2", {}, `Pool of ${count(cells)} cells`), h(".keys", {}, keys)),
    stack({ active: pinned, kept: used - pinned }, cells),
    h(
      "dl",
      {},
      fact("Queued", count(queued)),
      fact("Scoring", count(scoring)),
      fact("Cached sequences", count(idle)),
      fact("Preemptions", count(totals.preemptions)),
      fact("Context shifts", count(totals.shifts)),
      fact("Drafts accepted", totals.drafted_tokens ? percent(totals.accepted_drafts / totals.drafted_tokens) : "–"),
    ),
  ];
}
