// Finding a token that the daemon accepts: a link's, the stored one, or one typed into the form.

import { ApiError, refusalOf, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { backOff } from "../lib/live.js";
import { beginSession, session, takeLinkToken } from "../lib/session.js";
import { loading, problem } from "../parts/basics.js";
import { field } from "../parts/dialog.js";
import { brand } from "./shell.js";

const REFUSED = "The daemon does not accept that token.";

const page = (...content) => fill(document.body, h("main.sign-in", h(".card", brand(), content)));

// A token is stored only once it is accepted, so a link with a wrong one signs nobody out.
async function tryToken(token) {
  if (!/^[ -~]+$/.test(token)) throw new ApiError(REFUSED, 401); // no header could carry it
  const holder = await request("token", { token }).catch((error) => {
    throw error.status === 401 ? new ApiError(refusalOf(error.message, REFUSED), 401) : error;
  });
  beginSession(token, holder);
}

async function tryPatiently(token) {
  for (let failures = 0; ; await backOff(failures++)) {
    try {
      return await tryToken(token);
    } catch (error) {
      if (!error.isOutage) throw error;
      if (!failures) page(h("p.muted", `${error.message} Trying again…`), loading());
    }
  }
}

function askForToken(why) {
  return new Promise((resolve) => {
    const refusal = h("", why && problem(new Error(why)));
    function onsubmit(event) {
      event.preventDefault();
      const typed = form.elements.token.value.trim();
      const fromLink = new URLSearchParams(typed.split("#")[1]).get("token");
      tryToken(fromLink ?? typed).then(resolve, (error) => fill(refusal, problem(error)));
    }
    const form = h(
      "form",
      { onsubmit },
      field("Token", "token", {
        type: "password",
        required: true,
        autocomplete: "current-password",
      }),
      refusal,
      h("button.button.primary", "Sign in"),
    );
    page(
      h("h1", "Sign in"),
      h(
        "p.muted",
        ["Open the link that ", h("code", "wakeloop serve"), " prints on a terminal, or paste "],
        [h("code", "WAKELOOP_TOKEN"), ". If that is unset, the token is in the file "],
        [h("code", "token"), " in the daemon's data directory."],
      ),
      form,
    );
    form.elements.token.focus();
  });
}

/** Resolves once there is a session. `why` says why the last one ended. */
export async function signIn(why) {
  document.title = "Wakeloop";
  for (const token of [takeLinkToken(), session.token].filter(Boolean)) {
    try {
      return await tryPatiently(token);
    } catch (error) {
      why = error.message;
    }
  }
  await askForToken(why);
}
