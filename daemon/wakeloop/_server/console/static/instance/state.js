// The state beside the transcript: ext, reminders, waits, timers, and what the next model call gets.

import { about } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { oneLine, plural } from "../lib/format.js";
import { remindersOf } from "../lib/waits.js";
import { ago, json, longText, name, timeOfDay } from "../parts/basics.js";
import { explain } from "../parts/causes.js";
import { ask } from "../parts/dialog.js";
import { actionButton } from "../parts/feedback.js";

const SMALL_VALUE = 600;

const dueAt = (time) => h("span.muted", timeOfDay(time), " · ", ago(time));

const cancelReminder = (page, { key, note }) =>
  ask({
    title: "Cancel this reminder?",
    about: "Its repeats go too. The model is not told.",
    fields: longText("pre.code", note),
    confirm: "Cancel the reminder",
    danger: true,
    isFinal: true,
    async submit() {
      const options = { method: "PATCH", query: { messages: 0 }, body: { [key]: null } };
      const state = await about(page.instance, "ext", options).finally(page.refresh);
      return key in state.ext
        ? "Stored. It is queued behind other inputs, or a pause."
        : "Cancelled.";
    },
  });

function reminderEntry(page, reminder) {
  const onclick = () => cancelReminder(page, reminder);
  return h(
    ".entry.line.reminder",
    longText("p.text", reminder.note),
    h(
      "span",
      dueAt(reminder.due),
      reminder.cron && [" · repeats ", h("code", name(reminder.cron))],
    ),
    reminder.canCancel && h("button.button.small", { onclick }, "Cancel"),
  );
}

const waitEntry = (_id, { text, until }) =>
  h("p.entry.line", h("span", "For ", name(oneLine(text, 1000))), until && dueAt(until));

/** Items for `sync`. */
export function stateSections(page, state, isLive) {
  const heading = (title, entries, none) => [
    title,
    entries.length > 0,
    () => h("header", h("h2", title), entries.length === 0 && h("p.muted", none)),
  ];
  const section = (title, entries, none, draw) => [
    heading(title, entries, none),
    ...entries.map(([key, value]) => [`${title} ${key}`, value, () => draw(key, value)]),
  ];
  const whoSet = (what, query) =>
    actionButton(".small", "Who set this?", () =>
      explain(["Who set ", name(what)], page.instance, page.seq, query),
    );
  const entry = (title, preview, open, ...body) =>
    h(
      "details.entry",
      { open },
      h("summary", h("strong.mono", name(title)), h("span.muted", name(preview))),
      h(".fold-body.stack", body),
    );

  function extEntry(key, value) {
    const text = JSON.stringify(value);
    const preview = key === "inbox" ? plural(value.length, "event") : oneLine(text);
    const open = text.length < SMALL_VALUE && text !== "[]";
    return entry(key, preview, open, json(value), h("", whoSet(`ext.${key}`, { ext: key })));
  }
  const timer = (key, due) => h("p.entry.line", h("strong.mono", name(key)), dueAt(due));
  const prompt = (key, text) =>
    entry(
      key,
      oneLine(text),
      false,
      longText("pre.code", text),
      h("", whoSet("the system prompt", { system: true })),
    );
  const tool = (key, spec) =>
    entry(
      key,
      oneLine(spec.description),
      false,
      longText("p", spec.description),
      json(spec.schema),
    );

  const prompts = [
    ["system", state.system],
    ...Object.entries(state.sections).map(([key, text]) => [`sections.${key}`, text]),
  ];
  const aliases = state.aliases.map((alias) => [alias, null]);
  const canCancel = isLive && page.can("write");
  const reminders = remindersOf(state).map((each) => [each.key, { ...each, canCancel }]);
  const ifAny = (title, entries, draw) => (entries.length ? section(title, entries, "", draw) : []);
  return [
    ...ifAny("Waits", Object.entries(state.waiting), waitEntry),
    ...ifAny("Reminders", reminders, (_key, each) => reminderEntry(page, each)),
    ...section("ext", Object.entries(state.ext), "Empty. Events and hooks write here.", extEntry),
    ...section("Timers", Object.entries(state.timers), "None is set.", timer),
    ...section(
      "Prompt",
      prompts.filter(([, text]) => text),
      "There is no system prompt.",
      prompt,
    ),
    ...section(
      "Tools",
      state.tools.map((spec) => [spec.name, spec]),
      "It has none.",
      tool,
    ),
    ...ifAny("Aliases", aliases, (alias) => h("p.entry.line.mono", name(alias))),
  ];
}
