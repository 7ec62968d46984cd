// Erasing an instance, once the person has seen all that goes with it.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { forgetKept } from "../lib/kept.js";
import { agentLink } from "../lib/routes.js";
import { name, wrappingName } from "../parts/basics.js";
import { ask, field, tell } from "../parts/dialog.js";

const PATIENCE_MS = 300_000; // it reads through the feed
const MOST_LISTED = 100;
const WORD = "erase";

const member = ({ agent, key, relation }) =>
  h(
    "li",
    h("span.muted", `${agent} / `),
    wrappingName(key),
    relation !== "named" && [" ", h("span.tag", relation)],
  );

export async function erase({ agent, key }) {
  const path = `agents/${encodeURIComponent(agent)}/erase`;
  const send = (fields) =>
    request(path, { method: "POST", body: { key, ...fields }, patienceMs: PATIENCE_MS });
  const here = location.hash;
  const { instances, shared_entries: notes } = await send({ dry_run: true });
  if (location.hash !== here) return;
  const rest = instances.length - MOST_LISTED;
  ask({
    title: ["Erase ", wrappingName(`${agent} / ${key}`), "?"],
    about: [
      "These go for good, with their logs, files, feed entries and dead letters",
      notes > 0 ? `, and ${plural(notes, "note")} that they wrote.` : ".",
      " Backups and exports keep them.",
    ],
    fields: [
      h(
        "ul.erased",
        instances
          .toSorted((a, b) => a.key.length - b.key.length)
          .slice(0, MOST_LISTED)
          .map(member),
        rest > 0 && h("li.muted", `And ${count(rest)} more`),
      ),
      field(`Type “${WORD}” to confirm`, "word", { required: true }),
    ],
    confirm: `Erase ${plural(instances.length, "instance")}`,
    danger: true,
    async submit({ word }) {
      if (word.trim().toLowerCase() !== WORD) throw new Error(`Type “${WORD}”, or cancel.`);
      const erased = await send({});
      const said = `Erased ${plural(erased.instances.length, "instance")}.`;
      for (const each of erased.instances) forgetKept(each.agent, each.key);
      const warnings = erased.warnings.map((warning) => h("p", name(warning)));
      // Going to another view closes any dialog, so this one opens after that.
      const warn = () => warnings.length && tell(said, h(".stack", warnings));
      addEventListener("hashchange", warn, { once: true });
      location.hash = agentLink(agent);
      return said;
    },
  });
}
