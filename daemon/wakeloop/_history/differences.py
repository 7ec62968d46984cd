"""What each patch of a commit changed, as lines removed and added."""

import difflib
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from .._core import records as r
from .._core.events import INBOX
from .._core.fold import apply
from .._core.instance import Instance
from .._core.messages import Message, ToolCall
from .._core.state import moment
from .._core.values import encode

_CONTEXT_LINES = 2
_MOST_LINES = 200  # on each side: matching lines takes quadratic time
_LONGEST_LINE = 2000


class FieldDifference(msgspec.Struct):
    """Each line begins with "-", "+" or a space, or with "@" if it says what is left out."""

    field: str
    lines: list[str]


class PatchDifference(msgspec.Struct):
    hook: str
    reason: str | None
    fields: list[FieldDifference]


def differences(before: Instance, commit: r.Commit) -> list[PatchDifference]:
    """One for each patch, against the state as that hook saw it."""
    found, instance = [], replace(before, now=commit.time)
    for record in commit.records:
        after = apply(instance, record)
        if isinstance(record, r.Patched):
            fields = [
                FieldDifference(field, _diff(old, new))
                for field, old, new in _fields(instance, after, record)
                if old != new
            ]
            found.append(PatchDifference(record.hook, record.reason, fields))
        instance = after
    return found


def _fields(
    old: Instance, new: Instance, patch: r.Patched
) -> Iterator[tuple[str, list[str], list[str]]]:
    if patch.inject or patch.rewrite is not None:
        kept = 0 if patch.rewrite is not None else len(old.messages)
        yield "messages", _transcript(old, kept), _transcript(new, kept)
    for id in patch.calls:
        yield "call", _standing(old.open_call(id)), _standing(new.open_call(id))
    yield "system", old.system.splitlines(), new.system.splitlines()
    yield "model", [old.model], [new.model]
    if patch.tools is not None:
        yield "tools", _json(old.tools), _json(new.tools)
    for name in patch.sections:
        before, after = (i.sections.get(name, "").splitlines() for i in (old, new))
        yield f"sections.{name}", before, after
    for name in {**patch.ext, **patch.append}:
        yield f"ext.{name}", _json(old.ext.get(name)), _json(new.ext.get(name))
    if patch.inbox is not None:
        yield f"ext.{INBOX}", _inbox(old), _inbox(new)
    for name in patch.timers:
        yield f"timers.{name}", _due(old, name), _due(new, name)
    yield "aliases", list(old.aliases), list(new.aliases)
    yield "emit", [], [f"{send.event.type}: {send.event.text}" for send in patch.emit if send.event]


def _json(value: object) -> list[str]:
    return [] if value is None else msgspec.json.format(encode(value)).decode().split("\n")


def _call(call: ToolCall) -> str:
    return f"{call.name}({encode(call.args).decode()})"


def _standing(call: ToolCall | None) -> list[str]:
    return [f"{call.state}: {_call(call)}"] if call else []


def _said(message: Message) -> str:
    parts = [message.text, *map(_call, message.tool_calls)]
    return f"{message.role}: {' '.join(filter(None, parts))}"


def _transcript(i: Instance, start: int) -> list[str]:
    return [_said(message) for message in (*i.messages[start:], *i.queued)]


def _inbox(i: Instance) -> list[str]:
    return [f"{each.event.source} {each.event.type} (id {each.event.id})" for each in i.inbox]


def _due(i: Instance, name: str) -> list[str]:
    return [f"due {moment(i.timers[name]):%Y-%m-%d %H:%M:%S} UTC"] if name in i.timers else []


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """How many lines both begin with, less those that are shown as context."""
    pairs = enumerate(zip(old, new, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
    return max(0, same - _CONTEXT_LINES)


def _diff(old: list[str], new: list[str]) -> list[str]:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    changed = difflib.unified_diff(old[:_MOST_LINES], new[:_MOST_LINES], n=_CONTEXT_LINES)
    lines = [
        "@…" if line[0] == "@" else line[:_LONGEST_LINE] + "…" * (len(line) > _LONGEST_LINE)
        for line in list(changed)[3:]  # past the two file names and the first hunk's heading
    ]
    if max(len(old), len(new)) > _MOST_LINES:
        lines.append(f"@… and more: {len(old):,} lines became {len(new):,}")
    return lines
