// A model's answers as Markdown. The daemon parses them, and only these elements are ever built.

import { about } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { sleep } from "../lib/live.js";

const TAGS = new Set(
  "p pre code em strong s a ul ol li blockquote hr table thead tbody tr th td".split(" "),
);
const MAY_BE_MARKDOWN = /[\n*_`~[<\\]|^\s*([-+#>]|\d+[.)])/;
const PATIENCE_MS = 1000;
const MOST_KEPT = 10_000;

/** By an answer's text: its tree, or null if it is to be shown as it is. */
const trees = new Map();
const requests = new Map();

const isMissing = ({ role, text }) =>
  role === "assistant" && MAY_BE_MARKDOWN.test(text) && !trees.has(text);

export const isParsed = (message) => !!trees.get(message.text);

/** Fetch the trees of a state's answers. If that is slow, go on, and call `late` once they come. */
export async function parseAnswers(state, at, late) {
  if (trees.size > MOST_KEPT + state.messages.length) trees.clear();
  const id = JSON.stringify([state.agent, state.key]);
  const [first, last] = [
    state.messages.findIndex(isMissing),
    state.messages.findLastIndex(isMissing),
  ];
  if (first < 0 || requests.has(id)) return;

  async function fetchTrees() {
    const query = { at, before: state.message_offset + last + 1, messages: last - first + 1 };
    try {
      const { answers } = await about(state, "markdown", { query });
      for (const { text, tree } of answers) trees.set(text, tree);
      if (answers.length) late();
    } catch (error) {
      console.warn("Answers are shown as plain text until they can be parsed.", error);
    }
    requests.delete(id);
  }
  requests.set(id, fetchTrees());
  await Promise.race([requests.get(id), sleep(PATIENCE_MS)]);
}

function build(node) {
  if (typeof node === "string") return visible(node);
  const [tag, { href, start, align }, ...nodes] = node;
  const children = nodes.map(build);
  const level = /^h([1-6])$/.exec(tag)?.[1];
  if (level) return h(`h${Math.min(6, Number(level) + 2)}`, children); // below the page's own
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(href))
    return h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, children);
  if (tag === "a" || !TAGS.has(tag)) return h("span", children);
  if (tag === "table") return h(".scrolls", { tabindex: 0 }, h("table", children));
  return h(tag === "pre" ? "pre.code" : tag, { start, "data-align": align }, children);
}

/** A parsed answer's body, and a button that swaps it for the text as the model wrote it. */
export function markdown(text) {
  const body = h(".text.markdown", { dir: "auto" }, trees.get(text).map(build));
  function onclick() {
    const isMarkdown = body.classList.toggle("markdown");
    toggle.ariaPressed = String(!isMarkdown);
    fill(body, isMarkdown ? (trees.get(text)?.map(build) ?? visible(text)) : visible(text));
  }
  const toggle = h("button.link.end", { "aria-pressed": "false", onclick }, "Plain text");
  return { body, toggle };
}
