// A held call, with the three answers to it. Once answered, the card says how.

import { definitionOf } from "../lib/agents.js";
import { about, control } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { callText, isStopped, oneLine, pretty } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { commitsAfter } from "../lib/log.js";
import { can } from "../lib/session.js";
import { argumentList, badge, dryTag, instanceName, longText, name } from "./basics.js";
import { ask, field } from "./dialog.js";
import { actionButton, aimed } from "./feedback.js";
import { icon } from "./icons.js";

const COMMITS_SEARCHED = 200;
const LATER = "It applies when the instance is resumed.";
const GONE = { label: "no longer held", tone: "idle", text: "It was answered or cancelled." };
const REMOVED = "The app no longer has its agent, so it cannot be answered.";

const verdict = (approve, text) =>
  approve ? { label: "approved", tone: "running", text } : { label: "denied", tone: "idle", text };

/** What the record did to the call, if anything. */
function outcomeIn(record, call) {
  if (record.type === "control" && record.call?.id === call.id) {
    const isEdited = callText(record.call) !== callText(call);
    const edit = isEdited ? `, as ${oneLine(callText(record.call))}` : "";
    return verdict(
      record.name === "approve",
      `Answered by ${record.by ?? "somebody else"}${edit}.`,
    );
  }
  if (record.type === "cancelled" && record.inject?.some((m) => m.tool_call_id === call.id)) {
    return { label: "cancelled", tone: "idle", text: "It did not run." };
  }
  if (record.type === "patch" && Object.hasOwn(record.calls ?? {}, call.id)) {
    const { type, by } = record.calls[call.id];
    if (type === "approve") return verdict(true, `Answered by ${by ?? `the hook ${record.hook}`}.`);
    return { label: "changed", tone: "idle", text: `The hook ${record.hook} ruled on it again.` };
  }
  return null;
}

/** A stopped instance still lists a call as held while its answer waits. */
async function pendingAnswer(instance, call) {
  const { inputs } = await about(instance, "pending").catch(() => ({ inputs: [] }));
  const answer = inputs.find((input) => input.call === call.id);
  return answer && verdict(answer.text.startsWith("approve"), `Answered. ${LATER}`);
}

export function approval(instance, call, changed, { named = false } = {}) {
  const { agent, key } = instance;
  const where = `${agent} / ${key}`;
  let outcome = null;
  let isAnswering = false;

  function conclude(latest) {
    outcome = latest;
    const hadFocus = element.contains(document.activeElement);
    element.style.minHeight = `${element.getBoundingClientRect().height}px`;
    element.dataset.tone = outcome.tone;
    element.classList.add("answered");
    header.firstChild.replaceWith(badge(outcome.label, outcome.tone));
    [footer.hidden, barred.hidden] = [false, true];
    fill(footer, h("p.outcome", name(outcome.text)));
    if (hadFocus) element.focus({ preventScroll: true });
  }

  // `since` makes the daemon refuse the answer if the call is no longer the one that was shown.
  async function answer(fields) {
    const path = `calls/${encodeURIComponent(call.id)}`;
    const what = oneLine(callText({ ...call, args: fields.args ?? call.args }), 300);
    isAnswering = true;
    try {
      const state = await control(instance, path, { since: call.since, ...fields });
      const waits =
        isStopped(state) && state.calls.some((c) => c.id === call.id && c.since === call.since);
      const yours = fields.args ? `Answered by you, as ${what}.` : "Answered by you.";
      conclude({ ...verdict(fields.approve, waits ? `${yours} ${LATER}` : yours), waits });
      return `${fields.approve ? "Approved" : "Denied"} ${what} on ${where}.${waits ? ` ${LATER}` : ""}`;
    } finally {
      isAnswering = false;
      changed();
    }
  }

  const edit = () =>
    ask({
      title: ["Edit ", name(call.name), " on ", name(where)],
      about: "It runs with these arguments, and the model is told that they were changed.",
      fields: field("Arguments", "args", { value: pretty(call.args), rows: 9, code: true }),
      confirm: "Approve with these",
      isFinal: true,
      submit: ({ args }) =>
        answer({ approve: true, args: parseTyped(args, "The arguments", { object: true }) }),
    });

  const deny = () =>
    ask({
      title: ["Deny ", name(call.name), " on ", name(where)],
      about: "The call does not run. The model reads your reason, and decides again.",
      fields: [argumentList(call.args), field("Reason", "reason", { placeholder: "Optional" })],
      confirm: "Deny the call",
      danger: true,
      isFinal: true,
      submit: ({ reason }) => answer({ approve: false, reason: reason || null }),
    });

  const header = h(
    "header",
    badge("needs approval", "waiting"),
    h("strong.mono", name(call.name)),
    named ? instanceName(instance) : dryTag(instance),
  );
  const footer = h(
    "footer",
    (can("approve") || instance.approvable?.includes(call.id)) && [
      aimed(actionButton(".primary", [icon("check"), "Approve"], () => answer({ approve: true }))),
      can("approve") && aimed(h("button.button", { onclick: edit }, "Edit")),
      aimed(h("button.button", { onclick: deny }, "Deny")),
    ],
  );
  const barred = h("p.muted", { hidden: true }, REMOVED);
  const element = h(
    "article.notice.approval",
    { "data-tone": "waiting", tabindex: -1 },
    header,
    call.reason && longText("p", call.reason),
    argumentList(call.args),
    footer,
    barred,
  );

  return {
    element,

    /** The call is held, by an instance with this status. */
    async showHeld(status) {
      if (outcome) return;
      const isRemoved = (await definitionOf(agent).catch(() => null))?.removed;
      const found =
        isStopped({ status }) && can("inspect") && (await pendingAnswer(instance, call));
      if (outcome || isAnswering) return;
      if (found) conclude({ ...found, waits: true });
      footer.hidden = !found && !!isRemoved;
      barred.hidden = !footer.hidden;
    },

    /** The call is no longer held. If it was not answered here, the log says what became of it. */
    async showClosed() {
      if (outcome && !outcome.waits) return;
      if (!isAnswering) conclude(GONE);
      if (!can("inspect")) return;
      const commits = await commitsAfter(instance, call.since, COMMITS_SEARCHED).catch(() => []);
      const records = commits.flatMap((commit) => commit.records);
      const found = records.map((record) => outcomeIn(record, call)).find(Boolean);
      if (!outcome || outcome === GONE) conclude(found ?? GONE);
    },
  };
}
