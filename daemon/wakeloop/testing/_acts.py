"""A commit in words: what came in, and a line for each thing that was done about it."""

import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .._core import records as r
from .._core.events import Event
from .._core.instance import Instance
from .._core.messages import Message, ToolCall
from .._core.patch import Deny, Hold
from .._core.values import thaw

_WIDTH = 84  # a line then fits in a test's list
_FLAGS = ("restart", "interrupt", "pause")


class Acts(NamedTuple):
    """A test spells out those that are `shown`. The `details`, such as `ext`, are only compared."""

    shown: list[str]
    details: list[str]

    @property
    def short(self) -> list[str]:
        return [clipped(line) for line in self.shown]

    def without(self, globs: Sequence[str]) -> "Acts":
        def is_wanted(line: str) -> bool:
            return not any(fnmatchcase(line, glob) for glob in globs)

        return Acts([*filter(is_wanted, self.shown)], [*filter(is_wanted, self.details)])


def clipped(text: str, width: int = _WIDTH) -> str:
    line = " ".join(text[: width * 8].split())
    line = "".join(each if each.isprintable() else "?" for each in line)
    return line if len(line) <= width else f"{line[: width - 3]}..."


def acts_of(records: Sequence[r.Record], after: Instance) -> Acts:
    acts = Acts([], [])
    for record in records:
        if getattr(record, "hook", "").startswith("tool:"):
            continue  # it came with the input
        if not isinstance(record, r.Patched):
            acts.shown.extend(_of_engine(record, after))
        else:
            acts.shown.extend(f"{record.hook}: {line}" for line in _of_patch(record, after))
            acts.details.extend(f"{record.hook}: {line}" for line in _details(record))
    return acts


def _value(value: Any) -> str:
    return json.dumps(thaw(value), ensure_ascii=False, sort_keys=True)


def _call(call: ToolCall | r.Rewrite) -> str:
    return f"{call.name}({', '.join(f'{name}={v!r}' for name, v in thaw(call.args).items())})"


def _named(id: str, i: Instance) -> str:
    call = i.open_call(id) or i.messages.call(id)
    return _call(call) if call else id


def _message(message: Message) -> str:
    content = message.content
    parts = [content] if isinstance(content, str) else [p.get("text", "[image]") for p in content]
    return " ".join(filter(None, [*parts, *map(_call, message.tool_calls)])) or "(nothing)"


def _added(message: Message) -> str:
    role = {"user": "", "assistant": "as the model's", "tool": "as a result"}[message.role]
    note = ", ".join(filter(None, [role, "hidden" * message.hidden, "error" * message.is_error]))
    return f"{note and f'({note}) '}{_message(message)}"


def _event(event: Event) -> str:
    return event.type + f": {event.text}" * bool(event.text)


def _because(why: str | None) -> str:
    return f": {why}" if why else ""


def _of_engine(record: r.Record, i: Instance) -> Iterator[str]:
    match record:
        case r.ModelCalled():
            yield "call the model"
        case r.ToolStarted(rerun=False):
            yield f"run {_named(record.id, i)}"
        case r.Cancelled():
            names = ", ".join(result.tool_name or "" for result in record.inject)
            yield f"cancel {names or 'the model call'}"
        case r.Corrected():
            yield "send the answer back, since it does not fit output="
        case r.Rested():
            yield f"end the run as {record.outcome}{_because(record.reason)}"
        case r.Failed():
            yield f"fail: {record.error}"
        case r.HookErred():
            yield f"pass over an optional hook: {record.error}"
        case r.Ignored():
            yield f"ignore it: {record.why}"
        case r.Completed() if record.text is not None:
            yield f"{record.hook}: ask a model"
        case r.Charging():
            yield f"charge its usage to {', '.join(record.names) or 'no account'}"
        case r.SharedUse(method="put" | "delete"):
            yield f"{record.hook}: {record.method} {record.key!r} in the table {record.table}"


