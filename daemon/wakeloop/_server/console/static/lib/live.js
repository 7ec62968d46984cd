// Keeping a view current, across a lost network and a daemon's restart.

import { open } from "./api.js";
import { parse } from "./json.js";

const RETRY_MS = [250, 500, 1000, 2000, 3000];
const SILENCE_MS = 25_000; // the feed sends a heartbeat every ten seconds
const PACE_MS = 80;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const backOff = (failures) => sleep(RETRY_MS[failures] ?? RETRY_MS.at(-1));

async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Run `load` now, and again whenever the returned function is called: one run at a time, however
 * many calls. After an outage it tries again by itself. All but the daemon's go to `onError`.
 */
export function refresher(signal, load, onError) {
  let wanted = false;
  let busy = false;

  async function refresh() {
    wanted = true;
    if (busy) return;
    busy = true;
    for (let failures = 0; wanted && !signal.aborted;) {
      wanted = false;
      try {
        await load();
        failures = 0;
      } catch (error) {
        if (error.isOutage) wanted = true;
        if ((!error.isOutage || error.isLocal) && !signal.aborted) onError(error);
        await backOff(failures++);
      }
      await sleep(PACE_MS);
    }
    busy = false;
  }

  refresh();
  return refresh;
}

/** Call `tick` every `ms` while the page is in sight. */
export async function every(signal, ms, tick) {
  for (await sleep(ms); !signal.aborted; await sleep(ms)) {
    await untilVisible();
    tick();
  }
}

/**
 * Follow the feed. `on.open` is called at each connection, after which the view should load again,
 * since nothing missed is replayed. With `restMs` it hangs up for that long after each commit, so a
 * busy daemon cannot flood the page. A hidden tab hangs up too: a browser allows six connections.
 */
export async function follow(signal, query, on, { restMs = 0 } = {}) {
  for (let failures = 0; !signal.aborted;) {
    await untilVisible();
    const line = new AbortController();
    const hangUp = () => line.abort();
    addEventListener("visibilitychange", hangUp, { signal: line.signal });
    let silence = setTimeout(hangUp, SILENCE_MS);
    try {
      const reply = await open("feed", { query, signal: AbortSignal.any([signal, line.signal]) });
      failures = 0;
      on.open();
      for await (const { name, data } of events(reply.body)) {
        clearTimeout(silence);
        silence = setTimeout(hangUp, SILENCE_MS);
        if (data) on[name]?.(parse(data));
        if (data && restMs) break;
      }
    } catch (error) {
      if (error.status === 404) on.open(); // its agent has gone, which the view will say
    }
    clearTimeout(silence);
    hangUp();
    await Promise.all([backOff(failures++), sleep(restMs)]);
  }
}

async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (unread + chunk.value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const lines = block.split("\n");
      const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      yield { name: field("event: ") ?? "commit", data: field("data: ") };
    }
  }
}
