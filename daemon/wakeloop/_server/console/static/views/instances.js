// One agent's instances: live, searchable and paged.

import { definitionOf } from "../lib/agents.js";
import { randomId, request, sendMessage } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { count, dollars, oneLine } from "../lib/format.js";
import { follow, refresher } from "../lib/live.js";
import { agentLink, instanceLink, remember, rememberPlace } from "../lib/routes.js";
import { can, session } from "../lib/session.js";
import {
  STATUSES,
  ago,
  badge,
  dryTag,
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
import { scoresLink, statsOf } from "./scores.js";

const PAGE = 50;
const FILTERS = [["", "all"], ...["held", ...STATUSES].map((status) => [status, status])];

function row(head, wait) {
  const held = head.held.map((call) => call.name).join(", ");
  const note =
    held || wait.text || head.reason || (head.status === "idle" && head.result?.text) || "";
  return h(
    "tr",
    h(
      "th.key",
      { scope: "row" },
      h("a", { href: instanceLink(head) }, wrappingName(head.key), head.dry && [" ", dryTag(head)]),
    ),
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
      field("Key", "key", { required: true, value: session.scope?.prefix }),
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
  const where = Object.entries(query).filter(([field]) => field.startsWith("ext."));
  /** @type {Record<string, string>} */
  const filter = {
    search: query.search ?? "",
    status: query.status ?? "",
    ...Object.fromEntries(where),
  };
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
    can("inspect") ? "table.instances" : "table.instances.conversations",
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
  const [notes, extSearch] = [h(""), h(".where")];
  const waits = listWaits(signal, drawRows, isOnScreen);
  let heads = [];

  function isOnScreen(head) {
    const { top, bottom } = rows.children[heads.indexOf(head)].getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  function drawRows() {
    const item = (head, wait) => [head.key, [head, wait], () => row(head, wait)];
    sync(
      rows,
      heads.map((head) => item(head, waits.of(head))),
    );
  }

  function extField(field) {
    const oninput = () => narrow({ [field]: input.value });
    const options = {
      type: "search",
      value: filter[field],
      placeholder: "An exact value",
      oninput,
    };
    const input = h("input.input", options);
    return h("label", h("span.mono.muted", name(field)), input);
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
    Object.values(filter).some(Boolean) || cursors.length
      ? empty(
          "No instance matches",
          "Try another part of the key, or another status. A value of ext must match exactly.",
        )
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
    const definition = await definitionOf(agent);
    sync(notes, [definition?.removed && ["removed", null, () => removedNotice(agent)]]);
    create.hidden = !definition || !can("chat", definition);
    const indexed = (definition?.index ?? []).map((key) => `ext.${key}`);
    const fields = new Set([...indexed, ...where.map(([field]) => field)]); // a link's can be cleared
    sync(
      extSearch,
      [...fields].map((field) => [field, null, () => extField(field)]),
    );

    const pages = cursors;
    const asked = { ...filter, limit: PAGE, cursor: pages.at(-1) };
    const { instances, next } = await request(`agents/${encodeURIComponent(agent)}`, {
      query: asked,
    });
    if (pages !== cursors) return; // the filter changed meanwhile
    heads = instances;
    drawRows();
    redraw(list, instances.length ? "table" : asked, instances.length ? () => table : nothing);
    redraw(pager, [pages, next], () => (next || pages.length ? pageButtons(pages, next) : h("")));
    if (can("inspect")) waits.follow(heads);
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
  const scores = h("a.button", { hidden: true, href: scoresLink(agent) }, "Scores");
  if (can("oversee"))
    statsOf(agent, { limit: 1 }).then(({ rows }) => (scores.hidden = !rows.length), console.warn);
  const element = h(
    ".page",
    h("header.title", h("h1", name(agent)), h(".actions", scores, create)),
    notes,
    h(".toolbar", search, filters),
    extSearch,
    list,
    pager,
  );
  return element;
}
