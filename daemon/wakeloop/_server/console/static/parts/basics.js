// Small pieces that every view uses.

import { focusNear, h } from "../lib/dom.js";
import { clock, count, pretty, relative, visible } from "../lib/format.js";
import { instanceLink } from "../lib/routes.js";

const LONGEST_TEXT = 4000;
const MOST_LINES = 1000;
const MARKS = { "+": "ins", "-": "del", " ": "span", "@": "span.muted" };

export const STATUSES = ["running", "waiting", "idle", "paused", "failed"];

/** `tone` is a status, whose colour it takes. */
export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, text);

export const dryTag = ({ dry }) =>
  dry && h("span.tag.dry", { title: "A dry copy: no tool runs, and nothing is sent" }, "dry");

/** Somebody else's short text, kept from reordering what is around it. */
export const name = (text) => h("bdi", visible(text));

/** A key or a call, which has few spaces and is never cut short: it wraps after its punctuation. */
export const wrappingName = (key) =>
  h(
    "bdi",
    visible(key)
      .split(/(?<=[/_.:@#(=])/)
      .map((part) => [part, h("wbr")]),
  );

export const notice = (tone, label, text) =>
  h("article.notice", { "data-tone": tone }, h("header", badge(label, tone), h("span", text)));

export const instanceName = (instance, query) =>
  h(
    "a.instance-name",
    { href: instanceLink(instance, query) },
    h("span.muted", `${instance.agent} / `),
    wrappingName(instance.key),
    instance.dry && [" ", dryTag(instance)],
  );

/** Somebody else's text of any length. Past a few screens, the rest waits behind a button. */
export function longText(selector, text, longest = LONGEST_TEXT) {
  const block = h(selector, { dir: "auto" }, visible(text.slice(0, longest)));
  if (text.length > longest) {
    const onclick = () => {
      block.replaceChildren(visible(text));
      focusNear(block);
    };
    block.append("… ", h("button.link", { onclick }, `Show all ${count(text.length)} characters`));
  }
  return block;
}

export const json = (value) => longText("pre.code", pretty(value));

/** The lines of a diff, each of which begins with its mark. Many wait behind a button. */
export function diffLines(lines) {
  const block = h("pre");
  // A carriage return is spelled out only where some lines lack one.
  const isCrlf = lines.every((each) => each.startsWith("@") || each.endsWith("\r"));
  function line(each) {
    const text = each.slice(1, isCrlf && each.endsWith("\r") ? -1 : undefined);
    const element = longText(MARKS[each[0]] ?? "span", text);
    element.dir = "ltr";
    return element;
  }
  function show(start, end) {
    for (const each of lines.slice(start, end)) block.append(line(each));
    if (end >= lines.length) return;
    function onclick() {
      button.remove();
      show(end, end * 4);
      focusNear(block);
    }
    const button = h("button.link", { onclick }, `Show more lines (${count(lines.length - end)})`);
    block.append(button);
  }
  show(0, MOST_LINES);
  return block;
}

/** Never cut short, so that a call's buttons come after all that they approve. */
export function argumentList(args) {
  const isProse = (value) => typeof value === "string" && value.includes("\n");
  const argument = ([key, value]) => [
    h("dt.mono", name(key)),
    h("dd", isProse(value) ? h("pre.lines-of-text", visible(value)) : h("pre", pretty(value))),
  ];
  const entries = Object.entries(args);
  return entries.length > 0 && h("dl.arguments", entries.map(argument));
}

function moment(selector, time, format) {
  const [datetime, title] = [new Date(time).toISOString(), new Date(time).toLocaleString()];
  return h(selector, { datetime, title }, format(datetime));
}

export const ago = (time) => moment("time.relative", time, relative);

export const timeOfDay = (time) => moment("time", time, clock);

setInterval(() => {
  for (const time of document.querySelectorAll("time.relative")) {
    const text = relative(time.getAttribute("datetime"));
    if (time.textContent !== text) time.textContent = text;
  }
}, 1000);

export const empty = (title, ...help) => h(".empty", h("strong", title), h("p", help));

export const loading = () =>
  h(".loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

export const problem = (error) => h("p.problem", { role: "alert" }, visible(error.message));

/** A fold whose content is made when it is first opened. `draw` may be async. */
export function fold(selector, summary, draw) {
  const body = h(".fold-body");
  let drawn = false;
  async function ontoggle() {
    if (!details.open || drawn) return;
    drawn = true;
    body.replaceChildren(loading());
    try {
      body.replaceChildren(h("", await draw()));
    } catch (error) {
      drawn = false;
      body.replaceChildren(problem(error));
    }
  }
  const details = h(`details${selector}`, { ontoggle }, h("summary", summary), body);
  return details;
}

/** The page's search, which the key / moves the focus to. */
export function searchBox(label, value, signal, oninput) {
  const box = h("input.input.search", {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    oninput,
  });
  function onkeydown(event) {
    if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
    event.preventDefault();
    box.focus();
  }
  addEventListener("keydown", onkeydown, { signal });
  return box;
}

export const removedNotice = (agent) =>
  notice("paused", "agent removed", [
    ["The app no longer has this agent, so its instances do not run. To run them, give an agent "],
    [h("code", "formerly=", name(JSON.stringify(agent))), "."],
  ]);

/** Buttons of which one is pressed. `options` maps each value to its label. */
export function segments(label, options, chosen, choose) {
  const button = ([value, text]) =>
    h(
      "button",
      {
        "aria-pressed": String(value === chosen),
        "data-value": value,
        onclick: () => choose(value),
      },
      text,
    );
  return h(".segments", { role: "group", "aria-label": label }, options.map(button));
}
