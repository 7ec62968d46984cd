// Why an instance has stopped, shown under its transcript.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { badge, fold, longText, name, notice, removedNotice } from "../parts/basics.js";
import { actionButton } from "../parts/feedback.js";
import { resume } from "./actions.js";

function failure(page, { error }, canAct) {
  const skip = () => resume(page, "The change is set aside.", { skip: true });
  return h(
    "article.notice",
    { "data-tone": "failed" },
    h("header", badge("failed"), error.hook && h("strong.mono", name(error.hook))),
    longText("p", error.message),
    error.traceback &&
      fold(".small", "Traceback", () => longText("pre.code.unwrapped", error.traceback)),
    canAct &&
      h(
        "footer",
        actionButton(".primary", "Try again", () => resume(page, "Trying again…")),
        error.kind === "hook" && actionButton("", "Skip this change", skip),
      ),
  );
}

/** Items for `sync`. */
export function notices(page, state, isLive) {
  const { status, outcome, reason, error, pending } = state;
  const waiting = isLive && pending > 0 && ` (${plural(pending, "input")} waiting)`;
  const canAct = isLive && page.can("steer");
  return [
    page.definition?.removed && ["removed", null, () => removedNotice(state.agent)],
    state.dry && [
      "dry",
      null,
      () => notice("info", "dry copy", "No tool runs, and nothing is sent."),
    ],
    error && ["failed", [error, canAct], () => failure(page, state, canAct)],
    status === "paused" && [
      "paused",
      [reason, waiting],
      () => notice("paused", "paused", [name(reason ?? ""), waiting]),
    ],
    status === "idle" &&
      reason && ["rest", [outcome, reason], () => notice("idle", outcome ?? "idle", name(reason))],
  ];
}
