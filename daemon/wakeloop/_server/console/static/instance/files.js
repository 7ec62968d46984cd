// A workspace's files as a diff: all that differs from its branch, or what one commit changed.

import { about } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { refresher } from "../lib/live.js";
import { diffLines, fold, loading, problem, wrappingName } from "../parts/basics.js";

const PATIENCE_MS = 130_000; // the daemon may have to fetch the repository
const OPEN_LINES = 400; // a diff up to this size is shown unfolded

const fetchChanges = (instance, query) =>
  about(instance, "files", { query, patienceMs: PATIENCE_MS });

function fileEntry(file, isOpen, fetchAlone) {
  const isText = file.added !== null;
  const summary = [
    h("strong.mono", wrappingName(file.path)),
    file.status !== "changed" && h("span.tag", file.status),
    h(
      "span.counts.mono",
      file.added > 0 && h("ins", `+${count(file.added)}`),
      file.removed > 0 && h("del", `−${count(file.removed)}`),
    ),
  ];
  async function draw() {
    const lines = file.lines ?? (isText ? await fetchAlone() : []);
    return [
      lines.length > 0 && h(".difference", diffLines(lines)),
      !isText && h("p.muted", "It is binary, or over 1 MiB, so its lines are not shown."),
      isText && lines.length === 0 && h("p.muted", "It is empty."),
    ];
  }
  const entry = fold(".entry.file", summary, draw);
  entry.open = isOpen;
  return entry;
}

/** Items for `sync`. */
function fileItems(instance, query, { files, total }) {
  const size = files.reduce((sum, file) => sum + (file.lines?.length ?? Infinity), 0);
  const alone = (path) => async () => {
    const reply = await fetchChanges(instance, { ...query, path });
    const lines = reply.files.find((file) => file.path === path)?.lines;
    if (!lines) throw new Error("Its lines cannot be had: its name is not UTF-8.");
    return lines;
  };
  const rest = total - files.length;
  return [
    ...files.map((file) => [
      `file ${file.path}`,
      file,
      () => fileEntry(file, size <= OPEN_LINES, alone(file.path)),
    ]),
    rest > 0 && ["rest", rest, () => h("p.entry.line.muted", `And ${count(rest)} more files.`)],
  ];
}

export async function changedIn(instance, seq) {
  const query = { at: seq, only: true };
  const changes = await fetchChanges(instance, query);
  const list = h("");
  sync(list, fileItems(instance, query, changes));
  return changes.total ? list : h("p.muted", "No file changed.");
}

function heading({ total, commit }) {
  const tip = commit && h("code", commit.slice(0, 12));
  return h(
    "header",
    h("h2", total ? plural(total, "changed file") : "No changed files"),
    tip && h("p.muted", "Compared with the branch at ", tip),
  );
}

/** It asks only while it is in sight, since each answer takes several runs of git. */
export function filesPane(page) {
  const element = h("section.pane.files", { "aria-label": "Files" });
  let shown = null;

  async function load() {
    const { seq, at } = page;
    if (!seq || !element.checkVisibility() || seq === shown?.seq) return;
    if (at || at !== shown?.at) sync(element, [["loading", null, loading]]);
    try {
      const query = { at: seq };
      const changes = await fetchChanges(page.instance, query);
      const title = ["heading", [changes.total, changes.commit], () => heading(changes)];
      sync(element, [title, ...fileItems(page.instance, query, changes)]);
      shown = { seq, at };
    } catch (error) {
      const again = () => h("p", h("button.button", { onclick: refresh }, "Try again"));
      sync(element, [
        ["problem", error.message, () => problem(error)],
        ["again", null, again],
      ]);
      shown = null;
    }
  }

  const refresh = refresher(page.signal, load, console.error);
  return { element, refresh };
}
