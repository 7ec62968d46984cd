// One instance: loads its state, now or after an earlier commit, and hands it to each part.

import { definitionOf } from "../lib/agents.js";
import { about } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { isStopped } from "../lib/format.js";
import { every, follow, refresher } from "../lib/live.js";
import { agentLink, instanceLink, remember, rememberPlace } from "../lib/routes.js";
import { can } from "../lib/session.js";
import { approvalList, heldIn } from "../parts/approvals.js";
import { empty, wrappingName, loading, name, problem, segments } from "../parts/basics.js";
import { actions } from "./actions.js";
import { parseAnswers } from "./answers.js";
import { composer } from "./composer.js";
import { confirmEdits } from "./edits.js";
import { filesPane } from "./files.js";
import { notices } from "./notices.js";
import { pendingInputs } from "./pending.js";
import { scrubber } from "./scrubber.js";
import { stateSections } from "./state.js";
import { streamedAnswer } from "./streaming.js";
import { facts, standing } from "./summary.js";
import { timeline } from "./timeline.js";
import { transcript } from "./transcript.js";
import { waitingFor } from "./waiting.js";

const SIDE_BY_SIDE = "(width > 65.625em)"; // as in instance.css
const PANES = [
  ["transcript", "Transcript"],
  ["timeline", "Timeline"],
  ["state", "State"],
  ["files", "Files"],
];

export function instanceView({ agent, key, query }, signal) {
  /** What the parts share. `at` is the commit asked for, or null while live; `seq` is on show.
   * `onState`, if set, is given each present state that is loaded. */
  const page = {
    instance: { agent, key },
    signal,
    seq: 0,
    at: can("inspect") && /^[1-9]\d{0,14}$/.test(query.at) ? Number(query.at) : null,
    onState: null,
    definition: null, // of its agent
    isDry: false,
    can: (right) => can(right, page.definition),
    refresh: () => refresh(),
    goTo(seq) {
      page.at = seq;
      loaded.classList.toggle("loading-state", seq !== shownAt);
      remember(instanceLink(page.instance, { at: seq }));
      refresh();
    },
  };

  const answer = streamedAnswer();
  const talk = transcript(page, answer);
  const commits = timeline(page);
  const slider = scrubber(page);
  const message = composer(page);
  const files = filesPane(page);
  const loadPending = pendingInputs(page);
  const waitItems = waitingFor(page);
  let shownAt = null;
  let hasFiles = false;
  let isPolled = false;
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
  const conversation = h(
    "section.pane.talk",
    { "aria-label": "Transcript" },
    talk.element,
    alerts,
    message,
  );
  const panes = h(".panes", tabs, conversation, commits.element, sections, files.element);
  const loaded = can("inspect")
    ? h(".instance-body", figures, slider.element, trouble, panes)
    : h(".instance-body.conversation", trouble, conversation);
  const body = h(".instance-body", loading());

  function showPane(pane) {
    panes.dataset.pane = pane;
    const offered = PANES.filter(([each]) => each !== "files" || hasFiles || pane === each);
    redraw(tabs, [pane, hasFiles], () => segments("Show", offered, pane, choosePane));
    files.refresh();
  }

  function choosePane(pane) {
    rememberPlace({ pane });
    showPane(pane);
  }
  showPane(history.state?.pane ?? (matchMedia(SIDE_BY_SIDE).matches ? "timeline" : "transcript"));

  async function load() {
    const { at } = page;
    try {
      await loadAt(at);
    } catch (error) {
      if (at !== shownAt) showNoState(at, error);
      throw error;
    }
  }

  /** What is on show is another commit's state, which must not pass for this one's. */
  function showNoState(at, error) {
    for (const part of [status, buttons, figures]) sync(part, []);
    const which = at ? `The state at commit ${at}` : "The latest state";
    fill(trouble, problem(new Error(`${which} cannot be shown. ${error.message}`)));
    loaded.classList.add("missing");
    shownAt = undefined;
  }

  async function loadAt(at) {
    const read = (query) => about(page.instance, "", { query });
    const now = await read({ messages: at ? 0 : talk.wanted() });
    page.onState?.(now);
    page.definition = await definitionOf(agent);
    page.isDry = now.dry;
    message.hidden = !page.can("chat");
    hasFiles = now.has_files;
    // Neither its sub-agents' commits nor an input that has to wait are in its feed.
    const hasChildren = Object.keys(now.children).length > 0;
    isPolled = hasChildren || isStopped(now) || now.pending > 0 || page.definition?.removed;
    redraw(body, "loaded", () => loaded);
    if (can("inspect")) slider.show(await commits.show(now.seq, at), now.seq);

    let state = now;
    try {
      if (at) state = await read({ at, messages: talk.wanted() });
    } catch (error) {
      if (error.isOutage) throw error;
      return showNoState(at, error); // no such commit, or trimmed: the slider leads back
    }
    const pending = at || !can("inspect") ? { inputs: [], items: [] } : await loadPending(now);
    const [waits] = await Promise.all([
      waitItems(state, !at, pending.inputs),
      parseAnswers(state, at, refresh),
      confirmEdits(state),
    ]);
    fill(trouble);
    page.seq = state.seq;
    shownAt = at;
    loaded.classList.toggle("loading-state", at !== page.at);
    loaded.classList.remove("missing");
    loaded.classList.toggle("past", !!at);
    redraw(status, [state.status, state.outcome, state.dry], () => standing(state));
    redraw(figures, [state.seq, state.pending], () => facts(state));
    sync(buttons, actions(page, state, !at));
    sync(notes, [...notices(page, state, !at), ...waits]);
    approvals.show(heldIn(now));
    approvals.element.hidden = !!at;
    sync(sections, stateSections(page, state, !at));
    talk.show(state, at, pending.items);
    showPane(panes.dataset.pane);
  }

  function fail(error) {
    if (error.isOutage && loaded.isConnected)
      return trouble.firstChild || fill(trouble, problem(error));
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
  every(signal, 2000, () => isPolled && refresh());
  follow(
    signal,
    { agent, key, tokens: true },
    {
      open() {
        commits.distrust();
        refresh();
      },
      commit(commit) {
        if (commit.status === "deleted") commits.distrust();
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
    wrappingName(key),
  );
  return h(".instance", h("header.title", title, status, buttons), body);
}
