// A commit's records, each in a few words.

import { callText, clock, duration, messageText } from "../lib/format.js";
import { readEvents } from "./wording.js";

const FOR_MACHINES = new Set([
  "usage",
  "reading",
  "shared",
  "context",
  "outbox",
  "sent",
  "definition",
]);

const joined = (separator, ...parts) => parts.flat().filter(Boolean).join(separator);

function injection(message) {
  const events = readEvents(message)?.filter((each) => typeof each !== "string");
  if (events) return `deliver ${events.map((event) => event.type).join(", ")}`;
  return `inject “${messageText(message).slice(0, 200)}”`;
}

function patchText(patch) {
  const rulings = Object.values(patch.calls ?? {});
  const keyed = (field) =>
    Object.entries(patch[field] ?? {}).map(
      ([key, value]) => `${value === null ? "clear" : "set"} ${field}.${key}`,
    );
  const injected = (patch.inject ?? []).filter(
    (message) => message.role !== "tool" || !rulings.length,
  );
  return joined(
    ", ",
    ["restart", "interrupt", "pause"].filter((control) => patch[control]),
    "stop" in patch && (patch.stop ? "stop" : "keep open"),
    patch.wait && `wait ${duration(patch.wait)}`,
    rulings.map((each) =>
      each.name
        ? `rewrite a call to ${callText(each)}`
        : joined(": ", `${each.type} a call`, each.why ?? each.by),
    ),
    patch.rewrite && "rewrite the transcript",
    injected.map((message) => injection(message)),
    ["system", "tools", "model", "aliases"]
      .filter((field) => field in patch)
      .map((field) => `set ${field}`),
    ["ext", "sections", "timers", "subscriptions"].flatMap(keyed),
    Object.keys(patch.append ?? {}).map((key) => `append to ext.${key}`),
    (patch.emit ?? []).map((send) => `emit ${send.event.type}`),
    patch.inbox && (patch.inbox.length ? "edit the inbox" : "clear the inbox"),
  );
}

const failure = (label) => (r) => [label, "failed", r.error.message];

/** For each type of record: its label, the label's tone, and its text. */
const LINES = {
  message: (r) => ["message", "info", messageText(r.message)],
  event: ({ event, into }) => [
    "event",
    "info",
    joined(": ", `${event.source} ${event.type} → ext.${into.join(", ext.")}`, event.text),
  ],
  match: ({ event }) => [
    "match",
    "info",
    joined(": ", `${event.source} ${event.type}`, event.text),
  ],
  ext: (r) => ["ext", "info", `set ${Object.keys(r.ext).join(", ")}`],
  timer: (r) => ["timer", "info", r.name],
  control: (r) => [
    "control",
    "info",
    joined(": ", joined(" ", r.name, r.call && callText(r.call)), r.reason),
  ],
  response: (r) => ["model", "running", messageText(r.message ?? {}) || "(nothing)"],
  deferred: () => ["deferred", "waiting", "the call's result will come later"],
  tool_result: ({ message }) => [
    "result",
    message.is_error ? "failed" : "waiting",
    `${message.tool_name}: ${messageText(message)}`,
  ],
  patch: (r) => ["hook", "accent", patchText(r)],
  completion: (r) => ["hook", "accent", `asked ${r.model}`],
  tool_call: (r) => ["tool", "waiting", `${r.name} ${r.rerun ? "runs again" : "starts"}`],
  child: (r) => ["child", "waiting", `${r.agent} / ${r.key}`],
  model_call: (r) => ["asks", "idle", r.model],
  run: (r) => ["run", "idle", `${r.number} begins`],
  rest: (r) => ["rest", "idle", joined(": ", r.outcome, r.reason)],
  fork: (r) => ["fork", "info", `copied from ${r.key} at commit ${r.seq}`],
  dry: () => ["dry", "info", "from now on no tool runs, and nothing is sent"],
  replayed: (r) => [
    "replayed",
    "info",
    `no tool ran: the result is from ${r.key}, commit ${r.seq}`,
  ],
  withheld: () => ["withheld", "info", "an item of the outbox was dropped, unsent"],
  accounts: (r) => ["accounts", "idle", `charged to ${r.names?.join(", ") || "none"}`],
  cancelled: (r) => [
    "cancelled",
    "idle",
    joined(
      ", ",
      (r.inject ?? []).map((m) => m.tool_name),
    ) || "the model call",
  ],
  kept: (r) => ["kept", "idle", `${r.events.length} event(s) from commits that max_log drops`],
  wait: (r) => ["wait", "waiting", `until ${clock(r.until)}`],
  withdrawn: (r) => [
    "withdrawn",
    "info",
    r.too_late ? "too late: the input was applied" : "a pending input",
  ],
  paused: (r) => ["paused", "paused", r.reason],
  sent: () => ["sent", "idle", "an item of the outbox was delivered"],
  error: failure("error"),
  failed: failure("failed"),
  retry: failure("retry"),
  hook_error: failure("hook error"),
};

const unknown = (r) => [r.type.replaceAll("_", " "), "idle", r.why ?? r.reason ?? ""];

/** `{ label, tone, text, hook, reason, by }` for each record that a person would read. */
export function describe(records) {
  const telling = records.filter((record) => !FOR_MACHINES.has(record.type));
  return (telling.length ? telling : records).map((record) => {
    const { hook, reason, by } = record;
    const [label, tone, text] = (LINES[record.type] ?? unknown)(record);
    return { label, tone, text, hook, reason: hook && reason, by };
  });
}
