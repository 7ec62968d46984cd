// An instance's status and figures, for the top of its page.

import { h } from "../lib/dom.js";
import { count, dollars, short, tokens } from "../lib/format.js";
import { ago, badge, dryTag, instanceName, name } from "../parts/basics.js";

export const standing = ({ status, outcome, dry }) =>
  h(
    ".standing",
    badge(status === "idle" && outcome ? `idle · ${outcome}` : status, status),
    dryTag({ dry }),
  );

export function facts(state) {
  const { usage } = state;
  const entries = [
    ["Model", state.model && name(state.model)],
    ["Runs", count(state.run_number)],
    ["Messages", count(state.message_count)],
    ["Context", `${short(state.context_tokens)} tokens`],
    [
      "Spend",
      `${dollars(usage.usd)}${usage.unpriced_tokens ? " + unpriced" : ""} · ${short(tokens(usage))} tokens`,
    ],
    ["Charged to", state.accounts?.length > 0 && name(state.accounts.join(", "))],
    ["Changed", ago(state.now)],
    ["Pending inputs", state.pending > 0 && count(state.pending)],
    ["Parent", state.parent && instanceName(state.parent)],
  ];
  return h(
    "dl.facts",
    entries.map(([label, value]) => value && h("", h("dt", label), h("dd", value))),
  );
}
