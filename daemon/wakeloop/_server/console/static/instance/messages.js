// Messages, with each tool call beside its result, and each sub-agent inside its call.

import { about } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { argsText, callText, count, oneLine } from "../lib/format.js";
import { every, refresher } from "../lib/live.js";
import { approvalList, heldIn } from "../parts/approvals.js";
import { badge, empty, instanceName, json, loading, name, problem } from "../parts/basics.js";
import { isParsed, parseAnswers } from "./answers.js";
import { confirmEdits, editOf } from "./edits.js";
import { compacted, content, restarted, spoken } from "./speech.js";
import { readEnding, readSummary } from "./wording.js";

const NESTED_MESSAGES = 40;
const OPEN_CALLS = {
  proposed: ["proposed", "idle"],
  held: ["held", "waiting"],
  approved: ["approved", "waiting"],
  started: ["running", "running"],
};
const ENDING_TONES = { error: "failed", "timed out": "failed" };

/** A child's own transcript. It is polled, since a feed for each would use up the connections. */
function subAgent(child, options) {
  const gone = new AbortController();
  const signal = AbortSignal.any([options.signal, gone.signal]);
  const [header, list] = [h(""), h(".messages", loading())];
  const approvals = approvalList(signal, () => refresh());
  const element = h(".sub-agent", header, list, approvals.element);
  let isAtRest = false;

  async function load() {
    const state = await about(child, "", { query: { messages: NESTED_MESSAGES } });
    await Promise.all([parseAnswers(state, null, refresh), confirmEdits(state)]);
    const { status, message_offset: before } = state;
    isAtRest = status === "idle";
    const notes = [
      before > 0 && `${count(before)} earlier messages are on its page`,
      !options.isLive && "as it is now",
    ];
    redraw(header, [status, before], () =>
      h(
        "header",
        instanceName(child),
        badge(status),
        h("span.muted.small", notes.filter(Boolean).join(", ")),
      ),
    );
    sync(list, messageItems(state, { isLive: options.isLive, signal }));
    approvals.show(options.isLive ? heldIn(state) : []);
  }

  const refresh = refresher(signal, load, (error) =>
    redraw(list, error.message, () => problem(error)),
  );
  every(signal, 1000, () => {
    if (!element.isConnected) gone.abort();
    else if (!isAtRest && element.checkVisibility()) refresh();
  });
  return element;
}

/** The call as it runs or ran, and whether that is other than what the model asked for. */
function actual({ asked, open, edit }) {
  const call = open ?? edit?.ran ?? asked;
  return { call, isEdited: call !== asked && (!asked.args || callText(call) !== callText(asked)) };
}

function callSummary(use) {
  const { open, result, edit, child, waits } = use;
  const { call, isEdited } = actual(use);
  const text = result?.text.slice(edit?.note.length ?? 0) ?? "";
  const ending = readEnding(text, result?.is_error);
  const [label, tone] = open ? OPEN_CALLS[open.state] : [ending, ENDING_TONES[ending] ?? "idle"];
  return h(
    ".call-summary",
    h("strong.mono", name(call.name)),
    child && h("span.tag", "sub-agent"),
    isEdited && h("span.tag.edited", "edited"),
    h("span.args.mono.muted", name(oneLine(argsText(call.args)))),
    waits ? badge("waiting") : badge(label, tone),
    text && h("span.result.muted", name(oneLine(text))),
  );
}

function callDetails(use) {
  const { asked, result } = use;
  const { call, isEdited } = actual(use);
  const isError = result && readEnding(result.text, result.is_error) === "error";
  return h(
    ".stack",
    call.args && [h("h3", isEdited ? "Arguments, as edited" : "Arguments"), json(call.args)],
    isEdited && asked.args && [h("h3", "The model asked for ", name(asked.name)), json(asked.args)],
    result && [h("h3", isError ? "Error" : "Result"), content(result, "pre.code")],
  );
}

// The card outlives changes to its call, so that it stays open, with its sub-agent, as work goes on.
const cards = new WeakMap();
const latest = new WeakMap(); // the state on show

function callCard(use, options) {
  const [summary, details, nested] = [h(""), h(""), h("")];
  const card = h(
    "details.call",
    { ontoggle: () => update(use) },
    h("summary", summary),
    h(".fold-body", nested, details),
  );
  function update(latest) {
    use = latest;
    redraw(summary, use, () => callSummary(use));
    if (!card.open) return;
    redraw(details, use, () => callDetails(use));
    if (use.child) redraw(nested, use.child, () => subAgent(use.child, options));
  }
  card.open = !!(use.child && use.open);
  update(use);
  return { card, update };
}

/** Items for `sync`. `options` has the `signal` that ends live updates, `isLive`, and perhaps the
 * items of `pending` inputs. */
export function messageItems(state, options) {
  if (!cards.has(options.signal)) cards.set(options.signal, new Map());
  const [known, kept] = [cards.get(options.signal), new Map()];
  cards.set(options.signal, kept);
  latest.set(options.signal, state);

  const byId = (items, field) => new Map(items.map((item) => [item[field], item]));
  const open = byId([...state.calls, ...state.running], "id");
  const results = byId(state.messages, "tool_call_id");
  const asked = byId(
    state.messages.flatMap((message) => message.tool_calls),
    "id",
  );

  function callItem(call) {
    const child = Object.hasOwn(state.spawned, call.id) ? state.spawned[call.id] : null;
    const use = {
      asked: call,
      waits: state.waiting.some((wait) => wait.call === call.id && wait.kind !== "approval"),
      open: open.get(call.id),
      result: results.get(call.id),
      edit: editOf(state, results.get(call.id)),
      child,
    };
    const id = `call ${options.isLive} ${call.id}`;
    const entry = known.get(id) ?? callCard(use, options);
    entry.update(use);
    kept.set(id, entry);
    return [id, null, () => entry.card];
  }

  const items = state.messages.flatMap((message, index) => {
    if (message.role === "tool") {
      const id = message.tool_call_id; // its call may be above the first message on show
      return asked.has(id) ? [] : [callItem({ id, name: message.tool_name ?? "" })];
    }
    if (readSummary(message) !== undefined) {
      const draw = () => compacted(message, () => latest.get(options.signal));
      return [[`summary ${index + state.message_offset}`, message, draw]];
    }
    const said = message.content.length > 0 && [
      state.message_offset + index,
      [message, isParsed(message)],
      () => spoken(message),
    ];
    return [said, ...message.tool_calls.map(callItem)];
  });
  items.push(
    ...state.queued.map((each, index) => [`queued ${index}`, each, () => spoken(each, "queued")]),
  );
  items.push(...(options.pending ?? []).filter(Boolean));
  if (state.restart_seq > 1 && state.message_offset === 0) {
    items.unshift(["restart", state.restart_seq, () => restarted(state)]);
  }
  const nothing = () =>
    empty("No messages yet", "Events wait in ext until a hook turns them into a message.");
  return items.length ? items : [["nothing", null, nothing]];
}
