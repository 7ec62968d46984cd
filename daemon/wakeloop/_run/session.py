"""See one run through, and turn its end into a result or an error."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from .._agent.chain import OUT_OF_TURNS
from .._core import records as r
from .._core.errors import (
    HookError,
    MaxTurnsError,
    ModelError,
    OutputError,
    RunTimeoutError,
    SetupError,
    StoreError,
    WakeloopError,
)
from .._core.inputs import as_prompt
from .._core.instance import Address, Instance
from .._core.messages import ToolCall
from .._core.patch import Deny
from .._core.state import Outcome, RunResult, State
from .._core.usage import NO_USAGE, Usage
from .._core.values import thaw
from .._engine.outbox import next_sends
from .._engine.scheduler import Engine
from .._engine.subagents import family_of
from .._engine.watch import POLL_SECONDS, RunWatch
from .._ingest.sources import PullSource
from .._store.base import Store
from .._store.mailbox import message_id
from .._tasks import Bell

Decision = bool | Deny | Mapping[str, Any]
Approver = Callable[[ToolCall], Decision | Awaitable[Decision]]


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """How a run ended. `tool_calls` are those that the model made, and `usage` is this run's."""

    text: str
    data: Any
    turns: int
    tool_calls: Sequence[ToolCall]
    usage: Usage
    outcome: Outcome
    state: State


