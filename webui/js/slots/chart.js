// A small chart of the last minute, under its headline figure.

import { h, setText } from "../dom.js";
import { svg } from "../icons.js";

export const POINTS = 60;
const HEIGHT = 40;

export class Chart {
  #figure = h("p.figure");
  #caption = h("p.hint");
  #area = svg("path", { class: "area" });
  #line = svg("path", { class: "line" });

  /** `top` is the value at the top edge, if that is fixed. */
  constructor(label, colour, format, top) {
    Object.assign(this, { format, top });
    const plot = svg("svg", { viewBox: `0 -2 ${POINTS - 1} ${HEIGHT + 2}`, preserveAspectRatio: "none", "aria-hidden": "true" }, this.#area, this.#line);
    this.element = h("article.card.chart", { "aria-label": label, "--colour": `var(--${colour})` }, h("h3", {}, label), this.#figure, this.#caption, plot);
  }

  /** `values` has one for each second, or null where nothing was measured. */
  draw(values, caption) {
    const spacing = (POINTS - 1) / Math.max(values.length - 1, 1); // a short history fills the width too
    const points = values.map((value, index) => [index * spacing, value]).filter(([, value]) => value !== null);
    const top = this.top ?? (Math.max(0, ...points.map(([, value]) => value)) || 1);
    const last = points.at(-1)?.[1];
    const steps = [...points, [POINTS - 1, last]].map(([x, value]) => `${x} ${(HEIGHT * (1 - value / top)).toFixed(2)}`).join("L");
    this.#line.setAttribute("d", points.length ? `M${steps}` : "");
    this.#area.setAttribute("d", points.length ? `M${steps}V${HEIGHT}H${points[0][0]}z` : "");
    setText(this.#figure, points.length ? this.format(last) : "–");
    setText(this.#caption, caption);
  }
}
