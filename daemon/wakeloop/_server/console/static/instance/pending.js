// Inputs that are stored and not yet applied. They follow the transcript, and can be withdrawn.

import { about, sender } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, isStopped } from "../lib/format.js";
import { ago, badge, longText } from "../parts/basics.js";
import { ask } from "../parts/dialog.js";

const PAGE = 20;
const CUT_AT = 2000; // the daemon lists this many characters of each
const BRIEF_MS = 2000; // a running instance applies most inputs sooner, and they would only flicker
const TITLES = {
  message: "User",
  event: "Event",
  match: "Event",
  ext: "A change to ext",
  control: "Control",
  tool_result: "Result",
};

const withdraw = (page, input) =>
  ask({
    title: "Withdraw this input?",
    about: "It is never applied, and its text is not kept. The log notes that it was withdrawn.",
    fields: input.text && longText("pre.code", input.text),
    confirm: "Withdraw it",
    danger: true,
    isFinal: true,
    async submit() {
      const path = `pending/${encodeURIComponent(input.id)}`;
      const options = { method: "DELETE", query: { messages: 0, by: sender() } };
      await about(page.instance, path, options).finally(page.refresh);
      return "Withdrawn.";
    },
  });

function card(page, input, label, canWithdraw) {
  const onclick = () => withdraw(page, input);
  return h(
    "article.message.pending",
    h(
      "header",
      TITLES[input.type] ?? input.type,
      badge(label, "waiting"),
      ago(input.time),
      canWithdraw && h("button.button.small.end", { onclick }, "Withdraw"),
    ),
    input.text && longText(".text", input.text),
    [...input.text].length >= CUT_AT && h("p.muted.small", "Only its start is shown."),
  );
}

/** Returns a function from the present state to its pending `inputs`, and their `items`. */
export function pendingInputs(page) {
  let wanted = PAGE;

  function onclick() {
    wanted *= 4;
    page.refresh();
  }

  return async (state) => {
    const inputs = [];
    let total = state.pending;
    while (inputs.length < Math.min(wanted, total)) {
      const query = { offset: inputs.length, limit: Math.min(wanted - inputs.length, 1000) };
      const reply = await about(page.instance, "pending", { query });
      inputs.push(...reply.inputs);
      total = reply.inputs.length ? reply.total : inputs.length;
    }
    const waits = isStopped(state) || state.waiting.some((wait) => wait.kind === "daemon");
    const shown = inputs.filter((each) => waits || Date.now() - Date.parse(each.time) > BRIEF_MS);
    const label = isStopped(state) ? "queued until resumed" : "queued";
    const item = (input) => {
      const canWithdraw = input.can_be_withdrawn && page.can("steer");
      const draw = () => card(page, input, label, canWithdraw);
      return [`pending ${input.id}`, [label, canWithdraw], draw];
    };
    const rest = shown.length && total - inputs.length;
    const more = () => h("button.button", { onclick }, `Show more queued inputs (${count(rest)})`);
    return { inputs, items: [...shown.map(item), rest > 0 && ["more pending", rest, more]] };
  };
}
