// What surrounds every view: navigation, the state of the connection, the theme.

import { loadAgents } from "../lib/agents.js";
import { connection } from "../lib/api.js";
import { fill, h, sync } from "../lib/dom.js";
import { short } from "../lib/format.js";
import { every, refresher } from "../lib/live.js";
import { agentLink, notesLink, overviewLink } from "../lib/routes.js";
import { scrollKeeper } from "../lib/scrolling.js";
import { can, endSession, isInScope, session } from "../lib/session.js";
import { badge, name, wrappingName } from "../parts/basics.js";
import { toasts } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";

const LOGO = new URL("../icon.svg", import.meta.url);
const THEME = "wakeloop.theme";
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

/** Going back to the system's own theme follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, (root.dataset.theme = next === system ? "" : next));
}

export const brand = () =>
  h("a.brand", { href: overviewLink }, h("img", { src: LOGO, alt: "" }), "Wakeloop");

const tool = (kind, label, onclick) =>
  h("button.button.quiet", { "aria-label": label, title: label, onclick }, icon(kind));

const holder = () =>
  h(
    "p.holder.small",
    h("strong", name(session.name ?? "")),
    h("span.tag", session.role),
    session.scope.prefix && h("span.muted", "keys ", wrappingName(session.scope.prefix), "…"),
  );

export function shell(signal) {
  const links = h("nav", { "aria-label": "Pages" });
  const status = h(".connection", badge("Live", "running"));
  const outage = h(".outage", { role: "status" });
  const main = h("main", { tabindex: -1 });
  const restoreScroll = scrollKeeper(main, signal);
  let agents = [];
  let route;
  let isDown = false;

  function drawLinks() {
    const link = (href, current, kind, label, total, removed) => [
      href,
      [current, total, removed],
      () =>
        h(
          "a",
          { href, "aria-current": current && "page" },
          icon(kind),
          h("span.label", wrappingName(label), removed && [" ", h("span.tag", "removed")]),
          total != null && h("span.count", short(total)),
        ),
    ];
    const total = (agent) => Object.values(agent.instances).reduce((a, b) => a + b);
    sync(links, [
      can("inspect") &&
        link(overviewLink, !!route && !route.agent && !route.notes, "overview", "Overview"),
      can("inspect") && link(notesLink(), !!route?.notes, "notes", "Notes"),
      ["agents", null, () => h("h2", "Agents")],
      ...agents
        .filter((each) => can("inspect") || isInScope(each))
        .map((each) =>
          link(
            agentLink(each.name),
            each.name === route?.agent,
            "agent",
            each.name,
            total(each),
            each.removed,
          ),
        ),
    ]);
  }

  async function load() {
    agents = await loadAgents();
    drawLinks();
  }
  const refresh = refresher(signal, load, console.error);
  every(signal, 5000, refresh);

  /** @param {CustomEvent} event */
  function showConnection({ type, detail }) {
    if (isDown === (type === "down")) return;
    isDown = !isDown;
    fill(status, isDown ? badge("Offline", "failed") : badge("Live", "running"));
    fill(
      outage,
      isDown && h("p", h("strong", "Reconnecting… "), detail, " What you see may be out of date."),
    );
    refresh();
  }
  for (const type of ["up", "down"]) connection.addEventListener(type, showConnection, { signal });

  const sidebar = h(
    "aside.sidebar",
    brand(),
    links,
    session.scope && holder(),
    h(
      "footer",
      status,
      !session.scope && session.role === "review" && badge("Reviewer", "paused"),
      tool("theme", "Switch between light and dark", switchTheme),
      tool("leave", "Sign out", () => endSession()),
    ),
  );
  const skip = h("button.button.skip", { onclick: () => main.focus() }, "Skip to the content");

  return {
    elements: [skip, h(".shell", sidebar, h(".stage", outage, main)), toasts],
    show(next, view, { focus }) {
      route = next;
      drawLinks();
      fill(main, view);
      restoreScroll(view);
      if (focus) {
        main.focus({ preventScroll: true });
        refresh();
      }
    },
  };
}
