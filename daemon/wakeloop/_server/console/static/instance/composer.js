// The box for a message. Its text stays, across a reload too, until the daemon has stored it.

import { randomId, sendMessage } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { kept } from "../lib/kept.js";
import { actionButton } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";

export function composer(page) {
  const { agent, key } = page.instance;
  const [draft, attempt] = ["draft", "attempt"].map((each) => kept(agent, key, each));
  let lastAttempt = attempt.get();

  const keepDraft = () => draft.set(input.value || null);

  async function send() {
    const text = input.value;
    if (!text.trim()) return;
    if (lastAttempt?.text !== text) attempt.set((lastAttempt = { text, id: randomId() }));
    await sendMessage(page.instance, text, lastAttempt.id);
    attempt.set((lastAttempt = null));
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

  return h(".composer", input, button);
}
