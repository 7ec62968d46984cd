// An agent's scores, with their cost, by the version, model and prompt that did the work.

import { request } from "../lib/api.js";
import { h, redraw, sync } from "../lib/dom.js";
import { count, dollars } from "../lib/format.js";
import { every, refresher } from "../lib/live.js";
import { agentLink, remember } from "../lib/routes.js";
import { badge, empty, loading, name, problem, segments } from "../parts/basics.js";

const RELOAD_MS = 5000;
const DIMENSIONS = ["version", "model", "prompt"];
const SPLITS = [...DIMENSIONS.map((each) => [each, each]), [DIMENSIONS.join(), "all three"]];

export const scoresLink = (agent, by = null) => agentLink(agent, { view: "scores", by });

export const statsOf = (agent, query) => request("stats", { query: { agent, ...query } });

const figure = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });

function variant(row) {
  const known = (each) => (row[each] ? `${each} ${row[each]}` : `no ${each}`);
  const words = DIMENSIONS.filter((each) => row[each] !== null).map(known);
  return [name(words.join(" · ")), row.current && [" ", badge("current", "accent")]];
}

function scoreTable(score, rows) {
  const top = Math.max(1, ...rows.map((row) => row.scores[score]?.mean ?? 0));
  const cell = (label, ...content) => h("td.number", { "data-label": label }, content);

  function line(row) {
    const { count: grades = 0, mean, usd_per_point: each } = row.scores[score] ?? {};
    const cost = (usd) => `${row.unpriced_tokens > 0 ? "≥ " : ""}${dollars(usd)}`;
    const bar = h("i");
    bar.style.width = `${(100 * Math.max(0, mean ?? 0)) / top}%`;
    return h(
      "tr",
      h("th", { scope: "row" }, variant(row)),
      cell("mean", grades ? [h("span.meter", bar), figure(mean)] : "–"),
      cell("grades", count(grades)),
      cell("runs", count(row.runs)),
      cell("spend", cost(row.usd)),
      cell("per point", each == null ? "–" : cost(each)),
    );
  }

  const titles = ["Mean", "Grades", "Runs", "Spend", "Per point"].map((t) => h("th.number", t));
  const head = h("thead", h("tr", h("th", "Work of"), titles));
  const table = h("table.figures.scores", head, h("tbody", rows.map(line)));
  return h("section.stack", h("h2", name(score)), h(".card.scrolls", table));
}

const nothing = () =>
  h(
    ".card",
    empty("No grades yet", "The hook ", h("code", "score()"), " lets later events grade the work."),
  );

const footnote = (omitted) =>
  h(
    "p.muted.small",
    "Per point is all the spend of a row, graded or not, divided by the sum of its grades.",
    omitted > 0 && ` ${count(omitted)} older rows are left out: wakeloop stats --limit shows more.`,
  );

export function scoresView({ agent, query }, signal) {
  let by = SPLITS.some(([each]) => each === query.by) ? query.by : "version";
  const [splits, tables] = [h(""), h(".stack.score-tables", loading())];
  const drawSplits = () => redraw(splits, by, () => segments("Split by", SPLITS, by, choose));

  function choose(value) {
    remember(scoresLink(agent, (by = value)));
    drawSplits();
    refresh();
  }

  async function load() {
    const { rows, omitted } = await statsOf(agent, { by });
    const scores = [...new Set(rows.flatMap((row) => Object.keys(row.scores)))].sort();
    sync(tables, [
      ...scores.map((score) => [`score ${score}`, rows, () => scoreTable(score, rows)]),
      scores.length ? ["note", omitted, () => footnote(omitted)] : ["none", null, nothing],
    ]);
  }

  const refresh = refresher(signal, load, (error) =>
    redraw(tables, error.message, () => problem(error)),
  );
  every(signal, RELOAD_MS, refresh);
  drawSplits();
  const back = h("a.muted", { href: agentLink(agent) }, name(agent));
  const title = h("h1", back, h("span.faint", " / "), "Scores");
  return h(".page", h("header.title", title, splits), tables);
}
