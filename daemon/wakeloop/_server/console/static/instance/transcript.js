// The scrolling transcript. It loads the newest messages only, and stays at its end if it is there.

import { h, redraw, sync } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { messageItems } from "./messages.js";

const FIRST_WINDOW = 60;
const NEAR_PX = 40;

export function transcript(page, answer) {
  let wanted = FIRST_WINDOW;
  let isAtEnd = true;
  let keptFromEnd = null; // set while earlier messages load, so that the reader's place holds

  const [earlier, list] = [h(".earlier"), h(".messages")];
  const content = h(".transcript", earlier, list, answer.element);
  const element = h(".scroller", { tabindex: 0, role: "log", "aria-label": "Messages" }, content);

  const isNearEnd = () => element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_PX;
  let lastTop = 0;
  element.addEventListener("scroll", () => {
    if (element.scrollTop < lastTop && !isNearEnd()) isAtEnd = false;
    lastTop = element.scrollTop;
  });
  // Opening a fold, or showing more of a text, must not scroll it out of sight.
  list.addEventListener(
    "click",
    (event) => event.target.closest("summary, .link") && (isAtEnd = false),
  );
  const resized = new ResizeObserver(() => {
    if (!isAtEnd) return;
    element.scrollTo(0, element.scrollHeight);
    lastTop = element.scrollTop; // the reader may scroll up before this scroll's event comes
  });
  for (const box of [content, element]) resized.observe(box);
  page.signal.addEventListener("abort", () => resized.disconnect());

  function showMore() {
    wanted *= 2;
    isAtEnd = false;
    keptFromEnd = element.scrollHeight - element.scrollTop;
    page.refresh();
  }

  /** How much of a message has been scrolled past, if the top of the view is inside it. */
  function shareAbove(message) {
    const { top, height } = message.getBoundingClientRect();
    const share = (element.getBoundingClientRect().top - top) / height;
    return share > 0 && share < 1 ? share : null;
  }

  /** Call `change`, and keep the reader's place in an answer that it draws anew with another height:
   * a streamed one that is now stored, or a stored one whose Markdown has come late. */
  function keepingPlace(change) {
    const answers = () => [...list.querySelectorAll(":scope > .assistant")];
    const before = isAtEnd ? [] : [...answers(), answer.element];
    const index = before.findIndex(shareAbove);
    const share = index >= 0 && shareAbove(before[index]);
    change();
    if (!share || shareAbove(before[index])) return;
    const stored = answers().at(before[index] === answer.element ? -1 : index);
    if (!stored) return;
    const { top, height } = stored.getBoundingClientRect();
    element.scrollTop += top + share * height - element.getBoundingClientRect().top;
  }

  let last = null;
  return {
    element,

    /** How many messages to load. */
    wanted: () => wanted,

    show(state, at, pending) {
      if (keptFromEnd === null && (isNearEnd() || at !== last?.at)) isAtEnd = true;
      // A reader who has scrolled up keeps the messages on show, while new ones arrive below.
      if (last && !isAtEnd) wanted += Math.max(0, state.message_count - last.count);
      last = { at, count: state.message_count };

      const before = state.message_offset;
      const button = () =>
        h("button.button", { onclick: showMore }, `Show earlier messages (${count(before)})`);
      redraw(earlier, before, () => (before ? button() : h("")));
      keepingPlace(() => {
        answer.show(state, !at);
        sync(list, messageItems(state, { signal: page.signal, isLive: !at, pending }));
      });
      if (keptFromEnd !== null) element.scrollTop = element.scrollHeight - keptFromEnd;
      keptFromEnd = null;
    },
  };
}
