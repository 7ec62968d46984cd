// What an instance is waiting for, shown under its transcript.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { session } from "../lib/session.js";
import { badge, fold, longText, name } from "../parts/basics.js";
import { actionButton } from "../parts/feedback.js";
import { steer } from "./actions.js";

function failure(page, { error }, canAct) {
  const skip = () => steer(page, "resume", "The change is set aside.", { skip: true });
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
        actionButton(".primary", "Try again", () => steer(page, "resume", "Resumed.")),
        error.kind === "hook" && actionButton("", "Skip this change", skip),
      ),
  );
}

const brief = (tone, label, text) =>
  h("article.notice", { "data-tone": tone }, h("header", badge(label, tone), h("span", text)));

/** Items for `sync`. */
export function notices(page, state, isLive) {
  const { status, outcome, reason, error, pending } = state;
  const waiting = isLive && pending > 0 && ` (${plural(pending, "input")} waiting)`;
  return [
    error && ["failed", [error, isLive], () => failure(page, state, isLive && session.canSteer)],
    status === "paused" && [
      "paused",
      [reason, waiting],
      () => brief("paused", "paused", [name(reason ?? ""), waiting]),
    ],
    status === "idle" &&
      reason && ["rest", [outcome, reason], () => brief("idle", outcome ?? "idle", name(reason))],
  ];
}
