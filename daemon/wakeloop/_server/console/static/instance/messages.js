// Messages, with each tool call beside its result, and each sub-agent inside its call.

import { about } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { argsText, count, oneLine } from "../lib/format.js";
import { every, refresher } from "../lib/live.js";
import { approvalList, heldIn } from "../parts/approvals.js";
import {
  badge,
  empty,
  fold,
  instanceName,
  json,
  loading,
  longText,
  name,
  problem,
} from "../parts/basics.js";

const SPEAKERS = { user: "User", assistant: "Model" };
const NESTED_MESSAGES = 40;
const OPEN_CALLS = {
  proposed: ["proposed", "idle"],
  held: ["held", "waiting"],
  approved: ["approved", "waiting"],
  started: ["running", "running"],
};

function content({ content }, selector = ".text") {
  const part = (each) => {
    if (each.type === "text") return each.text && longText(selector, each.text);
    if (each.url) return h("p.muted", "An image, not loaded from ", name(each.url));
    return h("img", {
      src: `data:${each.media_type};base64,${each.data}`,
      alt: "An image in the message",
    });
  };
  return (typeof content === "string" ? [{ type: "text", text: content }] : content).map(part);
}

function spoken(message, note) {
  const speaker = h("header", SPEAKERS[message.role] ?? "Tool", note && badge(note, "waiting"));
  const body = message.hidden
    ? fold(".small.muted", "Hidden context", () => content(message))
    : content(message);
  return h(`article.message.${message.role}`, speaker, body);
}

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
    sync(list, messageItems(state, { ...options, signal }));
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

function callSummary({ call, open, result, child }) {
  const done = result?.is_error ? ["error", "failed"] : ["done", "idle"];
  return h(
    ".call-summary",
    h("strong.mono", name(call.name)),
    child && h("span.tag", "sub-agent"),
    h("span.args.mono.muted", name(oneLine(argsText(call.args)))),
    badge(...(open ? OPEN_CALLS[open.state] : done)),
    result?.text && h("span.result.muted", name(oneLine(result.text))),
  );
}

const callDetails = ({ call, result }) =>
  h(
    ".stack",
    call.args && [h("h3", "Arguments"), json(call.args)],
    result && [h("h3", result.is_error ? "Error" : "Result"), content(result, "pre.code")],
  );

// The card outlives changes to its call, so that it stays open, with its sub-agent, as work goes on.
const cards = new WeakMap();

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

/** Items for `sync`. `options` has the `signal` that ends live updates, and `isLive`. */
export function messageItems(state, options) {
  if (!cards.has(options.signal)) cards.set(options.signal, new Map());
  const [known, kept] = [cards.get(options.signal), new Map()];
  cards.set(options.signal, kept);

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
      call: open.get(call.id) ?? call,
      open: open.get(call.id),
      result: results.get(call.id),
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
    const said = message.content.length > 0 && [
      state.message_offset + index,
      message,
      () => spoken(message),
    ];
    return [said, ...message.tool_calls.map(callItem)];
  });
  items.push(
    ...state.queued.map((each, index) => [`queued ${index}`, each, () => spoken(each, "queued")]),
  );
  const nothing = () =>
    empty("No messages yet", "Events wait in ext until a hook turns them into a message.");
  return items.length ? items : [["nothing", null, nothing]];
}
