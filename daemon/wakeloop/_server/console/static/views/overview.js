// The first page: what needs a person, counts, plots, agents and sources.

import { request } from "../lib/api.js";
import { fill, h, redraw, sync } from "../lib/dom.js";
import { count, dollars, plural, short } from "../lib/format.js";
import { every, refresher } from "../lib/live.js";
import { agentLink, remember, overviewLink, queryString } from "../lib/routes.js";
import { can } from "../lib/session.js";
import { STATUSES, badge, loading, name, problem, segments } from "../parts/basics.js";
import { plot } from "../parts/plot.js";
import { attention } from "./attention.js";
import { eventLookup, sourceRows, unroutedLists } from "./sources.js";

const SPANS = [
  ["24", "24 hours"],
  ["48", "2 days"],
  ["168", "7 days"],
];

const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

function tiles(agents) {
  const tile = (status) =>
    h(".card.tile", badge(status), h("strong", count(sum(agents, (a) => a.instances[status]))));
  return h(".tiles", STATUSES.map(tile));
}

function eventsPlot(hours) {
  const refused = sum(hours, (hour) => hour.refused);
  return h(
    "section.card.figure",
    h("h2", "Events"),
    h(
      "p",
      h("strong", count(sum(hours, (hour) => hour.events))),
      refused > 0 && badge(`${count(refused)} refused`, "failed"),
    ),
    plot({
      label: "Events",
      hours,
      series: [
        { field: "events", tone: "accent" },
        { field: "refused", tone: "failed" },
      ],
      format: short,
      describe: (hour) => `${plural(hour.events, "event")}, ${count(hour.refused)} refused`,
      nothing: "No events in this time",
    }),
  );
}

function spendPlot(hours) {
  const tokens = sum(hours, (hour) => hour.tokens);
  const calls = plural(
    sum(hours, (hour) => hour.turns),
    "model call",
  );
  return h(
    "section.card.figure",
    h("h2", "Spend"),
    h(
      "p",
      h("strong", dollars(sum(hours, (hour) => hour.usd))),
      h("span.muted", `${short(tokens)} tokens · ${calls}`),
    ),
    plot({
      label: "Spend",
      hours,
      series: [{ field: "usd", tone: "running" }],
      format: dollars,
      describe: (hour) => `${dollars(hour.usd)}, ${short(hour.tokens)} tokens`,
      nothing: tokens
        ? "These models are free, or have no known price"
        : "Nothing spent in this time",
    }),
  );
}

function agentTable(agents) {
  const cell = (agent, status, number = agent.instances[status]) =>
    h(
      "td.number",
      { "data-label": status },
      number
        ? h("a", { href: agentLink(agent.name, { status }) }, count(number))
        : h("span.faint", "0"),
    );
  const row = (agent) =>
    h(
      "tr",
      h(
        "th",
        { scope: "row" },
        h("a", { href: agentLink(agent.name) }, agent.name),
        agent.removed && [" ", h("span.tag", "removed")],
      ),
      h("td.muted.wide", name(agent.model)),
      cell(agent, "held", agent.held),
      STATUSES.map((status) => cell(agent, status)),
    );
  const titles = [
    h("th", "Agent"),
    h("th.wide", "Model"),
    ["held", ...STATUSES].map((s) => h("th.number", s)),
  ];
  return h("table.agents.figures", h("thead", h("tr", titles)), h("tbody", agents.map(row)));
}

export function overviewView({ query }, signal) {
  let span = SPANS.some(([hours]) => hours === query.hours) ? query.hours : "24";
  const [spans, trouble, counts] = [h(""), h(""), h("")];
  const [plots, agentList, sources] = [h(".plots"), h(".card.scrolls"), h(".card")];
  const needs = attention(signal, () => refresh());
  const unrouted = unroutedLists();
  const sections = h(
    ".sections",
    counts,
    h("section", h("h2", "Needs a person"), needs.element),
    can("oversee") && plots,
    h("section", h("header", h("h2", "Agents"), !can("oversee") && eventLookup()), agentList),
    can("oversee") && h("section", h("header", h("h2", "Sources"), eventLookup()), sources),
  );
  const body = h("", loading());

  function choose(hours) {
    span = hours;
    remember(overviewLink + queryString({ hours }));
    redraw(spans, span, () => segments("Time shown", SPANS, span, choose));
    refresh();
  }

  async function load() {
    const overview = await request("overview", { query: { hours: span } });
    const { agents, hours } = overview;
    await needs.show(overview);
    fill(trouble);
    redraw(body, null, () => sections);
    redraw(counts, agents, () => tiles(agents));
    redraw(agentList, agents, () => agentTable(agents));
    if (!can("oversee")) return;
    sync(plots, [
      ["events", hours.map((x) => [x.start, x.events, x.refused]), () => eventsPlot(hours)],
      ["spend", hours.map((x) => [x.start, x.usd, x.tokens]), () => spendPlot(hours)],
    ]);
    sync(sources, sourceRows(overview.sources, unrouted(overview.sources)));
  }

  const refresh = refresher(signal, load, (error) => fill(trouble, problem(error)));
  every(signal, 2000, refresh); // refusals and sources' health are not in the feed
  redraw(spans, span, () => segments("Time shown", SPANS, span, choose));
  return h(".page", h("header.title", h("h1", "Overview"), can("oversee") && spans), trouble, body);
}
