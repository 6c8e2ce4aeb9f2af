// Light or dark: the system's choice, unless the user has picked the other.

import { iconButton } from "./dom.js";
import { icon } from "./icons.js";
import { recall, remember } from "./prefs.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const system = () => (prefersDark.matches ? "dark" : "light");
const current = () => recall("theme", "") || system();

export const themeButton = iconButton("moon", "Switch between light and dark", () => {
  const other = current() === "dark" ? "light" : "dark";
  remember("theme", other === system() ? "" : other);
  apply();
});

function apply() {
  document.documentElement.dataset.theme = current();
  themeButton.replaceChildren(icon(current() === "dark" ? "sun" : "moon"));
}

apply();
prefersDark.addEventListener("change", apply);
