// Sign in, then show the view that the address names.

import { instanceView } from "./instance/view.js";
import { fill, h } from "./lib/dom.js";
import { agentLink, currentRoute, overviewLink, remember } from "./lib/routes.js";
import { can, session } from "./lib/session.js";
import { empty } from "./parts/basics.js";
import { instancesView } from "./views/instances.js";
import { notesView } from "./views/notes.js";
import { overviewView } from "./views/overview.js";
import { scoresView } from "./views/scores.js";
import { shell } from "./views/shell.js";
import { signIn } from "./views/sign-in.js";

const closeDialogs = () => document.querySelector("dialog")?.close();

/** A view takes the route and a signal that ends its live updates, and returns its element. */
function viewFor(route, signal) {
  if (!route)
    return empty("There is no such page", h("a", { href: overviewLink }, "Go to the overview"));
  if (route.notes) return notesView(route, signal);
  if (route.agent && route.query.view === "scores") return scoresView(route, signal);
  const view = route.key ? instanceView : route.agent ? instancesView : overviewView;
  return view(route, signal);
}

function showConsole(signal) {
  const frame = shell(signal);
  let leaving;

  function navigate(event) {
    if (location.hash.startsWith("#token=")) return;
    leaving?.abort();
    leaving = new AbortController();
    closeDialogs();
    if (!can("inspect") && !currentRoute()?.agent) remember(agentLink(session.scope.agents[0]));
    const route = currentRoute();
    document.title = [route?.key, route?.agent, route?.table, route?.notes && "Notes", "Wakeloop"]
      .filter(Boolean)
      .join(" · ");
    frame.show(route, viewFor(route, AbortSignal.any([signal, leaving.signal])), {
      focus: !!event,
    });
  }

  fill(document.body, frame.elements);
  addEventListener("hashchange", navigate, { signal });
  navigate();
}

async function run() {
  for (let why; ; closeDialogs()) {
    await signIn(why);
    const signedIn = new AbortController();
    showConsole(signedIn.signal);
    why = await new Promise((resolve) =>
      session.addEventListener(
        "ended",
        (/** @type {CustomEvent} */ event) => resolve(event.detail),
        { once: true },
      ),
    );
    signedIn.abort();
  }
}

// A sign-in link pasted into a tab that is open already.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());

run();
