// Who is signed in. The token travels as a header and never as a cookie, so a browser adds it to
// no request that another site makes.

import { forgetKept, kept } from "./kept.js";
import { overviewLink, remember } from "./routes.js";

const STORED = "wakeloop.token";

export const session = Object.assign(new EventTarget(), {
  token: localStorage.getItem(STORED),
  role: null,
  scope: null, // a scoped token's `agents` and `prefix`
  name: null, // and its holder
});

/** The roles that have each right. */
const RIGHTS = {
  inspect: ["read", "review", "full"], // see more than the conversation
  approve: ["review", "full"],
  chat: ["chat", "full"],
  interrupt: ["chat", "full"],
  write: ["full"], // send an event, change `ext`, or fork
  steer: ["full"],
  oversee: ["review", "full"], // see sources, spend and scores
  erase: ["full"],
};
const UNSCOPED_ONLY = ["oversee", "erase"];
const NOT_ON_SUB_AGENTS = ["chat", "write"]; // for a scoped token
const ON_REMOVED_AGENTS = ["inspect", "oversee", "erase"];

/** Whether the daemon would allow it, and if a `definition` is given, on that agent's instances. */
export function can(right, definition = null) {
  const { role, scope } = session;
  if (!RIGHTS[right].includes(role) || (scope && UNSCOPED_ONLY.includes(right))) return false;
  if (definition?.removed) return ON_REMOVED_AGENTS.includes(right);
  return !(definition && NOT_ON_SUB_AGENTS.includes(right)) || isInScope(definition);
}

/** Whether the token names this agent itself, and does not only reach it as a sub-agent. */
export const isInScope = ({ name, formerly }) =>
  !session.scope || [name, ...formerly].some((each) => session.scope.agents.includes(each));

/** The token of a sign-in link, which leaves the address bar at once. */
export function takeLinkToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!location.hash.startsWith("#token=")) return null;
  remember(overviewLink);
  return token;
}

export function beginSession(token, { role, scope = null, name = null }) {
  // Drafts outlast a token that expires, but not for another person.
  const [last, holder] = [kept("holder"), JSON.stringify([name, scope])];
  if (last.get() !== holder) forgetKept();
  last.set(holder);
  Object.assign(session, { token, role, scope, name });
  localStorage.setItem(STORED, token);
}

/** `why` is shown on the sign-in form. Without it, the user has signed out. */
export function endSession(why) {
  session.token = null;
  localStorage.removeItem(STORED);
  if (!why) forgetKept();
  session.dispatchEvent(new CustomEvent("ended", { detail: why }));
}

addEventListener("storage", ({ key, newValue }) => {
  if (key === STORED && newValue === null && session.token) endSession(); // in another tab
});
