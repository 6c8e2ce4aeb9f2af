// Charts from the differences between the server's running totals.

import { h } from "../dom.js";
import { count, counted, duration, percent, rate } from "../format.js";
import { Chart, POINTS } from "./chart.js";

const LONGEST_GAP_SECONDS = 5;
const ratio = (part, whole) => (whole > 0 ? part / whole : null);

export class Trends {
  #previous = null;
  #model = "";
  #steps = [];
  #speed = new Chart("Tokens per second", "generated", rate);
  #wait = new Chart("Time to first token", "new", (seconds) => duration(1000 * seconds));
  #hits = new Chart("Cache hits", "cached", percent, 1);
  element = h(".trends", {}, this.#speed.element, this.#wait.element, this.#hits.element);

  add(totals, model) {
    if (model !== this.#model) this.#previous = null;
    this.#model = model;
    const asked = totals.prompt_tokens + totals.cached_tokens; // prompt_tokens counts those that were computed
    const now = { ...totals, asked, seconds: performance.now() / 1000 };
    const step = Object.fromEntries(Object.keys(now).map((name) => [name, now[name] - this.#previous?.[name]]));
    // After a pause, or a restart of the server, the last minute is unknown.
    const continuous = step.seconds < LONGEST_GAP_SECONDS && step.generated_tokens >= 0 && step.prompt_tokens >= 0;
    this.#steps = continuous ? [...this.#steps, step].slice(-POINTS) : [];
    this.#previous = now;

    const sum = (name, end, seconds) => this.#steps.slice(Math.max(0, end - seconds), end).reduce((total, each) => total + each[name], 0);
    const series = (part, whole, seconds) => this.#steps.map((_, index) => ratio(sum(part, index + 1, seconds), sum(whole, index + 1, seconds)));
    // A prompt's cached tokens are counted at once and the rest over several seconds, so hits need a longer window.
    const mean = ratio(totals.first_token_seconds, totals.first_tokens);
    const hits = ratio(totals.cached_tokens, asked);
    this.#speed.draw(series("generated_tokens", "seconds", 2), `${count(totals.generated_tokens)} generated in all`);
    this.#wait.draw(series("first_token_seconds", "first_tokens", 1), mean === null ? "No replies yet" : `Mean of ${duration(1000 * mean)} over ${counted(totals.first_tokens, "request")}`);
    this.#hits.draw(series("cached_tokens", "asked", 10), hits === null ? "No prompts yet" : `${percent(hits)} of ${counted(asked, "prompt token")}`);
  }
}
