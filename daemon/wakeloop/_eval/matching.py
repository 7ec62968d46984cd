"""Which recorded call stands for each call of a replay, and what the record answers to it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from .._core import records as r
from .._core.messages import ToolCall
from .._core.values import encode, same
from .._history.runs import RecordedCall, RecordedInput, RecordedRun, recorded_child
from .._store.journal import Journal


class Tree(NamedTuple):
    """A run, and those of its sub-agents that still have a log."""

    run: RecordedRun
    children: dict[RecordedCall, "Tree"]

    def runs(self) -> list[RecordedRun]:
        return [self.run, *(run for child in self.children.values() for run in child.runs())]


async def with_children(journal: Journal, run: RecordedRun) -> Tree:
    children = {}
    for call in run.calls:
        if call.child and (child := await recorded_child(journal, call.child)):
            children[call] = await with_children(journal, child)
    return Tree(run, children)


class Matcher:
    """Calls with one tool and equal arguments are the same. The nth gets the nth's result."""

    def __init__(self, recorded: RecordedRun, tool_name: Callable[[str], str]) -> None:
        self._name = tool_name
        self._calls, self._unmatched = recorded.calls, list(recorded.calls)
        self._twins: dict[str, RecordedCall] = {}  # by the id of the replay's call
        self._used: set[int] = set()  # the identities of answers and verdicts
        self._owners = {
            id(record): call
            for call in recorded.calls
            for record in (*call.verdicts, *(answer.records[0] for answer in call.answers))
        }

    def twin(self, call: ToolCall) -> RecordedCall | None:
        return self._twins.get(call.id)

    def awaiting(self, input: r.Record) -> RecordedCall | None:
        """The recorded call that this input is for, unless the replay has had the input."""
        return None if id(input) in self._used else self._owners.get(id(input))

    def _is_same(self, recorded: ToolCall | None, call: ToolCall) -> bool:
        if recorded is None or self._name(recorded.name) != self._name(call.name):
            return False
        return same(recorded.args, call.args)

    def _pair(self, call: ToolCall, fits: Callable[[RecordedCall], object]) -> RecordedCall | None:
        if found := next(filter(fits, self._unmatched), None):
            self._unmatched.remove(found)
            self._twins[call.id] = found
        return found

    def note(self, asked: ToolCall) -> None:
        self._twins.pop(asked.id, None)  # an id may be used again after a restart
        self._pair(asked, lambda each: self._is_same(each.asked, asked))

    def delegation(self, call: ToolCall) -> RecordedCall | None:
        """For a sub-agent's call: the same one, or else the next to that sub-agent."""
        if (twin := self.twin(call)) and twin.child:
            return twin
        return self._pair(call, lambda x: x.child and self._name(x.asked.name) == call.name)

    def verdict(self, held: ToolCall) -> r.Controlled | None:
        """What a person said next to this very form of the call."""
        twin = self.twin(held)
        for verdict in twin.verdicts if twin and self._is_same(twin.held, held) else ():
            if verdict.call and id(verdict) not in self._used:
                self._used.add(id(verdict))
                return replace(verdict, call=replace(held, args=verdict.call.args), message=None)
        return None

    def answer(self, call: ToolCall, is_deferred: bool) -> list[r.Record] | None:
        """The next thing that a started call was told. One repeat too many gets the last again."""

        def fits(each: RecordedCall) -> bool:
            return bool(each.answers) and self._is_same(each.ran, call)

        twin = self.twin(call)
        if not (twin and fits(twin)):
            twin = None if is_deferred else self._pair(call, fits)
        for answer in twin.answers if twin else ():
            if twin and id(answer.records[0]) not in self._used:
                self._used.add(id(answer.records[0]))
                return _addressed(answer, twin, call)
        earlier = next(filter(fits, reversed(self._calls)), None)
        if (
            earlier
            and not is_deferred
            and isinstance(earlier.answers[0].records[0], r.ToolAnswered)
        ):
            return _addressed(earlier.answers[0], earlier, call)[:1]  # its patches were applied
        return None


def _addressed(answer: RecordedInput, old: RecordedCall, new: ToolCall) -> list[r.Record]:
    first, *added = answer.records
    if isinstance(first, r.ToolAnswered):
        message = replace(first.message, tool_call_id=new.id, tool_name=new.name)
        first = replace(first, since=new.since, message=message)
    elif isinstance(first, r.ToolDeferred):
        first = replace(first, since=new.since, id=new.id)
    return [first, *(_with_id(record, old.asked.id, new.id) for record in added)]


def _with_id(record: r.Record, old: str, new: str) -> r.Record:
    """A tool's patch may name its call, as a wait does in its subscription and its timer."""
    if old == new or not isinstance(record, r.Patched):
        return record
    whole_word = re.compile(rf"(?<![\w-]){re.escape(old)}(?![\w-])")

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {renamed(key): renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        return whole_word.sub(new, value) if isinstance(value, str) else value

    return r.decode(encode([renamed(msgspec.json.decode(encode(record)))]))[0]
