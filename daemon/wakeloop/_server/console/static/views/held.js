// Every held call of every agent, the oldest first.

import { request } from "../lib/api.js";
import { commitsAfter } from "../lib/log.js";
import { heldId } from "../parts/approvals.js";

const MOST_LOOKUPS = 100; // in one load

async function heldInstances(agent) {
  const heads = [];
  let cursor;
  do {
    const query = { status: "held", limit: 1000, cursor };
    const page = await request(`agents/${encodeURIComponent(agent)}`, { query });
    heads.push(...page.instances);
    cursor = page.next;
  } while (cursor);
  return heads;
}

/** Returns a function from an overview to what an `approvalList` shows. */
export function heldCalls() {
  let times = new Map();
  let last = null;

  /** When the call was held. If its instance has changed since, only the log knows. */
  async function heldAt({ instance, call }, canLookUp) {
    if (call.since === instance.seq || !canLookUp()) return instance.updated;
    const [commit] = await commitsAfter(instance, call.since - 1, 1).catch(() => []);
    return commit?.time ?? instance.updated;
  }

  return async ({ agents, held: newest }) => {
    // Any change to an instance with a held call changes the total or the newest of them.
    const print = JSON.stringify([
      newest.total,
      newest.instances.map((h) => [h.agent, h.key, h.seq]),
    ]);
    if (print === last?.print) return last.held;

    const names = agents.filter((agent) => agent.held).map((agent) => agent.name);
    const isWhole = newest.instances.length >= newest.total;
    const heads = isWhole ? newest.instances : (await Promise.all(names.map(heldInstances))).flat();
    const held = heads
      .toReversed()
      .flatMap((instance) => instance.held.map((call) => ({ instance, call })));

    let lookups = 0;
    const timed = async (each) => {
      const id = heldId(each);
      each.time = times.get(id) ?? Date.parse(await heldAt(each, () => lookups++ < MOST_LOOKUPS));
    };
    await Promise.all(held.map(timed));
    times = new Map(held.map((each) => [heldId(each), each.time]));
    last = { print, held: held.sort((a, b) => a.time - b.time) };
    return held;
  };
}
