// Line icons, each one path on a grid of 16.

import { svg } from "../lib/dom.js";

const PATHS = {
  overview: "M2.5 2.5h4.5v6h-4.5zM9.5 2.5h4v3.5h-4zM9.5 8.5h4v5h-4zM2.5 11h4.5v2.5h-4.5z",
  agent: "M3 5.5h10v7.5h-10zM8 5.5v-3M6 8.5v1.2M10 8.5v1.2",
  notes: "M3.5 2.5h9v11h-9zM6 5.5h4M6 8h4M6 10.5h2",
  erase: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.7 9h6.6l.7-9",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  resume: "M5 3l8 5-8 5z",
  interrupt: "M4 4h8v8h-8z",
  cancel: "M4 4l8 8M12 4l-8 8",
  restart: "M3 8a5 5 0 1 0 1.6-3.7M3 2.5v3h3",
  fork: "M4.5 2.5v11M11.5 2.5v2.5c0 3-7 2-7 6",
  event: "M9 2l-5.5 7h4l-.5 5 5.5-7h-4z",
  check: "M3 8.5l3.3 3.3 6.7-7.3",
  plus: "M8 3v10M3 8h10",
  send: "M8 13v-10M3.5 7.5l4.5-4.5 4.5 4.5",
  theme: "M8 2.5a5.5 5.5 0 1 0 5.5 6.3 4.4 4.4 0 0 1-5.5-6.3z",
  leave: "M6.5 2.5h-3.5v11h3.5M7 8h7M11.5 5.5l2.5 2.5-2.5 2.5",
  earlier: "M10 3.5l-4.5 4.5 4.5 4.5",
  later: "M6 3.5l4.5 4.5-4.5 4.5",
};

export const icon = (name) =>
  svg(
    "svg",
    { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
