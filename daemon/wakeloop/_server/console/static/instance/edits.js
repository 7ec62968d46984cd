// Which calls ran in another form than the model asked for. The engine says so at the start of the
// result, but a tool's own text could begin the same way, so the log has to confirm it.

import { callText } from "../lib/format.js";
import { findLast } from "../lib/log.js";
import { can } from "../lib/session.js";
import { readChange } from "./wording.js";

const confirmed = new Map();

const idOf = (state, result, { note }) =>
  JSON.stringify([state.agent, state.key, result.tool_call_id, note]);

/** If the log no longer reaches the call, as in a fork, the note is believed. */
async function isInLog(state, id, ran) {
  const changes = (record) => {
    const call = record.call?.id === id ? record.call : record.calls?.[id];
    return call?.name && callText(call) === callText(ran);
  };
  const asks = (record) =>
    [record.message, ...(record.inject ?? [])].some((m) => m?.tool_calls?.some((c) => c.id === id));
  const found = await findLast(state, state.seq, (record) => changes(record) || asks(record));
  return !found || !!changes(found.record);
}

/** Call this before a state's calls are drawn. */
export async function confirmEdits(state) {
  if (!can("inspect")) return; // the note then stays in the result, as the model reads it
  for (const result of state.messages.filter((message) => message.role === "tool")) {
    const change = readChange(result.text);
    if (!change || confirmed.has(idOf(state, result, change))) continue;
    confirmed.set(
      idOf(state, result, change),
      await isInLog(state, result.tool_call_id, change.ran),
    );
  }
}

/** `{ ran, note }` if the call of this result was changed. */
export function editOf(state, result) {
  const change = result && readChange(result.text);
  return change && confirmed.get(idOf(state, result, change)) ? change : null;
}
