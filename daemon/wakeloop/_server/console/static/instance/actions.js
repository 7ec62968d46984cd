// What an operator can do to an instance.

import { about, control, randomId } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isStopped, oneLine } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { instanceLink } from "../lib/routes.js";
import { ask, checkbox, choices, field } from "../parts/dialog.js";
import { actionButton, toast } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";
import { erase } from "./erasing.js";

const WATCH_MS = 60_000;

/** Apply a control, and return `said` with a word on when it takes effect. */
async function steer(page, action, said, fields) {
  const state = await control(page.instance, action, fields).finally(page.refresh);
  const passesPause = state.status === "paused" && ["interrupt", "cancel-tools"].includes(action);
  const waits = isStopped(state) && action !== "pause" && !passesPause && state.pending > 0;
  return waits ? "Stored. It applies when the instance is resumed." : said;
}

/** A resume can fail at once, as a hook does, or some time later, as a model call does. */
export async function resume(page, said, fields) {
  const [before, until] = [page.seq, performance.now() + WATCH_MS];
  const failure = ({ error, seq }) =>
    error && seq > before && `It failed again. ${oneLine(error.message, 300)}`;
  const state = await control(page.instance, "resume", fields).finally(page.refresh);
  if (failure(state)) throw new Error(failure(state));
  page.onState = (later) => {
    if (later.seq < state.seq) return;
    const isOver = later.status === "idle" || performance.now() > until;
    if (!isOver && failure(later)) toast(failure(later), "failed");
    if (isOver || failure(later)) page.onState = null;
  };
  page.refresh();
  return said;
}

function sendEvent(page) {
  const id = randomId();
  ask({
    title: "Send a test event",
    about: "It goes straight to this instance, past sources and routes, and fires its hooks.",
    fields: [
      h(
        ".pair",
        field("Type", "type", { value: "test", required: true }),
        field("Into", "into", {
          value: "inbox",
          required: true,
          hint: "The key of ext that it lands in",
        }),
      ),
      field("Text", "text", { rows: 2, hint: "What the model reads" }),
      field("Data", "data", { rows: 4, code: true, placeholder: "JSON, optional" }),
      checkbox("Its author is trusted", "trusted"),
    ],
    confirm: "Send the event",
    async submit({ data, trusted, ...fields }) {
      const parsed = data.trim() ? parseTyped(data, "The data") : null;
      const body = { ...fields, id, data: parsed, trusted: !!trusted };
      await about(page.instance, "events", { method: "POST", body }).finally(page.refresh);
      return "The event is stored.";
    },
  });
}

const restart = (page) =>
  ask({
    title: "Restart",
    about: "This cancels its work and empties the transcript. Its ext, timers and log stay.",
    fields: field("First message", "content", { rows: 3, placeholder: "Optional" }),
    confirm: "Restart it",
    danger: true,
    submit: ({ content }) =>
      steer(page, "restart", "Restarted.", { content: content.trim() ? content : null }),
  });

const DRY =
  "No tool runs and nothing is sent. A call gets the result that the original got, or waits for you to answer. Model calls are real, and are paid for.";
const KINDS = [
  ["dry", "A dry copy", DRY],
  [
    "live",
    "A live copy",
    "Its tools really run, and it can send. It may repeat what the original did.",
  ],
];

export const fork = ({ instance, isDry }, at) =>
  ask({
    title: `Fork at commit ${at}`,
    about: "The copy starts paused, with no claim on this one's children, aliases or conversation.",
    fields: [
      isDry ? h("p", `A copy of a dry copy is dry too. ${DRY}`) : choices("kind", KINDS),
      field("New key", "to", { value: `${instance.key}-fork-${at}`, required: true }),
    ],
    confirm: "Make the fork",
    async submit({ to, kind }) {
      const body = { to, at, dry: kind !== "live" };
      await about(instance, "fork", { method: "POST", query: { messages: 0 }, body });
      location.hash = instanceLink({ ...instance, key: to });
    },
  });

function eraseButton(page) {
  const button = actionButton(".quiet", icon("erase"), () => erase(page.instance));
  return Object.assign(button, { ariaLabel: "Erase", title: "Erase" });
}

/** Items for `sync`: only the actions that make sense now. The past can only be forked. */
export function actions(page, state, isLive) {
  const item = (id, kind, label, work, data = label) => [
    id,
    data,
    () => actionButton("", [icon(kind), label], work),
  ];
  const now = (action, kind, label, said) =>
    item(label, kind, label, () => steer(page, action, said));
  const forking = page.can("write") && item("fork", "fork", "Fork", () => fork(page, page.seq));
  if (!isLive) return [forking];

  const canSteer = page.can("steer");
  const inRun = state.run_number > 0 && !state.outcome;
  const hasCalls = state.calls.length + state.running.length > 0;
  const resumed = state.error ? "Trying again…" : "Resumed.";
  const hold = isStopped(state)
    ? item("hold", "resume", "Resume", () => resume(page, resumed), resumed)
    : item("hold", "pause", "Pause", () => steer(page, "pause", "Paused."));
  return [
    canSteer &&
      hasCalls &&
      now("cancel-tools", "cancel", "Cancel pending tools", "The calls are cancelled."),
    page.can("interrupt") && inRun && now("interrupt", "interrupt", "Interrupt", "Interrupted."),
    canSteer && hold,
    page.can("write") && item("event", "event", "Send event", () => sendEvent(page)),
    canSteer && item("restart", "restart", "Restart", () => restart(page)),
    forking,
    page.can("erase") && ["erase", null, () => eraseButton(page)],
  ];
}
