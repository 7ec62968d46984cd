// Values as words for people.

// Control codes, and the characters that reorder or hide text. The joiners of emoji are left alone.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

const escaped = (character) =>
  character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** The text with such characters spelled out as JSON would, so that it reads as what it is. */
export const visible = (text) => text.replaceAll("\r\n", "\n").replace(UNSEEN, escaped);

export function oneLine(text, length = 200) {
  const line = visible(
    text
      .slice(0, length * 4)
      .replace(/\s+/g, " ")
      .trim(),
  );
  return line.length > length ? `${line.slice(0, length - 1).toWellFormed()}…` : line;
}

export const pretty = (value) => visible(JSON.stringify(value, null, 2));

export const count = (number) => number.toLocaleString("en");

export const short = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function dollars(usd = 0) {
  const digits = usd > 0 && usd < 0.1 ? 4 : 2;
  return `$${usd.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export const tokens = (usage) =>
  ["input", "output", "cache_read", "cache_write"].reduce(
    (sum, kind) => sum + (usage[`${kind}_tokens`] ?? 0),
    0,
  );

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
  return `${Math.round(seconds / size)} ${unit}`;
}

export function relative(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 5) return "now";
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

/** The time of day, with the date unless that is today. */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, {
    ...(!today && { month: "short", day: "numeric" }),
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });
}

export const argsText = (args = {}) =>
  Object.entries(args)
    .map(([name, value]) => `${name}=${JSON.stringify(value)}`)
    .join(", ");

export const callText = (call) => `${call.name}(${argsText(call.args)})`;

/** @param {{ content?: string | { text?: string }[], tool_calls?: object[] }} message */
export function messageText({ content = "", tool_calls = [] }) {
  const parts = typeof content === "string" ? [content] : content.map((p) => p.text ?? "[image]");
  return [...parts, ...tool_calls.map(callText)].filter(Boolean).join(" ");
}

/** Whether the instance applies no input until it is resumed. */
export const isStopped = ({ status }) => status === "paused" || status === "failed";
