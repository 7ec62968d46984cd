// The agents' definitions, as the daemon last gave them.

import { request } from "./api.js";
import { session } from "./session.js";

let latest = null;
session.addEventListener("ended", () => (latest = null));

export async function loadAgents() {
  const asking = request("agents").then((reply) => reply.agents);
  latest ??= asking;
  try {
    const agents = await asking;
    latest = asking;
    return agents;
  } catch (error) {
    if (latest === asking) latest = null;
    throw error;
  }
}

/** By its present name or a former one. Undefined if there is no such agent. */
export async function definitionOf(name) {
  const agents = await (latest ?? loadAgents());
  return agents.find((each) => each.name === name || each.formerly?.includes(name));
}
