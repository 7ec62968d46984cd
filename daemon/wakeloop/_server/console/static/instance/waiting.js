// What a waiting instance waits for. Its state does not say, so this asks its log and its children.

import { about, control } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { callText, isStopped, oneLine } from "../lib/format.js";
import { kept } from "../lib/kept.js";
import { commitsAfter, findLast } from "../lib/log.js";
import { session } from "../lib/session.js";
import {
  ago,
  argumentList,
  badge,
  instanceName,
  name,
  notice,
  wrappingName,
} from "../parts/basics.js";
import { ask, checkbox, field } from "../parts/dialog.js";

const MOST_CHILDREN = 20; // looked at in one load, at any depth
const COMMITS_SEARCHED = 50;
const CAUSES = ["retry", "wait", "kept_open"];

const when = (time) => ago(new Date(time).toISOString());

function answerDeferred(page, call, stored) {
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
      try {
        const state = await control(page.instance, path, fields);
        const waits = isStopped(state) && state.running.some((each) => each.id === call.id);
        stored.set(waits || null);
        const later = waits ? " It applies when the instance is resumed." : "";
        return `Answered ${oneLine(callText(call), 300)} on ${where}.${later}`;
      } finally {
        page.refresh();
      }
    },
  });
}

function deferredItem(page, state, call, { until = null }, isLive) {
  const stored = kept("result", state.agent, state.key, call.id, call.since);
  if (isLive && !isStopped(state)) stored.set(null);
  const isAnswered = isLive && stored.get();
  const onclick = () => answerDeferred(page, call, stored);
  const draw = () =>
    h(
      "article.notice.deferred",
      { "data-tone": "waiting" },
      h(
        "header",
        badge(isAnswered ? "answered" : "waiting for a result", "waiting"),
        h("strong.mono", name(call.name)),
        until && h("span.muted.small", "times out ", when(until)),
      ),
      argumentList(call.args),
      isAnswered
        ? h("p.outcome", "Answered by you. It applies when the instance is resumed.")
        : isLive && session.canSteer && h("footer", h("button.button", { onclick }, "Answer")),
    );
  return [`deferred ${call.id}`, [call, until, isAnswered, isLive], draw];
}

/** The state's sub-agents at any depth, as they are now. */
async function descendants(state, budget = { left: MOST_CHILDREN }) {
  const children = Object.values(state.children).slice(0, budget.left);
  budget.left -= children.length;
  const load = async (child) => {
    const found = await about(child, "", { query: { messages: 0 } }).catch(() => null);
    return found ? [found, ...(await descendants(found, budget))] : [];
  };
  return (await Promise.all(children.map(load))).flat();
}

function childItem(child) {
  const held = child.calls.filter((call) => call.state === "held").map(callText);
  const [tone, label, text] = isStopped(child)
    ? [child.status, `sub-agent ${child.status}`, child.reason]
    : [
        "waiting",
        held.length ? "sub-agent needs approval" : "waiting for a sub-agent",
        held.join(", "),
      ];
  const draw = () =>
    notice(tone, label, [instanceName(child), " ", wrappingName(oneLine(text ?? ""))]);
  return [JSON.stringify([child.agent, child.key]), [label, text], draw];
}

function causeNotice({ commit, record }, timers) {
  if (record.type === "retry") {
    const text = [name(oneLine(record.error.message, 300)), " Next try: ", when(record.until), "."];
    return notice("waiting", "waiting to retry", text);
  }
  const asks = (each) => (record.type === "wait" ? each.wait : each.stop === false);
  const patch = commit.records.find((each) => each.type === "patch" && asks(each));
  const hook = patch ? h("strong.mono", name(patch.hook)) : "A hook";
  const why = patch?.reason && [": ", name(oneLine(patch.reason, 300))];
  if (record.type === "wait") {
    const text = [hook, " put off the model call", why, ". It goes on ", when(record.until), "."];
    return notice("waiting", "held back", text);
  }
  const [next] = Object.entries(timers).sort((a, b) => Date.parse(a[1]) - Date.parse(b[1]));
  const timer = next && [" The timer ", name(next[0]), " fires ", when(next[1]), "."];
  return notice("waiting", "waiting for an event", [hook, " keeps the run open", why, ".", timer]);
}

/** Returns a function from a state to items for `sync`. */
export function waitingFor(page) {
  const deferrals = new Map(); // by a call's id and start

  async function deferral(state, call) {
    const id = `${call.since} ${call.id}`;
    if (state.status === "running" && state.running.length === 1) return null;
    if (!deferrals.has(id)) {
      const commits = await commitsAfter(state, call.since, COMMITS_SEARCHED);
      const records = commits.flatMap((commit) => commit.records);
      const found = records.find((record) => record.type === "deferred" && record.id === call.id);
      if (found) deferrals.set(id, found);
    }
    return deferrals.get(id) ?? (state.status === "waiting" ? {} : null);
  }

  return async (state, isLive) => {
    const items = [];
    for (const call of state.running.filter(({ id }) => !Object.hasOwn(state.children, id))) {
      const found = await deferral(state, call);
      if (found) items.push(deferredItem(page, state, call, found, isLive));
    }
    if (isLive) items.push(...(await descendants(state)).map(childItem));
    if (state.status === "waiting" && state.calls.length + state.running.length === 0) {
      const found = await findLast(state, state.seq, (record) => CAUSES.includes(record.type));
      const draw = () => causeNotice(found, state.timers);
      if (found) items.push(["cause", [found.commit.seq, state.timers], draw]);
    }
    return items;
  };
}
