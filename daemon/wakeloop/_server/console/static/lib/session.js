// Who is signed in. The token travels as a header and never as a cookie, so a browser adds it to
// no request that another site makes.

import { forgetKept } from "./kept.js";
import { overviewLink, remember } from "./routes.js";

const STORED = "wakeloop.token";

export const session = Object.assign(new EventTarget(), {
  token: localStorage.getItem(STORED),
  role: null,
});

const RIGHTS = {
  review: ["inspect", "approve"],
  full: ["inspect", "approve", "chat", "steer"],
};

/** Whether the token may `inspect` states and logs, `approve`, `chat`, or `steer` in other ways. */
export const can = (right) => RIGHTS[session.role].includes(right);

/** The token of a sign-in link, which leaves the address bar at once. */
export function takeLinkToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!location.hash.startsWith("#token=")) return null;
  remember(overviewLink);
  return token;
}

export function beginSession(token, role) {
  Object.assign(session, { token, role });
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
