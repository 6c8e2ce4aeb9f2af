// The choice of a router's model, in the top bar.

import { fill, h, options } from "../dom.js";
import { chooseModel, onServerChange, server } from "../server.js";

export const picker = h("select.picker", { "aria-label": "Model", hidden: true, onchange: () => chooseModel(picker.value) });

onServerChange(() => {
  const names = server.models.map(({ id }) => id);
  // New options would close the list while someone is choosing from it.
  if (String(names) !== String([...picker.options].map(({ value }) => value))) fill(picker, options(names.map((name) => [name, name])));
  picker.value = picker.title = server.model;
  picker.hidden = !(server.state === "ready" && server.isRouter && server.model);
});
