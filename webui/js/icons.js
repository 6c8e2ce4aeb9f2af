// Line icons on a grid of 24.

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  alert: `${circle(12, 12, 9)}M12 7.5v5.5M12 16.5v.01`,
  attach: "M19 11.5l-7 7a4.6 4.6 0 0 1-6.5-6.5l7.5-7.5a3 3 0 0 1 4.3 4.3l-7.3 7.3a1.4 1.4 0 0 1-2-2L14.5 7.5",
  chat: "M7 4.5h10a3 3 0 0 1 3 3v6a3 3 0 0 1-3 3h-6l-4 3.5v-3.5a3 3 0 0 1-3-3v-6a3 3 0 0 1 3-3z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  code: "M8.5 7.5L4 12l4.5 4.5M15.5 7.5L20 12l-4.5 4.5",
  continue: "M5 6.5l5.5 5.5L5 17.5M13 6.5l5.5 5.5-5.5 5.5",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2zM5.5 15A1.5 1.5 0 0 1 4 13.5V6a2 2 0 0 1 2-2h7.5A1.5 1.5 0 0 1 15 5.5",
  decide: "M12 20v-7L6 6M12 13l6-7M5.5 10V5.5H10M18.5 10V5.5H14",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7.5 10.5L12 15l4.5-4.5M5 19.5h14",
  edit: "M4.5 19.5l1-4.5L16 4.5l3.5 3.5L9 18.5zM13.5 7l3.5 3.5",
  file: "M6 3.5h8l4 4v13H6zM13.5 3.5V8H18M9 12.5h6M9 16h4",
  key: `${circle(8, 15, 4)}M11 12l8-8M16 7l3 3`,
  left: "M14.5 6l-6 6 6 6",
  models: "M12 3.5l8 4.25v8.5l-8 4.25-8-4.25v-8.5zM4 7.75L12 12l8-4.25M12 12v8.5",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  panel: "M6 5h12a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2zM9.5 5v14",
  play: "M8 5.5v13l10.5-6.5z",
  plus: "M12 5v14M5 12h14",
  probability: "M6 19v-6M12 19V5M18 19v-10",
  retry: "M19.5 13A7.5 7.5 0 1 1 17 6.5L19.5 9M19.5 4.5V9H15",
  right: "M9.5 6l6 6-6 6",
  search: `${circle(11, 11, 6.5)}M16 16l4 4`,
  send: "M12 19V5M6 11l6-6 6 6",
  settings: `M4 8h8M17 8h3M4 16h3M12 16h8${circle(14.5, 8, 2.5)}${circle(9.5, 16, 2.5)}`,
  slots: "M4 6.5h7M15 6.5h2M4 12h7M15 12h5M4 17.5h7M15 17.5h.01",
  stop: "M7.5 7.5h9v9h-9z",
  sun: `${circle(12, 12, 4)}M12 2.5v2M12 19.5v2M2.5 12h2M19.5 12h2M5.3 5.3l1.4 1.4M17.3 17.3l1.4 1.4M5.3 18.7l1.4-1.4M17.3 6.7l1.4-1.4`,
  trash: "M4.5 7h15M9.5 7V4.5h5V7M6.5 7l1 12.5h9l1-12.5",
  upload: "M12 15V4M7.5 8.5L12 4l4.5 4.5M5 19.5h14",
};

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
