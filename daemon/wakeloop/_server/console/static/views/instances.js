// One agent's instances: live, searchable and paged.

import { definitionOf } from "../lib/agents.js";
import { randomId, request, sendMessage } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { count, dollars, oneLine } from "../lib/format.js";
import { follow, refresher } from "../lib/live.js";
import { agentLink, instanceLink, remember, rememberPlace } from "../lib/routes.js";
import { can } from "../lib/session.js";
import {
  STATUSES,
  ago,
  badge,
  empty,
  wrappingName,
  loading,
  name,
  problem,
  removedNotice,
  searchBox,
  segments,
} from "../parts/basics.js";
import { ask, field } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { listWaits } from "./list-waits.js";

const PAGE = 50;
const FILTERS = [["", "all"], ...["held", ...STATUSES].map((status) => [status, status])];

function row(head, wait) {
  const held = head.held.map((call) => call.name).join(", ");
  const note =
    held || wait.text || head.reason || (head.status === "idle" && head.result?.text) || "";
  return h(
    "tr",
    h("th.key", { scope: "row" }, h("a", { href: instanceLink(head) }, wrappingName(head.key))),
    h("td.status", held || wait.isHeld ? badge("needs approval", "waiting") : badge(head.status)),
    h(
      `td.muted.note.${wait.text ? "wait" : "wide"}`,
      { title: oneLine(note, 1000) },
      name(oneLine(note)),
    ),
    h("td.number.wide", count(head.seq)),
    h("td.number.wide", dollars(head.usage.usd)),
    h("td.number.muted", ago(head.updated)),
  );
}

function startInstance(agent) {
  const id = randomId();
  ask({
    title: `New instance of ${agent}`,
    about: "A first message creates it. If the key is taken, that instance gets the message.",
    fields: [
      field("Key", "key", { required: true }),
      field("Message", "content", { required: true, rows: 4 }),
    ],
    confirm: "Start",
    async submit({ key, content }) {
      await sendMessage({ agent, key }, content, id);
      location.hash = instanceLink({ agent, key });
    },
  });
}

export function instancesView({ agent, query }, signal) {
  const filter = { search: query.search ?? "", status: query.status ?? "" };
  let cursors = history.state?.cursors ?? []; // one for each page that was turned

  const [filters, pager, rows] = [h(".scrolls"), h(""), h("tbody")];
  const list = h(".card", loading());
  const titles = [
    "th.key Key",
    "th.status Status",
    "th.wide Latest",
    "th.number.wide Commits",
    "th.number.wide Spend",
    "th.number Changed",
  ];
  const table = h(
    "table.instances",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h(...title.split(" "))),
      ),
    ),
    rows,
  );
  const search = searchBox("Search keys", filter.search, signal, () =>
    narrow({ search: search.value }),
  );
  const notes = h("");
  const waits = listWaits(signal, drawRows);
  let heads = [];

  function drawRows() {
    const item = (head, wait) => [head.key, [head, wait], () => row(head, wait)];
    sync(
      rows,
      heads.map((head) => item(head, waits.of(head))),
    );
  }

  function drawFilters() {
    redraw(filters, filter.status, () =>
      segments("Status", FILTERS, filter.status, (status) => narrow({ status })),
    );
  }

  function narrow(change) {
    Object.assign(filter, change);
    remember(agentLink(agent, filter));
    drawFilters();
    turnTo([]);
  }

  function turnTo(pages) {
    cursors = pages;
    rememberPlace({ cursors });
    refresh();
  }

  const nothing = () =>
    filter.search || filter.status || cursors.length
      ? empty("No instance matches", "Try another part of the key, or another status.")
      : empty(
          "No instances yet",
          "One appears here when an event or a message arrives for a new key.",
        );

  function pageButtons(pages, next) {
    function turn(label, to) {
      function onclick() {
        turnTo(to);
        element.scrollIntoView();
      }
      return h("button.button", { disabled: !to, onclick }, label);
    }
    return h(
      ".pager",
      h("span.muted", `Page ${count(pages.length + 1)}`),
      turn([icon("earlier"), "Newer"], pages.length > 0 && pages.slice(0, -1)),
      turn(["Older", icon("later")], next && [...pages, next]),
    );
  }

  async function load() {
    const pages = cursors;
    const asked = { ...filter, limit: PAGE, cursor: pages.at(-1) };
    const { instances, next } = await request(`agents/${encodeURIComponent(agent)}`, {
      query: asked,
    });
    const removed = !!(await definitionOf(agent))?.removed;
    if (pages !== cursors) return; // the filter changed meanwhile
    heads = instances;
    waits.follow(heads);
    drawRows();
    sync(notes, [removed && ["removed", null, () => removedNotice(agent)]]);
    create.hidden = removed || !can("chat");
    redraw(list, instances.length ? "table" : asked, instances.length ? () => table : nothing);
    redraw(pager, [pages, next], () => (next || pages.length ? pageButtons(pages, next) : h("")));
  }

  const refresh = refresher(signal, load, (error) =>
    redraw(list, error.message, () => problem(error)),
  );
  follow(signal, { agent }, { open: refresh, commit: refresh }, { restMs: 1000 });

  drawFilters();
  const create = h(
    "button.button.primary",
    { hidden: true, onclick: () => startInstance(agent) },
    icon("plus"),
    "New instance",
  );
  const element = h(
    ".page",
    h("header.title", h("h1", name(agent)), create),
    notes,
    h(".toolbar", search, filters),
    list,
    pager,
  );
  return element;
}
