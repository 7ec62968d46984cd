// What an instance waits for, beyond its state's own `waiting`: its sub-agents, and its reminders.

import { about } from "./api.js";

const MOST_CHILDREN = 20; // looked at in one load, at any depth

/** How `reminders()` names its keys in `ext`. */
const REMINDER = "reminder.";

export const withoutMessages = (instance) => about(instance, "", { query: { messages: 0 } });

/** The state's sub-agents at any depth, as they are now. */
export async function descendants(state, budget = { left: MOST_CHILDREN }) {
  const children = Object.values(state.children).slice(0, budget.left);
  budget.left -= children.length;
  const load = async (child) => {
    const found = await withoutMessages(child).catch(() => null);
    return found ? [found, ...(await descendants(found, budget))] : [];
  };
  return (await Promise.all(children.map(load))).flat();
}

/** Each `{ key, note, due, cron }`, the next one first. */
export function remindersOf({ ext }) {
  const isReminder = ([key, value]) =>
    key.startsWith(REMINDER) && typeof value?.note === "string" && value.due_ms < 8e15;
  return Object.entries(ext)
    .filter(isReminder)
    .sort(([, a], [, b]) => a.due_ms - b.due_ms)
    .map(([key, { note, cron, due_ms: due }]) => ({ key, note, cron, due: Number(due) }));
}