def _of_patch(patch: r.Patched, i: Instance) -> Iterator[str]:
    for id, ruling in patch.calls.items():
        yield _ruling(ruling, id, i)
    if patch.rewrite is not None:
        yield f"rewrite the transcript as {_pieces(patch.rewrite, 'messages')}"
    for message in patch.inject:
        if message.tool_call_id not in patch.calls:
            yield f"inject {_added(message)}"
    yield from _of_prompt(patch)
    for name, seconds in patch.timers.items():
        yield (
            f"clear the timer {name}"
            if seconds is None
            else f"set the timer {name}: {seconds:.12g} s"
        )
    yield from (f"take the alias {alias}" for alias in patch.aliases)
    yield from map(_send, patch.emit)
    controls = [name for name in _FLAGS if getattr(patch, name)]
    controls += {True: ["stop"], False: ["keep the run open"], None: []}[patch.stop]
    controls += {True: ["remove the instance"], False: ["keep it"], None: []}[patch.remove]
    controls += [f"wait {patch.wait:.12g} s"] if patch.wait else []
    yield from (control + _because(patch.reason) for control in controls)


def _of_prompt(patch: r.Patched) -> Iterator[str]:
    if patch.system is not None:
        yield f"set the system prompt: {patch.system}"
    for name, text in patch.sections.items():
        yield f"clear the section {name}" if text is None else f"set the section {name}: {text}"
    if patch.model is not None:
        yield f"use the model {patch.model}"


def _ruling(ruling: r.Ruling, id: str, i: Instance) -> str:
    if isinstance(ruling, r.Rewrite):
        return f"change a call to {_call(ruling)}"
    if isinstance(ruling, Deny | Hold):
        verb = "deny" if isinstance(ruling, Deny) else "hold"
        return f"{verb} {_named(id, i)}{_because(ruling.why)}"
    return f"approve {_named(id, i)}" + f" for {ruling.by}" * bool(ruling.by)


def _pieces(pieces: Sequence[tuple[int, int] | Message | Event], what: str) -> str:
    def said(piece: tuple[int, int] | Message | Event) -> str:
        if isinstance(piece, tuple):
            return f"{what}[{piece[0]}:{piece[1]}]"
        return _added(piece) if isinstance(piece, Message) else _event(piece)

    return " + ".join(map(said, pieces)) or f"no {what}"


def _send(send: r.Outgoing) -> str:
    to = send.url or send.tool or f"{send.agent} {send.key!r}"
    return f"send to {to}: {_event(send.event or Event())}"


def _details(patch: r.Patched) -> Iterator[str]:
    for name, value in sorted(patch.ext.items()):
        yield f"clear ext.{name}" if value is None else f"set ext.{name} to {_value(value)}"
    yield from (f"append {_value(items)} to ext.{name}" for name, items in patch.append.items())
    if patch.inbox is not None:
        yield f"leave {_pieces(patch.inbox, 'events')} in the inbox"
    if patch.tools is not None:
        yield f"offer {', '.join(tool.name for tool in patch.tools) or 'no tools'}"
    for name, each in patch.subscriptions.items():
        yield (
            f"end the subscription {name}" if each is None else f"subscribe {name}: {_value(each)}"
        )
    for event in (send.event for send in patch.emit if send.event):
        rest = {"data": event.data, "facts": event.facts, "aliases": event.aliases}
        yield f"send {event.type} with {_value(rest)}"
    if patch.totals:
        yield f"add {_value(list(patch.totals.values()))} to totals"


def cause_of(records: Sequence[r.Record]) -> str:
    """What a commit took in."""
    match records[0]:
        case r.MessageReceived(message=message, parent=parent):
            return f"{'Its parent' if parent else 'A user'} says: {_message(message)}"
        case r.EventReceived(event=event) | r.Matched(event=event):
            return f"{event.source} delivers {_event(event)}"
        case r.Responded(message=message):
            return f"The model answers: {_message(message or Message('assistant'))}"
        case r.ToolAnswered(message=message):
            did = "fails" if message.is_error else "returns"
            return f"{message.tool_name} {did}: {_message(message)}"
        case r.TimerFired(name=name):
            return f"The timer {name} fires"
        case r.Controlled(name=name, call=call, by=by):
            return f"{by or 'An operator'} says {name}" + (f": {_call(call)}" if call else "")
        case r.ExtChanged(ext=ext):
            return f"ext is set: {_value(ext)}"
        case r.ModelErred(error=error):
            return f"The model call fails: {error}"
        case r.Resumed() | r.Skipped():
            return "An operator says resume"
    return "The engine goes on"
