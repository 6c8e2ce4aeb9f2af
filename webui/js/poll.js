// Keeps a view up to date, and asks the server nothing while the view cannot be seen.

import { sleep } from "./api.js";
import { emptyState, fill, h } from "./dom.js";
import { onServerChange, server } from "./server.js";

/**
 * A view of `content`, which `refresh` draws every `pause` ms. If there is nothing to draw, `refresh` throws, or gives
 * {heading, text} to show instead, with `final` if asking again is no use.
 */
export function polledView({ title, symbol, content, pause, refresh }) {
  const absent = h("div");
  const element = h("section.page", { "aria-label": title }, absent, content);
  let polling = false;
  content.hidden = true;

  function explain(excuse) {
    content.hidden = Boolean(excuse);
    fill(absent, excuse && emptyState(symbol, excuse.heading, excuse.text));
  }

  async function show() {
    if (polling) return;
    polling = true;
    while (!element.hidden && !document.hidden && server.state === "ready") {
      const excuse = await refresh().catch((error) => ({ heading: "Nothing to show", text: error.message }));
      explain(excuse);
      if (excuse?.final) break;
      await sleep(pause);
    }
    if (server.state !== "ready") explain({ heading: "Waiting for the server", text: `The ${title.toLowerCase()} will appear when it is ready.` });
    polling = false;
  }

  onServerChange(show);
  document.addEventListener("visibilitychange", show);
  return { title, element, show };
}
