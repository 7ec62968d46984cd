"""What a commit did, whichever hook did it and for whatever reason, so that two can be compared."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .._core import records as r
from .._core.instance import Instance
from .._core.patch import Deny, Hold
from .._core.values import encode

Kind = Literal[
    "deny", "hold", "approve", "rewrite", "stop", "pause", "fail", "run", "ask", "other", "ext"
]

_RULINGS: dict[type, Kind] = {
    Deny: "deny",
    Hold: "hold",
    r.Approved: "approve",
    r.Rewrite: "rewrite",
}
_REPLACED = ("rewrite", "system", "tools", "model", "inbox", "remove")
_MERGED = ("sections", "timers", "aliases", "subscriptions")


class Act(NamedTuple):
    kind: Kind
    text: str
    identity: Any = None  # two acts of one kind are the same if this is


def acts_of(
    records: Sequence[r.Record], after: Instance, renamed_tools: Mapping[str, str]
) -> dict[bytes, Act]:
    acts = (act for record in records for act in _of_record(record, after, renamed_tools))
    return {encode([act.kind, act.identity]): act for act in acts}


def _of_record(record: r.Record, after: Instance, renamed: Mapping[str, str]) -> Iterator[Act]:
    match record:
        case r.Patched():
            yield from _of_patch(record, after, renamed)
        case r.Rested(outcome="stopped"):
            yield Act("stop", f"stop it: {record.reason}")
        case r.Paused():
            yield Act("pause", f"pause it: {record.reason}")
        case r.Postponed():
            yield Act("pause", "put the call off", "wait")
        case r.Failed():
            yield Act("fail", f"fail it: {record.error}")
        case r.Restarted():
            yield Act("other", "restart it", "restart")
        case r.KeptOpen():
            yield Act("other", "keep it open", "keep")
        case r.ToolStarted():
            yield Act("run", f"run {record.name}", record.id)
        case r.ModelCalled():
            yield Act("run", "call the model")


def _of_patch(patch: r.Patched, after: Instance, renamed: Mapping[str, str]) -> Iterator[Act]:
    for id, ruling in patch.calls.items():
        name = call.name if (call := after.messages.call(id)) else id
        kind = _RULINGS[type(ruling)]
        identity = [id, ruling if kind == "rewrite" else None]
        yield Act(kind, f"{kind} a call to {name} ({patch.hook})", identity)

    changed = {name: v for name in _REPLACED if (v := getattr(patch, name)) is not None}
    changed |= {name: v for name in _MERGED if (v := getattr(patch, name))}
    if inject := [message for message in patch.inject if message.tool_call_id not in patch.calls]:
        changed["inject"] = inject
    if patch.tools:  # a renamed tool is the same tool, so its present name stands for it
        present = {**{name: name for name in renamed.values()}, **renamed}
        changed["tools"] = [present.get(spec.name, spec) for spec in patch.tools]
    for name, value in changed.items():
        yield Act("other", f"patch {name} ({patch.hook})", [name, value])

    for send in patch.emit:
        event = send.event and [send.event.type, send.event.text, send.event.data]
        yield Act(
            "other",
            f"emit an event ({patch.hook})",
            [send.agent, send.key, send.url or send.tool, event],
        )
    if patch.stop and not after.in_run:
        yield Act("stop", f"stop it: {patch.reason or patch.hook}")
