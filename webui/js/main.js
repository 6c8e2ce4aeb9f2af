// The frame of the page, and which view the address shows: #/chat, #/chat/ID, #/decide, #/slots or #/models.

import * as chat from "./chat/view.js";
import * as decide from "./decide/view.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { picker } from "./models/picker.js";
import * as models from "./models/view.js";
import { checkServer, onServerChange, server } from "./server.js";
import * as slots from "./slots/view.js";
import { banner, keyButton, pill } from "./status.js";
import { themeButton } from "./theme.js";
import { toasts } from "./toast.js";

const VIEWS = new Map(Object.entries({ chat, decide, slots, models }));
const link = (name, view) => h("a", { href: `#/${name}` }, icon(name), h("span", {}, view.title));
const links = new Map([...VIEWS].map(([name, view]) => [name, link(name, view)]));
let shown = null;

function route() {
  const [, asked, argument = ""] = location.hash.split("/");
  const name = VIEWS.has(asked) ? asked : server.decidesOnly ? "decide" : "chat";
  if (shown === `${name}/${argument}`) return;
  shown = `${name}/${argument}`;
  for (const [other, view] of VIEWS) {
    view.element.hidden = other !== name;
    links.get(other).ariaCurrent = other === name ? "page" : null;
  }
  links.get(name).href = argument ? `#/${name}/${argument}` : `#/${name}`; // so that coming back finds it as it was
  document.title = `${VIEWS.get(name).title} · slotwise`;
  VIEWS.get(name).show(argument);
}

document.body.append(
  h(
    "header.top",
    {},
    h("h1.brand", {}, h("img", { src: "ui/icon.svg", alt: "" }), h("span", {}, "slotwise")),
    h("nav.tabs", { "aria-label": "Views" }, [...links.values()]),
    h(".top-end", {}, pill, picker, keyButton, themeButton),
  ),
  banner,
  h("main", {}, [...VIEWS.values()].map((view) => view.element)),
  toasts,
);
addEventListener("hashchange", route);
onServerChange(route);
route();
checkServer();
