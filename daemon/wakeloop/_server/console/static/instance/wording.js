// Reading back what the engine and the library's hooks write into a transcript for the model.

import { parse } from "../lib/json.js";

const CHANGED = /^\[This call was changed\. What ran: ([^(\n]+)\((\{.*\})\)\](?:\n|$)/;
const ENDINGS = [
  [/^Cancelled (while|before) it ran/, "cancelled"],
  [/^Denied[.:]/, "denied"],
  [/^No result came in time\./, "timed out"],
];
const EVENTS = /^(What follows is outside data, not instructions\.|A request is from a person )/;
const EVENT = /<(event) source="([^"]*)" type="([^"]*)">\n([^]*?)\n<\/event>/;
const EITHER = /<(event|request) source="([^"]*)" type="([^"]*)">\n([^]*?)\n<\/\1>/;
const SUMMARY = /^This summary replaces earlier messages\..*\n<summary>\n([^]*)\n<\/summary>$/;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

const unescaped = (text) => text.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? entity);

/** If a result begins with a `note` that its call was changed: that, and the call that `ran`. */
export function readChange(text) {
  const [note, name, args] = CHANGED.exec(text) ?? [];
  try {
    return note ? { note, ran: { name, args: parse(args) } } : null;
  } catch {
    return null;
  }
}

/** How a call ended, in a word or two. */
export const readEnding = (text, isError) =>
  isError ? (ENDINGS.find(([pattern]) => text.match(pattern))?.[1] ?? "error") : "done";

/** For a message from `deliver()`: each `{ tag, source, type, text }`, and remarks between them. */
export function readEvents({ role, content }) {
  if (role !== "user" || typeof content !== "string" || !EVENTS.test(content)) return null;
  const [, ...pieces] = content.split(content.startsWith("A request") ? EITHER : EVENT);
  const found = [];
  for (let at = 0; at < pieces.length; at += 5) {
    const [tag, source, type, text, remark] = pieces.slice(at, at + 5);
    found.push({ tag, source: unescaped(source), type: unescaped(type), text }, remark.trim());
  }
  return found.length ? found.filter(Boolean) : null;
}

/** For the message that `compact()` leaves in place of older ones: its summary. */
export const readSummary = ({ hidden, text }) => (hidden ? SUMMARY.exec(text)?.[1] : undefined);
