// One message of a transcript: a user's, an answer, events, or the summary that a compaction left.

import { h } from "../lib/dom.js";
import { findLast } from "../lib/log.js";
import { instanceLink } from "../lib/routes.js";
import { can } from "../lib/session.js";
import { badge, fold, longText, name } from "../parts/basics.js";
import { actionButton } from "../parts/feedback.js";
import { isParsed, markdown } from "./answers.js";
import { readEvents, readSummary } from "./wording.js";

const SPEAKERS = { user: "User", assistant: "Model" };

/** Text past `longest` characters waits behind a button. */
export function content({ content }, selector = ".text", longest = undefined) {
  const part = (each) => {
    if (each.type === "text") return each.text && longText(selector, each.text, longest);
    if (each.url) return h("p.muted", "An image, not loaded from ", name(each.url));
    return h("img", {
      src: `data:${each.media_type};base64,${each.data}`,
      alt: "An image in the message",
    });
  };
  return (typeof content === "string" ? [{ type: "text", text: content }] : content).map(part);
}

function event(each, mark) {
  if (typeof each === "string") return longText("p.muted.small", each);
  const title = each.tag === "request" ? "Request" : "Event";
  return h(
    "article.message.event",
    h("header", title, h("span.mono", name(each.source), " · ", name(each.type)), mark),
    each.text && longText(".text", each.text),
  );
}

/** `note` marks a message that the model has not seen yet. */
export function spoken(message, note = "") {
  const mark = () => note && badge(note, "waiting");
  const events = readEvents(message);
  if (events)
    return h(
      ".stack.events",
      events.map((each) => event(each, mark())),
    );

  const speaker = h("header", SPEAKERS[message.role] ?? "Tool", mark());
  const article = (body) => h(`article.message.${message.role}`, speaker, body);
  if (message.hidden)
    return article(fold(".small.muted", "Hidden context", () => content(message)));
  if (message.role !== "assistant") return article(content(message));
  // An answer is never folded: somebody may be reading it as it is written.
  if (!isParsed(message)) return article(content(message, ".text", Infinity));
  const { body, toggle } = markdown(message.text);
  speaker.append(toggle);
  const parts = typeof message.content === "string" ? [] : message.content;
  return article([body, content({ content: parts.filter((part) => part.type !== "text") })]);
}

/** `locate` gives the link to a state that still has the messages. */
function cut(title, locate, ...more) {
  const show = async () => void (location.hash = await locate());
  const button = actionButton(".small", "Show the earlier messages", show);
  return h("article.cut", h("header", h("strong", title), can("inspect") && button), more);
}

export const restarted = (state) =>
  cut("Restarted", () => instanceLink(state, { at: state.restart_seq - 1 }));

export function compacted(message, latestState) {
  const holds = (messages) => messages?.some((each) => each.content === message.content);
  async function locate() {
    const state = latestState();
    const found = await findLast(state, state.seq, (r) => holds(r.rewrite ?? r.transcript));
    if (!found) throw new Error("The log no longer has those messages: its agent has max_log=.");
    const { commit, record } = found;
    return record.type === "fork"
      ? instanceLink({ agent: state.agent, key: record.key }, { at: record.seq })
      : instanceLink(state, { at: commit.seq - 1 });
  }
  const summary = () => longText(".text", readSummary(message));
  return cut(
    "Compacted",
    locate,
    fold(".small.muted", "The summary that the model reads", summary),
  );
}
