// One commit of the timeline. Opened, it shows what each hook changed.

import { about } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { oneLine } from "../lib/format.js";
import { diffLines, fold, json, name, problem, timeOfDay } from "../parts/basics.js";
import { explain, showEffects } from "../parts/causes.js";
import { actionButton } from "../parts/feedback.js";
import { fork } from "./actions.js";
import { changedIn } from "./files.js";
import { describe } from "./records.js";

const line = ({ label, tone, text, hook, reason, by }) => [
  h("span.kind", { "data-tone": tone }, label),
  h(
    "span.what",
    by && h("strong.by", name(oneLine(by, 80)), ": "),
    hook && h("strong.mono", name(hook), " "),
    reason && h("em", name(oneLine(reason)), " · "),
    name(oneLine(text)),
  ),
];

const difference = ({ field, lines }) =>
  h(".difference", h("h4.mono", name(field)), diffLines(lines));

const patch = ({ hook, reason, fields }) =>
  h(
    "section.patch",
    h("h3", h("strong.mono", name(hook)), reason && h("em", name(reason))),
    fields.map(difference),
  );

async function details(page, { seq, records }) {
  let patches = null;
  if (records.some((record) => record.type === "patch")) {
    patches = await about(page.instance, `differences/${seq}`).then(
      (reply) => reply.patches.map(patch),
      (error) => (error.status === 410 ? problem(error) : Promise.reject(error)),
    );
  }
  return h(
    ".stack",
    patches,
    records.some((record) => record.checkpoint) &&
      (await changedIn(page.instance, seq).catch(problem)),
    h(
      ".actions",
      actionButton(".small", "Why?", () =>
        explain(`Why commit ${seq} happened`, page.instance, seq),
      ),
      actionButton(".small", "What did it lead to?", () => showEffects(page.instance, seq)),
      actionButton(".small", "Show this state", () => page.goTo(seq)),
      page.can("write") && actionButton(".small", "Fork here", () => fork(page, seq)),
    ),
    fold(".small.muted", "Records", () => json(records)),
  );
}

export function commitEntry(page, commit) {
  const summary = [
    h("span.when", h("strong", commit.seq), timeOfDay(commit.time)),
    h("span.lines", describe(commit.records).map(line)),
  ];
  const entry = fold(".commit", summary, () => details(page, commit));
  entry.dataset.seq = commit.seq;
  return entry;
}
