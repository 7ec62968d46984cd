// What waits for a person: held calls, failing sources, stopped instances and dead letters.

import { h, sync } from "../lib/dom.js";
import { count, oneLine, plural } from "../lib/format.js";
import { agentLink } from "../lib/routes.js";
import { approvalList } from "../parts/approvals.js";
import { ago, badge, instanceName, name } from "../parts/basics.js";
import { icon } from "../parts/icons.js";
import { deadLetters } from "./dead-letters.js";
import { heldCalls } from "./held.js";

const MOST_SHOWN = 5;

const row = (tone, label, title, time, text) =>
  h(
    "article.notice.brief",
    { "data-tone": tone },
    h("header", badge(label, tone), title, h("span.muted.small", time && ago(time))),
    h("p.muted", name(oneLine(text ?? "", 500))),
  );

function failingSource({ name: source, last_error: error }) {
  const title = h("strong", name(source));
  const draw = () => row("failed", "source down", title, error?.time, error?.cause);
  return [`source ${source}`, error, draw];
}

function archiveDown(cause) {
  const text = `${cause} Archived instances and workspaces wait until it is back.`;
  return cause && ["archive", cause, () => row("failed", "archive down", null, null, text)];
}

/** Idle instances of a removed agent lose nothing, so only the others need a person. */
function removedAgent({ name: agent, instances }) {
  const stuck = instances.running + instances.waiting;
  const link = h("a.instance-name", { href: agentLink(agent) }, name(agent));
  const text = `The app no longer has it, so ${plural(stuck, "run")} cannot go on.`;
  const draw = () => row("paused", "agent removed", link, null, text);
  return stuck > 0 && [`removed ${agent}`, stuck, draw];
}

function stopped(overview, status) {
  const { total, instances } = overview[status];
  const having = overview.agents.filter((agent) => agent.instances[status]).map((a) => a.name);
  const link = (agent) => [" ", h("a", { href: agentLink(agent, { status }) }, name(agent))];
  const rest = () =>
    h("p.muted.small", `And ${count(total - MOST_SHOWN)} more ${status}. See:`, having.map(link));
  const item = (head) => [
    JSON.stringify([status, head.agent, head.key]),
    head,
    () => row(status, status, instanceName(head), head.updated, head.reason),
  ];
  return [
    ...instances.slice(0, MOST_SHOWN).map(item),
    total > MOST_SHOWN && [`more ${status}`, [total, having], rest],
  ];
}

const calm = () =>
  h("p.card.calm", icon("check"), "Nothing needs you. Held calls and failures appear here.");

export function attention(signal, changed) {
  const approvals = approvalList(signal, changed, { named: true });
  const [loadHeld, loadLetters] = [heldCalls(), deadLetters(changed)];
  const others = h(".stack");

  return {
    element: h(".stack", approvals.element, others),

    async show(overview) {
      const [held, letters] = await Promise.all([
        loadHeld(overview),
        loadLetters(overview.dead_letters),
      ]);
      approvals.show(held);
      const items = [
        archiveDown(overview.archive_problem),
        ...overview.agents.filter((agent) => agent.removed).map(removedAgent),
        ...overview.sources.filter((source) => source.failing).map(failingSource),
        ...stopped(overview, "failed"),
        ...stopped(overview, "paused"),
        ...letters,
      ].filter(Boolean);
      sync(others, items.length || held.length ? items : [["calm", null, calm]]);
    },
  };
}
