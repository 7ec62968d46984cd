// What an instance waits for, shown under its transcript. A held call has a card of its own.

import { control } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { callText, isStopped, oneLine } from "../lib/format.js";
import { findLast } from "../lib/log.js";
import { descendants, remindersOf } from "../lib/waits.js";
import {
  ago,
  argumentList,
  badge,
  instanceName,
  name,
  notice,
  timeOfDay,
  wrappingName,
} from "../parts/basics.js";
import { ask, checkbox, field } from "../parts/dialog.js";

const LATER = "It applies when the instance is resumed.";

/** By the kind of wait: what happens at its `until`. */
const ENDS = { retry: "next try", gate: "asks again", input: "next timer" };

function ending({ kind, until }, isLive) {
  const time = until && (isLive ? ago(until) : ["at ", timeOfDay(until)]);
  return time && h("span.muted.small", `${ENDS[kind] ?? "times out"} `, time);
}

function answerDeferred(page, call) {
  const where = `${page.instance.agent} / ${page.instance.key}`;
  ask({
    title: ["Answer ", name(call.name), " on ", name(where)],
    about: "The model reads this as the call's result.",
    fields: [
      argumentList(call.args),
      field("Result", "result", { rows: 4, required: true }),
      checkbox("The call failed", "failed"),
    ],
    confirm: "Send the result",
    async submit({ result, failed }) {
      const fields = { since: call.since, result, is_error: !!failed };
      const path = `calls/${encodeURIComponent(call.id)}`;
      const state = await control(page.instance, path, fields).finally(page.refresh);
      const waits = isStopped(state) && state.running.some((each) => each.id === call.id);
      return `Answered ${oneLine(callText(call), 300)} on ${where}.${waits ? ` ${LATER}` : ""}`;
    },
  });
}

function deferredCard(page, wait, call, { isLive, isAnswered, canAnswer }) {
  const isEvent = wait.kind === "event";
  const label = isAnswered ? "answered" : `waiting for ${isEvent ? "an event" : "a result"}`;
  const answer = h("button.button", { onclick: () => answerDeferred(page, call) }, "Answer");
  return h(
    "article.notice.deferred",
    { "data-tone": "waiting" },
    h("header", badge(label, "waiting"), h("strong.mono", name(call.name)), ending(wait, isLive)),
    isEvent ? h("p", "For ", name(oneLine(wait.text, 1000))) : argumentList(call.args),
    isAnswered ? h("p.outcome", `Answered. ${LATER}`) : canAnswer && h("footer", answer),
  );
}

/** `patch` is that of the hook which keeps the run open, if that is the wait. */
function waitCard(wait, patch, isLive) {
  const why = patch?.reason && [": ", name(oneLine(patch.reason, 300))];
  return h(
    "article.notice.wait",
    { "data-tone": "waiting" },
    h("header", badge("waiting"), ending(wait, isLive)),
    h("p", "For ", name(oneLine(wait.text, 1000))),
    patch && h("p.muted", h("strong.mono", name(patch.hook)), why),
  );
}

function childItem(child) {
  const held = child.calls.filter((call) => call.state === "held").map(callText);
  const own = child.waiting.find((wait) => wait.kind !== "sub-agent");
  let [tone, label, text] = ["waiting", "waiting for a sub-agent", own && `waits for ${own.text}`];
  if (held.length) [label, text] = ["sub-agent needs approval", held.join(", ")];
  if (isStopped(child))
    [tone, label, text] = [child.status, `sub-agent ${child.status}`, child.reason];
  const draw = () =>
    notice(tone, label, [instanceName(child), " ", wrappingName(oneLine(text ?? ""))]);
  return [JSON.stringify([child.agent, child.key]), [label, text], draw];
}

function reminderItem(reminders) {
  const [next, ...later] = reminders;
  const more = later.length > 0 && ` · ${later.length} more under State`;
  const draw = () =>
    h(
      "article.notice",
      { "data-tone": "info" },
      h("header", badge("reminder", "info"), h("span.muted.small", ago(next.due), more)),
      h("p", name(oneLine(next.note, 300))),
    );
  return next && ["reminder", [next, more], draw];
}

/** Returns a function from a state, and the inputs that are `pending`, to items for `sync`. */
export function waitingFor(page) {
  let keeper = { seq: 0, patch: null };

  async function whoKeepsOpen(state) {
    const keeps = (record) => record.type === "patch" && record.stop === false;
    if (keeper.seq !== state.seq)
      keeper = { seq: state.seq, patch: (await findLast(state, state.seq, keeps))?.record };
    return keeper.patch;
  }

  return async (state, isLive, pending) => {
    const items = [];
    for (const wait of state.waiting) {
      const { kind } = wait;
      const call = state.running.find((each) => each.id === wait.call);
      if (kind === "approval" || (kind === "sub-agent" && isLive)) continue;
      if (kind === "daemon" && page.definition?.removed) continue; // which has its own notice
      if (kind === "event" && !call) continue; // a standing subscription, which is under State
      if (call && kind !== "sub-agent") {
        const isAnswered = isStopped(state) && pending.some((input) => input.call === call.id);
        const how = { isLive, isAnswered, canAnswer: isLive && page.can("steer") };
        items.push([`call ${call.id}`, [wait, how], () => deferredCard(page, wait, call, how)]);
      } else {
        const patch = kind === "input" ? await whoKeepsOpen(state) : null;
        const draw = () => waitCard(wait, patch, isLive);
        items.push([`${kind} ${wait.call}`, [wait, patch, isLive], draw]);
      }
    }
    if (!isLive) return items;
    const children = await descendants(state);
    return [...items, ...children.map(childItem), reminderItem(remindersOf(state))];
  };
}
