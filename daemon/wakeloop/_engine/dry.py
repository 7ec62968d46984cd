"""Answer a dry copy's tool call from the logs that it was copied from, or leave it to a person.

Calls are the same if they have the same tool and arguments. The copy's nth such call gets the nth
result that came after the commit that was copied. When those run out, it gets the last one again.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import astuple, replace

from .._agent.chain import complaint_about
from .._agent.compiled import CompiledAgent
from .._core import notices
from .._core import records as r
from .._core.instance import Address, Instance
from .._core.messages import Message, ToolCall, result_of
from .._core.state import State
from .._core.values import same
from .._store.journal import Journal, Step, Trimmed, Unreadable
from ..tools import Tool


class _Found(NamedTuple):
    result: Message
    patches: list[r.Patched]
    source: r.Replayed


class _SeemingDry(Instance, frozen=True):
    def view(self) -> State:
        return replace(super().view(), dry=True)


def seeming_dry(i: Instance) -> Instance:
    """For a replay. Users' code sees `s.dry`, here and in later states, and the engine does not."""
    return _SeemingDry(*astuple(i))


def acts(compiled: CompiledAgent, tool: Tool | None) -> bool:
    """False if only the engine's own code would run, to end the run or to refuse the call."""
    return not (tool is None or tool.spec.agent or tool is compiled._finish)


def would_act(compiled: CompiledAgent, i: Instance, call: ToolCall) -> bool:
    return acts(compiled, compiled.tool_for(i, call))


async def answer(
    compiled: CompiledAgent, journal: Journal, i: Instance, call: ToolCall
) -> list[r.Record]:
    assert i.dry
    if why := complaint_about(compiled, call):
        return [
            r.ToolAnswered(call.since, result_of(call, f"Invalid arguments. {why}", is_error=True))
        ]
    search = _Search(compiled, journal, call, in_children=bool(i.lineage))
    made = await search.count_earlier(i)
    for original in i.dry.originals:
        with suppress(Trimmed, Unreadable):
            if found := await search.result(original, made):
                result = result_of(call, found.result.content, is_error=found.result.is_error)
                return [r.ToolAnswered(call.since, result), found.source, *found.patches]
    return [r.ToolDeferred(call.since, call.id)]


class _Search:
    def __init__(
        self, compiled: CompiledAgent, journal: Journal, call: ToolCall, in_children: bool
    ) -> None:
        self._compiled, self._journal = compiled, journal
        self._call, self._in_children = call, in_children

    def _is_same(self, call: ToolCall) -> bool:
        name = self._compiled.tool_name
        return name(call.name) == name(self._call.name) and same(call.args, self._call.args)

    async def count_earlier(self, i: Instance) -> int:
        """How many such calls the copy started before this one."""
        count = 0
        async for step in self._journal.history(i.address, self._call.since):
            for call in step.after.running:
                if call.since == step.commit.seq and self._is_same(call):
                    if (call.id, call.since) == (self._call.id, self._call.since):
                        return count
                    count += 1
        return count

    async def result(self, original: r.Original, skip: int) -> _Found | None:
        last = None
        async for seq, step in self._steps(Address(original.agent, original.key), original):
            for found in self._results(step):
                if seq > original.seq and (skip := skip - 1) < 0:
                    return found
                last = found._replace(patches=[])  # the copy has had those
        return last

    async def _steps(
        self, address: Address, original: r.Original | None = None
    ) -> AsyncIterator[tuple[int, Step]]:
        """A sub-agent's commits count as the one that started it."""
        async for step in self._journal.history(address):
            if original and step.after.incarnation != original.incarnation:
                return  # it was removed, and its key is another's
            if address.agent in self._compiled.names:
                yield step.commit.seq, step
            for record in step.commit.records if self._in_children else ():
                if isinstance(record, r.Spawned):
                    async for _, each in self._steps(Address(record.agent, record.key)):
                        yield step.commit.seq, each

    def _results(self, step: Step) -> Iterator[_Found]:
        """A deferred call may have had its result from a hook."""
        records = step.commit.records
        patches = [x for x in records if isinstance(x, r.Patched)]
        messages = [x.message for x in records if isinstance(x, r.ToolAnswered)]
        messages += [message for patch in patches for message in patch.inject]
        for call in filter(self._is_same, step.before.running):
            if result := next((m for m in messages if m.tool_call_id == call.id), None):
                own = [_portable(x) for x in patches if x.hook == f"tool:{call.name}"]
                source = r.Replayed(step.after.key, step.commit.seq)
                yield _Found(notices.without_what_ran(call, result), own, source)


def _portable(patch: r.Patched) -> r.Patched:
    """A tool's patch, less what refers to the transcript, inbox or outbox of its own instance."""
    return replace(patch, rewrite=None, inbox=None, calls={}, emit=())