class Session:
    _watch: RunWatch

    def __init__(
        self, engine: Engine[Store], address: Address, approve: Approver | None, durable: bool
    ) -> None:
        self._engine, self._address = engine, address
        self._approve, self._durable = approve, durable
        self._answered: set[tuple[Address, str, int, int]] = set()

    async def _load(self) -> Instance:
        loaded = await self._engine.journal.load(self._address)
        return loaded.instance if loaded else Instance(*self._address, "")

    async def _family(self) -> list[Instance]:
        return await family_of(self._engine.journal, await self._load())

    async def begin(self, prompt: object, ext: Mapping[str, Any] | None, listening: bool) -> None:
        mailbox, address, before = self._engine.mailbox, self._address, await self._load()
        if before.held:
            raise _error_of(before)
        id = None if prompt is None else message_id(address, None)
        origin = await self._engine.store.origin(address)
        if not (
            id or ext or listening or before.in_run or before.timers or (origin and origin.pending)
        ):
            raise _carrying(
                SetupError(f"{address} has no run to go on with. Give a prompt."), before
            )
        self._watch = RunWatch(self._engine.journal, address, before.seq, id)
        if id:
            await mailbox.message(address, as_prompt(prompt), id, ext=ext)
        elif ext:
            await mailbox.ext(address, ext)

    async def finish(self, timeout: float | None) -> Result:
        try:
            with anyio.move_on_after(timeout):
                return self._result(await self._ended())
        except BaseException as error:
            if not isinstance(error, Exception):
                await self._stop("run() was cancelled")
            raise
        await self._stop(f"run() timed out after {timeout:g} s")
        late = RunTimeoutError(f"The run timed out after {timeout:g} s. Raise timeout= if need be.")
        raise _carrying(late, await self._load())

    async def _ended(self) -> Instance:
        with self._engine.watching(None) as bell:
            ended = None
            while True:
                try:
                    ended = ended or await self._watch.ended()
                    current, *children = await self._family()
                except StoreError as error:
                    self._engine.services.report(error)
                else:
                    # What the run emitted gets one try before the engine goes away.
                    if (ended or current.held) and not _sending(current):
                        return ended or current
                    for each in (current, *children):
                        self._engine.adopt(each)
                        await self._decide_holds(each)
                await self._news(bell)

    async def _news(self, bell: Bell) -> None:
        """Wait, through all the turns in which this process just goes on with the same run."""
        journal, patience = self._engine.journal, POLL_SECONDS if self._durable else None
        before = journal.cached(self._address)
        while True:
            await bell.wait(patience)
            i = journal.cached(self._address)
            if not (before and i and i.seq > before.seq and i.run_number == before.run_number):
                return
            if i.status != "running" or i.calls or i.children or i.outbox or before.outbox:
                return
            before = i

    async def _decide_holds(self, i: Instance) -> None:
        for call in i.calls:
            refusals = i.refusals.get(call.id, ())
            asked = (i.address, call.id, call.since, len(refusals))
            if call.state != "held" or asked in self._answered:
                continue
            if self._approve is None:
                if self._durable or self._listens_for(i):
                    return  # a daemon's API can answer it, or a hook that waits for an event
                error = HookError(
                    f"A hook holds the call to {call.name!r} ({call.reason}), and nobody can "
                    "approve it. Pass approve= to run()."
                )
                raise _carrying(error, i)
            verdict = Deny(refusals[-1]) if refusals else self._approve(call)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
            self._answered.add(asked)
            await self._engine.mailbox.control(i, _as_control(call, verdict))

    def _listens_for(self, i: Instance) -> bool:
        """Whether it has a subscription that an event can reach with no server."""
        wanted = {name for each in i.subscriptions.values() for name in each.sources}
        sources = self._engine.agents[i.agent].sources
        return any(isinstance(each, PullSource) and each.name in wanted for each in sources)

    async def _stop(self, why: str) -> None:
        """End the run in the log, so that no daemon goes on with it."""
        with anyio.move_on_after(2, shield=True), suppress(StoreError):
            family = await self._family()
            await self._engine.mailbox.control(family[0], r.Controlled("stop", why))
            with self._engine.watching(None) as bell:
                for member in family if self._durable else ():
                    while (now := await self._engine.journal.load(member.address)) and (
                        now.instance.in_run and not now.instance.held
                    ):
                        await bell.wait(POLL_SECONDS)

    def _result(self, i: Instance) -> Result:
        if i.held or (i.outcome, i.reason) == ("stopped", OUT_OF_TURNS):
            raise _error_of(i)
        records = self._watch.records
        # If a hook stopped the prompt from waking the agent, no run began or ended.
        ending = next((x for x in reversed(records) if isinstance(x, r.Rested)), None)
        result = ending.result if ending else RunResult()
        output = self._engine.agents[i.agent].agent._output
        answers = [x.message for x in records if isinstance(x, r.Responded) and x.message]
        return Result(
            text=result.text,
            data=output.typed(result.data) if output else thaw(result.data),
            turns=result.turns,
            tool_calls=[call for answer in answers for call in answer.tool_calls],
            usage=sum(filter(None, map(r.usage_of, records)), NO_USAGE),
            outcome=ending.outcome if ending else "stopped",
            state=i.view(),
        )


def _sending(i: Instance) -> bool:
    return any(send.attempts == 0 for send in next_sends(i))


def _as_control(call: ToolCall, verdict: Decision) -> r.Controlled:
    if isinstance(verdict, Mapping):
        return r.Controlled("approve", call=replace(call, args=verdict))
    if isinstance(verdict, Deny):
        return r.Controlled("deny", verdict.why, call=call)
    return r.Controlled("approve" if verdict else "deny", call=call)


def _error_of(i: Instance) -> WakeloopError:
    error: WakeloopError
    if i.failure and i.failure.kind == "output":
        error = OutputError(i.failure.message)
    elif i.failure and i.failure.kind not in ("hook", "limit", "poison", "migration"):
        error = ModelError(i.failure.message, kind=i.failure.kind)
    elif i.failure:
        error = HookError(i.failure.message)
    elif i.paused:
        error = HookError(f"The instance is paused ({i.paused}), and run() cannot resume it.")
    else:
        turns = i.result.turns if i.result else 0
        error = MaxTurnsError(f"The run used all {turns} of its turns. Raise max_turns=.")
    if i.failure and i.failure.traceback:
        error.add_note(i.failure.traceback)
    return _carrying(error, i)


def _carrying(error: WakeloopError, i: Instance) -> WakeloopError:
    error.state = i.view()
    return error
