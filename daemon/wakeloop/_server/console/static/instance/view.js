// One instance: loads its state, now or after an earlier commit, and hands it to each part.

import { about } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { follow, refresher } from "../lib/live.js";
import { agentLink, instanceLink, remember } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { approvalList, heldIn } from "../parts/approvals.js";
import { empty, loading, name, problem, segments } from "../parts/basics.js";
import { actions } from "./actions.js";
import { composer } from "./composer.js";
import { notices } from "./notices.js";
import { scrubber } from "./scrubber.js";
import { stateSections } from "./state.js";
import { streamedAnswer } from "./streaming.js";
import { facts, standing } from "./summary.js";
import { timeline } from "./timeline.js";
import { transcript } from "./transcript.js";

const SIDE_BY_SIDE = "(min-width: 1051px)"; // as in instance.css
const PANES = [
  ["transcript", "Transcript"],
  ["timeline", "Timeline"],
  ["state", "State"],
];

export function instanceView({ agent, key, query }, signal) {
  /** What the parts share. `at` is the commit asked for, or null while live; `seq` is on show. */
  const page = {
    instance: { agent, key },
    signal,
    seq: 0,
    at: /^[1-9]\d{0,14}$/.test(query.at) ? Number(query.at) : null,
    refresh: () => refresh(),
    goTo(seq) {
      page.at = seq;
      remember(instanceLink(page.instance, { at: seq }));
      refresh();
    },
  };

  const answer = streamedAnswer();
  const talk = transcript(page, answer.element);
  const commits = timeline(page);
  const slider = scrubber(page);
  const message = session.canSteer && composer(page);
  const [status, buttons, figures, trouble, tabs] = [
    h(""),
    h(".actions"),
    h(""),
    h(""),
    h(".tabs"),
  ];
  const [notes, sections] = [h(".stack"), h(".pane.state")];
  const approvals = approvalList(signal, page.refresh);
  const alerts = h(".stack.alerts", notes, approvals.element);
  const panes = h(
    ".panes",
    tabs,
    h("section.pane.talk", { "aria-label": "Transcript" }, talk.element, alerts, message),
    commits.element,
    sections,
  );
  const loaded = h(".instance-body", figures, slider.element, trouble, panes);
  const body = h(".instance-body", loading());

  function showPane(pane) {
    panes.dataset.pane = pane;
    redraw(tabs, pane, () => segments("Show", PANES, pane, showPane));
  }
  showPane(matchMedia(SIDE_BY_SIDE).matches ? "timeline" : "transcript");

  async function load() {
    const { at } = page;
    const read = (query) => about(page.instance, "", { query });
    const now = await read({ messages: at ? 0 : talk.wanted() });
    redraw(body, "loaded", () => loaded);
    const first = await commits.show(now.seq, at);
    slider.show(first, now.seq);

    let state = now;
    try {
      if (at) state = await read({ at, messages: talk.wanted() });
    } catch (error) {
      if (error.isOutage) throw error;
      return fill(trouble, problem(error)); // no such commit, or trimmed: the slider leads back
    }
    fill(trouble);
    page.seq = state.seq;
    loaded.classList.toggle("past", !!at);
    redraw(status, [state.status, state.outcome], () => standing(state));
    redraw(figures, [state.seq, state.pending], () => facts(state));
    sync(buttons, session.canSteer ? actions(page, state, !at) : []);
    sync(notes, notices(page, state, !at));
    approvals.show(heldIn(now));
    approvals.element.hidden = !!at;
    sync(sections, stateSections(page, state));
    answer.show(state, !at);
    talk.show(state, at);
  }

  function fail(error) {
    for (const part of [status, buttons]) sync(part, []);
    const gone = () =>
      empty(
        "There is no such instance",
        "A message or an event creates it, and it then appears here.",
      );
    const missing = error.status === 404 && error.message.startsWith("There is no instance");
    redraw(body, error.message, missing ? gone : () => problem(error));
  }

  const refresh = refresher(signal, load, fail);
  follow(
    signal,
    { agent, key, tokens: true },
    {
      open() {
        commits.distrust();
        refresh();
      },
      commit(commit) {
        if (commit.records.some((record) => record.type === "deleted")) commits.distrust();
        answer.hearCommit(commit);
        refresh();
      },
      token: answer.hearToken,
    },
  );

  const title = h(
    "h1",
    h("a.muted", { href: agentLink(agent) }, name(agent)),
    h("span.faint", " / "),
    name(key),
  );
  return h(".instance", h("header.title", title, status, buttons), body);
}
