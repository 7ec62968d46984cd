// A list of held calls whose cards keep their places. A new call goes at the end, and an answered
// one leaves only after a while, once nobody is reaching for the page.

import { idleMs } from "../lib/aim.js";
import { h, sync } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { every } from "../lib/live.js";
import { approval } from "./approval.js";

const PAGE = 20;
const LINGER_MS = 6000;
const IDLE_MS = 3000;

/** A call that was rewritten has another `since`, and so gets another card. */
export const heldId = ({ instance, call }) =>
  JSON.stringify([instance.agent, instance.key, call.id, call.since]);

/** What `show` takes, for one instance's state. */
export const heldIn = (state) =>
  state.calls.filter((call) => call.state === "held").map((call) => ({ instance: state, call }));

export function approvalList(signal, changed, { named = false } = {}) {
  const element = h(".stack.approvals");
  const slots = new Map(); // in the order in which they were first seen
  let wanted = PAGE;

  function showMore() {
    const next = [...slots.values()][wanted];
    wanted += PAGE;
    draw();
    next?.card.element.focus({ preventScroll: true });
  }

  function draw() {
    const shown = [...slots].slice(0, wanted);
    for (const [, slot] of shown) {
      slot.card ??= approval(slot.instance, slot.call, changed, { named });
      if (slot.closedAt === undefined) slot.card.showHeld(slot.instance.status);
    }
    const rest = slots.size - shown.length;
    const more = () =>
      h("button.button.more", { onclick: showMore }, `Show more held calls (${count(rest)})`);
    sync(element, [
      ...shown.map(([id, { card }]) => [id, null, () => card.element]),
      rest > 0 && ["more", rest, more],
    ]);
  }

  every(signal, 1000, () => {
    const due = [...slots].filter(([, slot]) => performance.now() - slot.closedAt > LINGER_MS);
    if (!due.length || idleMs() < IDLE_MS || document.querySelector("dialog")) return;
    for (const [id] of due) slots.delete(id);
    draw();
  });

  return {
    element,

    /** `held` has `{ instance, call }` for every held call, the oldest first. */
    show(held) {
      const current = new Map(held.map((each) => [heldId(each), each]));
      // A listing can miss an instance that changes while it is read. Its call gets a new card.
      const back = [...current.keys()].filter((id) => slots.get(id)?.closedAt !== undefined);
      for (const id of back) slots.delete(id);
      if (back.length) draw();
      for (const [id, slot] of slots) {
        if (current.has(id) || slot.closedAt !== undefined) continue;
        if (!slot.card) slots.delete(id);
        slot.closedAt = performance.now();
        slot.card?.showClosed();
      }
      for (const [id, each] of current) slots.set(id, { ...slots.get(id), ...each });
      draw();
    },
  };
}
