// Answers to "why?" and "what did it lead to?": for a commit, and for an event's id.

import { about, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { instanceLink } from "../lib/routes.js";
import { badge, fold, instanceName, name, timeOfDay } from "./basics.js";
import { tell } from "./dialog.js";

const EFFECTS_PATIENCE_MS = 120_000; // the daemon reads every log that was reached

const TONES = {
  applied: "running",
  pending: "waiting",
  spooled: "waiting",
  queued: "waiting",
  refused: "failed",
};

function chain(causes) {
  const step = (cause, index) =>
    h(
      "li",
      h("p", index > 0 && h("span.muted", "because "), name(cause.text)),
      h(
        "a.small",
        { href: instanceLink(cause, { at: cause.seq }) },
        `${cause.agent} / `,
        name(cause.key),
        `, commit ${cause.seq}`,
      ),
    );
  return h("ol.causes", causes.map(step));
}

/** `query` may start the chain from whatever last set `{ ext: name }` or `{ system: true }`. */
export async function explain(title, instance, seq, query = {}) {
  const { causes } = await about(instance, `why/${seq}`, { query });
  tell(title, causes.length ? chain(causes) : h("p.muted", "Nothing in its log has set that."));
}

function effect(each) {
  return h(
    "li.finding",
    h(
      "header",
      badge(each.kind, each.direct ? "accent" : "idle"),
      instanceName(each, { at: each.seq }),
      h("span.muted.small", `commit ${each.seq} · `, timeOfDay(each.time)),
      !each.direct && h("span.tag", "may have another cause"),
    ),
    h("p", name(each.text), each.outcome && h("span.muted", " · ", name(each.outcome))),
  );
}

async function effectList(asking) {
  const { effects, gaps } = await asking({ patienceMs: EFFECTS_PATIENCE_MS });
  const gap = (text) => h("p.problem", "The list may be incomplete. ", name(text));
  const none = h("p.muted", "No call, reply, sub-agent, note or emit was found.");
  return h(
    ".stack",
    gaps.map(gap),
    effects.length ? h("ul.plain.effects", effects.map(effect)) : none,
  );
}

export async function showEffects(instance, seq) {
  const list = await effectList((options) => about(instance, `effects/${seq}`, options));
  tell(`What commit ${seq} led to`, list);
}

export async function explainEvent(id, source) {
  const { summary, findings } = await request("events/why", { query: { id, source } });
  const finding = (each) =>
    h(
      "li.finding",
      h(
        "header",
        badge(each.outcome, TONES[each.outcome] ?? "idle"),
        each.key != null && instanceName(each, { at: each.seq }),
        h("span.muted.small", timeOfDay(each.time)),
      ),
      h("p", name(each.text)),
      each.causes.length > 0 && chain(each.causes),
    );
  const effects = () =>
    effectList((options) => request("events/effects", { ...options, query: { id, source } }));
  tell(
    ["The event ", name(id)],
    [
      summary !== findings[0]?.text && h("p", name(summary)),
      h("ul.plain", findings.map(finding)),
      findings.some((each) => each.outcome === "applied") &&
        fold(".finding", "What did it lead to?", effects),
    ],
  );
}
