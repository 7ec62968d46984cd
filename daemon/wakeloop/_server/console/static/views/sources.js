// Each source's health, and the answer to "my webhook did nothing".

import { request } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { ago, badge, empty, name, problem } from "../parts/basics.js";
import { explainEvent } from "../parts/causes.js";
import { actionButton } from "../parts/feedback.js";

const UNROUTED_EVERY_MS = 10_000;
const OUTCOMES = {
  stored: "stored",
  duplicate: "duplicate",
  ignored: "with no route",
  spooled: "spooled",
  refused: "refused",
};

function health({ failing, refusals, last_accepted: accepted }) {
  if (failing) return badge("failing", "failed");
  if (refusals.length && !(new Date(accepted) > new Date(refusals[0].time)))
    return badge("refusing", "waiting");
  return accepted ? badge("healthy", "running") : badge("no events yet", "idle");
}

const trouble = ({ time, status = "error", cause, id }) =>
  h(
    "li",
    h("code", status),
    h("span", name(cause), id && h("span.muted.mono.small", " id ", name(id))),
    h("span.muted.small", ago(time)),
  );

const unroutedType = ({ type, count: times, time, id, reasons }) =>
  h(
    "li",
    h("code", name(type)),
    h(
      "span",
      `${count(times)} with no route. `,
      name(reasons.join(" ")),
      h("span.muted.mono.small", " latest id ", name(id)),
    ),
    h("span.muted.small", ago(time)),
  );

/** The types that arrived and matched no route. The search is costly, so it is seldom repeated. */
export function unroutedLists() {
  const lists = new Map();
  let last = { print: "", time: -Infinity };

  async function load() {
    try {
      const { types } = await request("events/unrouted");
      for (const [source, list] of lists) {
        const own = types.filter((each) => each.source === source);
        const label = { "aria-label": "Deliveries with no route" };
        redraw(list, own, () => h("ul.plain.unrouted", label, own.map(unroutedType)));
      }
    } catch (error) {
      last.print = "";
      for (const list of lists.values()) redraw(list, error.message, () => problem(error));
    }
  }

  /** Returns each source's list by its name. They fill when the answer comes. */
  return (sources) => {
    const having = sources.filter((source) => source.counts.ignored);
    for (const source of having) if (!lists.has(source.name)) lists.set(source.name, h(""));
    const print = having.map((source) => `${source.name} ${source.counts.ignored}`).join();
    if (print && print !== last.print && performance.now() - last.time > UNROUTED_EVERY_MS) {
      last = { print, time: performance.now() };
      load();
    }
    return lists;
  };
}

function sourceRow(source, unrouted) {
  const counts = Object.entries(OUTCOMES)
    .filter(([outcome]) => source.counts[outcome])
    .map(([outcome, words]) => `${count(source.counts[outcome])} ${words}`);
  const troubles = [source.last_error, ...source.refusals].filter(Boolean);
  return h(
    "article.source",
    h(
      "header",
      h("strong", name(source.name)),
      health(source),
      h(
        "span.muted.mono.small",
        source.kind === "push" ? `POST /webhooks/${source.name}` : "pull source",
      ),
      h(
        "span.muted.small.end",
        counts.join(" · "),
        source.last_accepted && [" · last accepted ", ago(source.last_accepted)],
      ),
    ),
    troubles.length > 0 &&
      h("ul.plain.refusals", { "aria-label": "Recent refusals" }, troubles.map(trouble)),
    source.counts.ignored > 0 && unrouted,
  );
}

/** Items for `sync`. */
export function sourceRows(sources, unrouted) {
  const none = () =>
    empty(
      "No sources",
      "A ",
      h("code", "Route"),
      " in the app connects a webhook, a mailbox or a schedule to an agent.",
    );
  if (!sources.length) return [["none", null, none]];
  return sources.map((source) => [
    `source ${source.name}`,
    source,
    () => sourceRow(source, unrouted.get(source.name)),
  ]);
}

export function eventLookup() {
  const input = h("input.input", {
    "aria-label": "An event's id",
    placeholder: "A delivery or event id",
    required: true,
  });
  const button = actionButton(
    "",
    "Trace",
    () => input.reportValidity() && explainEvent(input.value.trim()),
  );
  function onsubmit(event) {
    event.preventDefault();
    button.click();
  }
  return h("form.inline", { onsubmit }, input, button);
}
