// What waits for a person, besides held calls: failed and paused instances, dead letters.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, oneLine } from "../lib/format.js";
import { session } from "../lib/session.js";
import { ago, badge, instanceName, name } from "../parts/basics.js";
import { actionButton } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";

const MOST_SHOWN = 5;

const row = (tone, label, instance, text, ...more) =>
  h(
    "article.notice.brief",
    { "data-tone": tone },
    h(
      "header",
      badge(label, tone),
      instanceName(instance),
      h("span.muted.small", ago(instance.updated ?? instance.time)),
    ),
    h("p.muted", name(oneLine(text ?? "", 300))),
    more,
  );

function deadLetter(letter, changed) {
  const act = (method, said) => async () => {
    await request(`dead-letters/${encodeURIComponent(letter.id)}`, { method }).finally(changed);
    return said;
  };
  const buttons = [
    actionButton("", "Send again", act("POST", "Delivered.")),
    actionButton("", "Drop", act("DELETE", "Dropped.")),
  ];
  const text = `To ${letter.to}: ${letter.why}`;
  return row("failed", "dead letter", letter, text, session.canSteer && h("footer", buttons));
}

/** Items for `sync`. */
export function attention({ held, failed, paused, dead_letters: letters }, changed) {
  const id = (...parts) => JSON.stringify(parts);
  const rest = (total, shown, what) =>
    total > shown && [
      what,
      total,
      () => h("p.muted.small", `And ${count(total - shown)} more ${what}.`),
    ];

  const stopped = ({ total, instances }, status) => [
    ...instances
      .slice(0, MOST_SHOWN)
      .map((head) => [
        id(status, head.agent, head.key),
        head,
        () => row(status, status, head, head.reason),
      ]),
    rest(total, MOST_SHOWN, `${status}, under Agents below`),
  ];
  const items = [
    ...stopped(failed, "failed"),
    ...stopped(paused, "paused"),
    ...letters.dead_letters
      .slice(0, MOST_SHOWN)
      .map((each) => [each.id, each, () => deadLetter(each, changed)]),
    rest(letters.total, MOST_SHOWN, "dead letters"),
  ].filter(Boolean);
  const calm = () =>
    h("p.card.calm", icon("check"), "Nothing needs you. Held calls and failures appear here.");
  return items.length || held.total ? items : [["calm", null, calm]];
}
