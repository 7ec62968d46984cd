// Sends that were given up on, with what they hold.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, oneLine } from "../lib/format.js";
import { can } from "../lib/session.js";
import { ago, badge, fold, instanceName, json, longText, name } from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { actionButton, aimed } from "../parts/feedback.js";

const PAGE = 5;
const RESEND_PATIENCE_MS = 60_000; // the daemon gives a receiver 30 seconds

function card(letter, changed) {
  const { event, to } = letter;
  const what = `${event ? `the event ${event.type}` : "the input"} to ${to}`;
  const act = (options) =>
    request(`dead-letters/${encodeURIComponent(letter.id)}`, options).finally(changed);
  const resend = () =>
    act({ method: "POST", patienceMs: RESEND_PATIENCE_MS }).then(() => `Delivered ${what}.`);
  const drop = () =>
    ask({
      title: ["Drop ", name(what), "?"],
      about: ["It can then never be sent. Its record stays in the log of ", name(letter.key), "."],
      fields: event?.text && longText("pre.code", event.text),
      confirm: "Drop it",
      danger: true,
      isFinal: true,
      submit: () => act({ method: "DELETE" }).then(() => `Dropped ${what}.`),
    });
  const contents = () => [h("strong.mono", name(event.type)), " ", name(oneLine(event.text, 120))];
  return h(
    "article.notice.brief.dead-letter",
    { "data-tone": "failed" },
    h(
      "header",
      badge("dead letter", "failed"),
      instanceName(letter),
      h("span.muted.small", ago(letter.time)),
    ),
    h("p.muted", name(oneLine(`To ${to}: ${letter.why}`, 300))),
    event
      ? fold(".small", contents(), () => json(event))
      : h(
          "p.small",
          "It holds a message, a result or a control between a sub-agent and its parent.",
        ),
    can("steer") &&
      h(
        "footer",
        aimed(actionButton("", "Send again", resend)),
        aimed(h("button.button", { onclick: drop }, "Drop")),
      ),
  );
}

/** Returns a function from the overview's dead letters to items for `sync`, the oldest first. */
export function deadLetters(refresh) {
  let wanted = PAGE;
  let last = null;

  function changed() {
    last = null;
    refresh();
  }

  function onclick() {
    wanted *= 4;
    refresh();
  }

  return async (some) => {
    const print = JSON.stringify([some, wanted]);
    let letters = some.dead_letters;
    if (last?.print === print) letters = last.letters;
    while (letters.length < Math.min(wanted, some.total)) {
      const page = await request("dead-letters", { query: { offset: letters.length } });
      if (!page.dead_letters.length) break;
      letters = [...letters, ...page.dead_letters];
    }
    last = { print, letters };
    const shown = letters.slice(0, wanted);
    const rest = some.total - shown.length;
    const more = () => h("button.button", { onclick }, `Show more dead letters (${count(rest)})`);
    return [
      ...shown.map((each) => [`letter ${each.id}`, each, () => card(each, changed)]),
      rest > 0 && ["more letters", rest, more],
    ];
  };
}
