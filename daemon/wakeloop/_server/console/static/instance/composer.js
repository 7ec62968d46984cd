// The box for a message. Its text stays, across a reload too, until the daemon has stored it.

import { randomId, sendMessage } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isStopped } from "../lib/format.js";
import { kept } from "../lib/kept.js";
import { actionButton } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";

export function composer(page) {
  const { agent, key } = page.instance;
  const [draft, attempt, queued] = ["draft", "attempt", "queued"].map((each) =>
    kept(each, agent, key),
  );
  let lastAttempt = attempt.get();
  let willWait = false;

  const keepDraft = () => draft.set(input.value || null);

  async function send() {
    const text = input.value;
    if (!text.trim()) return;
    if (lastAttempt?.text !== text) attempt.set((lastAttempt = { text, id: randomId() }));
    await sendMessage(page.instance, text, lastAttempt.id);
    attempt.set((lastAttempt = null));
    if (willWait) queued.set([...(queued.get() ?? []), text]);
    if (input.value.startsWith(text)) input.value = input.value.slice(text.length);
    keepDraft();
    page.refresh();
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    button.click();
  }

  const input = h("textarea.input", {
    rows: 1,
    dir: "auto",
    "aria-label": "Message",
    placeholder: "Send a message",
    onkeydown,
    oninput: keepDraft,
  });
  input.value = draft.get() ?? "";
  const button = actionButton(".primary", [icon("send"), "Send"], send);

  return {
    element: h(".composer", input, button),

    /** The messages sent from here that wait for a resume, given the instance's present state. */
    waiting(state) {
      willWait = isStopped(state);
      if (!willWait) queued.set(null);
      return state.pending ? (queued.get() ?? []).slice(-state.pending) : [];
    },
  };
}
