// What each waiting instance of a list waits for. Only its state says, so the rows on
// the screen load theirs, one by one.

import { callText, isStopped } from "../lib/format.js";
import { every, refresher } from "../lib/live.js";
import { descendants, withoutMessages } from "../lib/waits.js";

const CHILDREN_MS = 5000; // their commits do not change their parent

async function describe(head) {
  const state = await withoutMessages(head);
  const children = await descendants(state);
  const [held] = children.flatMap((child) => child.calls.filter((call) => call.state === "held"));
  const stopped = children.find(isStopped);
  // A standing subscription is not what holds the run up.
  const own = state.waiting.filter((wait) => wait.kind !== "event" || wait.call);
  let text = own.map((wait) => wait.text).join("; ");
  if (stopped) text = `the sub-agent ${stopped.agent}, which is ${stopped.status}`;
  if (held) text = `approval of ${callText(held)}, in a sub-agent`;
  return { text: text && `For ${text}`, isHeld: !!held, hasChildren: children.length > 0 };
}

/** `changed` is called whenever more is known. */
export function listWaits(signal, changed, isOnScreen) {
  let heads = [];
  let known = new Map();
  const isDue = (head) => known.get(head.key)?.seq !== head.seq && isOnScreen(head);

  async function load() {
    for (let head; !signal.aborted && (head = heads.find(isDue)); changed()) {
      const failed = (error) => ({
        text: `Its state cannot be read. ${error.message}`,
        failed: true,
      });
      const found = await describe(head).catch(failed);
      known.set(head.key, { ...found, seq: head.seq });
    }
  }

  const refresh = refresher(signal, load, console.error);
  for (const type of ["scroll", "resize"])
    addEventListener(type, () => refresh(), { capture: true, passive: true, signal });
  every(signal, CHILDREN_MS, () => {
    for (const each of known.values()) if (each.hasChildren || each.failed) each.seq = null;
    refresh();
  });

  return {
    /** `{ text, isHeld }`, once it is known. */
    of(head) {
      const { text, isHeld } = known.get(head.key) ?? {};
      return head.status === "waiting" ? { text, isHeld } : {};
    },

    follow(listed) {
      heads = listed.filter((head) => head.status === "waiting" && head.held.length === 0);
      known = new Map(heads.map(({ key }) => [key, known.get(key) ?? {}]));
      refresh();
    },
  };
}
