// Shared tables, such as the notes of memory(): read them, correct an entry, or delete it.

import { request } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { count, pretty } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { every, refresher } from "../lib/live.js";
import { notesLink, remember, rememberPlace } from "../lib/routes.js";
import { can } from "../lib/session.js";
import {
  ago,
  badge,
  empty,
  instanceName,
  json,
  loading,
  longText,
  name,
  problem,
  searchBox,
  wrappingName,
} from "../parts/basics.js";
import { ask, field } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";

const PAGE = 50;
const RELOAD_MS = 10_000;
const MOST_RELOADED = 2000; // a longer list is read once, and again after each change made here

const ownerOf = ({ agent, scope }) => (agent ? `agent ${agent}` : `scope ${scope}`);

/** A list that is read whole and searched here. `describe` gives an item's id and its text. */
function searchable({ query, table }, signal, { label, fetchAll, describe, draw, nothing }) {
  const list = h(".card.rows", loading());
  let items = null;
  let wanted = history.state?.wanted ?? PAGE;

  function onclick() {
    rememberPlace({ wanted: (wanted *= 4) });
    show();
  }

  function show() {
    if (!items) return;
    const words = search.value.toLowerCase().split(/\s+/);
    const found = items.filter(({ text }) => words.every((word) => text.includes(word)));
    const rest = found.length - wanted;
    const more = () => h("p", h("button.button", { onclick }, `Show more (${count(rest)})`));
    const none = () => (items.length ? empty("Nothing matches", "Try other words.") : nothing());
    sync(list, [
      ...found.slice(0, wanted).map(({ id, item }) => [`item ${id}`, item, () => draw(item)]),
      rest > 0 && ["more", rest, more],
      found.length === 0 && ["none", items.length > 0, none],
    ]);
  }

  async function load() {
    items = (await fetchAll()).map((item) => {
      const [id, text] = describe(item);
      return { id, item, text: text.toLowerCase() };
    });
    show();
  }

  const search = searchBox(label, query.search, signal, () => {
    remember(notesLink(table, { ...query, search: search.value }));
    show();
  });
  const refresh = refresher(signal, load, (error) =>
    redraw(list, error.message, () => problem(error)),
  );
  every(signal, RELOAD_MS, () => !(items?.length > MOST_RELOADED) && refresh());
  return { elements: [h(".toolbar", search), list], refresh };
}

function tablesView(route, signal) {
  const row = ({ name: table, agent, scope, entries }) =>
    h(
      "article",
      h(
        "header",
        h("a", { href: notesLink(table, { agent, scope }) }, h("strong", table)),
        h("span.muted", wrappingName(ownerOf({ agent, scope }))),
        h("span.muted.small.end", `${count(entries)} ${entries === 1 ? "entry" : "entries"}`),
      ),
    );
  const { elements } = searchable(route, signal, {
    label: "Search tables",
    fetchAll: async () => (await request("shared")).tables,
    describe: (table) => Array(2).fill(`${table.name} ${ownerOf(table)}`),
    draw: row,
    nothing: () =>
      empty(
        "No notes yet",
        ["What ", h("code", "memory()"), " remembers appears here, as do your own "],
        [h("code", "shared()"), " tables."],
      ),
  });
  return h(".page", h("header.title", h("h1", "Notes")), elements);
}

function entriesView(route, signal) {
  const { agent, scope } = route.query;
  const path = `shared/${encodeURIComponent(route.table)}`;
  const change = (method, key, body) =>
    request(`${path}/entry`, { method, query: { agent, scope, key }, body }).finally(refresh);

  function edit(entry) {
    const isText = !entry || typeof entry.value === "string";
    const value = isText ? entry?.value : pretty(entry.value);
    ask({
      title: entry ? ["Edit ", name(entry.key)] : "New entry",
      about: "It counts as trusted from now on. What an instance has already read stays as it was.",
      fields: [
        !entry && field("Key", "key", { required: true, hint: "It replaces an entry of this key" }),
        field(isText ? "Text" : "JSON", "value", { value, rows: 6, code: !isText, required: true }),
      ],
      confirm: "Save",
      async submit({ key = entry.key, value }) {
        await change("PUT", key, { value: isText ? value : parseTyped(value, "The value") });
        return "Saved.";
      },
    });
  }

  const content = ({ value }) =>
    typeof value === "string" ? longText("p.text", value) : json(value);

  const remove = (entry) =>
    ask({
      title: ["Delete ", name(entry.key), "?"],
      about: "No instance can recall it after this.",
      fields: content(entry),
      confirm: "Delete it",
      danger: true,
      isFinal: true,
      submit: () => change("DELETE", entry.key).then(() => "Deleted."),
    });

  const row = (entry) =>
    h(
      "article",
      h(
        "header",
        h("strong.mono", wrappingName(entry.key)),
        entry.untrusted && badge("untrusted", "waiting"),
        entry.edited && h("span.tag", "set by a person"),
        entry.writer && h("span.small", instanceName(entry.writer, { at: entry.writer.seq })),
        h("span.muted.small.end", ago(entry.time)),
      ),
      content(entry),
      can("steer") &&
        h(
          ".actions",
          h("button.button.small", { onclick: () => edit(entry) }, "Edit"),
          h("button.button.small", { onclick: () => remove(entry) }, "Delete"),
        ),
    );

  const { elements, refresh } = searchable(route, signal, {
    label: "Search entries",
    fetchAll: async () => (await request(path, { query: { agent, scope } })).entries.reverse(),
    describe: ({ key, value, writer }) => [
      key,
      [key, writer?.key, typeof value === "string" ? value : JSON.stringify(value)].join(" "),
    ],
    draw: row,
    nothing: () => empty("The table is empty", "Its entries appear here, the newest first."),
  });
  const title = h(
    "h1",
    h("a.muted", { href: notesLink() }, "Notes"),
    h("span.faint", " / "),
    name(route.table),
    h("span.muted.owner", " ", wrappingName(ownerOf({ agent, scope }))),
  );
  const create = h("button.button", { onclick: () => edit(null) }, icon("plus"), "New entry");
  return h(".page", h("header.title", title, can("steer") && create), elements);
}

export const notesView = (route, signal) => (route.table ? entriesView : tablesView)(route, signal);
