// The answer that the model is writing. It gives way to the stored one when that is on show.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";

const ENDS_A_CALL = new Set(["response", "error", "retry", "cancelled", "model_call", "deleted"]);

export function streamedAnswer() {
  const text = h(".text", { dir: "auto" });
  const element = h(
    "article.message.assistant.streaming",
    { hidden: true },
    h("header", "Model"),
    text,
  );
  let since = 0; // the commit that began the call whose text this is
  let ended = 0; // calls that began before this commit are over

  return {
    element,

    hearToken(token) {
      if (token.since < Math.max(since, ended)) return;
      if (token.since > since) text.replaceChildren();
      since = token.since;
      text.append(visible(token.text));
    },

    /** A chat token gets a commit's `messages`, and none of its records. */
    hearCommit({ seq, status, records, messages = [] }) {
      const isAnswered =
        ["idle", "waiting", "failed"].includes(status) ||
        messages.some(({ role }) => role === "assistant");
      if (isAnswered || records.some((record) => ENDS_A_CALL.has(record.type))) ended = seq;
      if (status === "deleted") since = ended = 0;
    },

    show(state, isLive) {
      const isAsking =
        state.status === "running" && state.calls.length + state.running.length === 0;
      const isOver = since < ended && state.seq >= ended;
      if (isLive && (isOver || (state.status === "idle" && state.seq > since)))
        text.replaceChildren();
      element.hidden = !isLive || !(isAsking || text.firstChild);
    },
  };
}
