// Finding records in an instance's log.

import { about } from "./api.js";

/** The commits after `after`, oldest first. */
export const commitsAfter = async (instance, after, limit) =>
  (await about(instance, "log", { query: { after, limit } })).commits;

/** `{ commit, record }` for the newest record that `matches`, in commit `seq` or before, or null. */
export async function findLast(instance, seq, matches) {
  for (let before = seq + 1, limit = 20; before; limit = Math.min(limit * 5, 1000)) {
    const { commits, next } = await about(instance, "log", { query: { before, limit } });
    for (const commit of commits) {
      const record = commit.records.findLast(matches);
      if (record) return { commit, record };
    }
    before = next;
  }
  return null;
}
