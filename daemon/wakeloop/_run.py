"""One run of one agent in this process: the daemon's engine with no server around it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from ._config import Limits
from ._core import records as r
from ._core.errors import (
    HookError,
    MaxTurnsError,
    ModelError,
    RunTimeoutError,
    SetupError,
    StoreError,
    WakeloopError,
)
from ._core.events import random_id
from ._core.instance import Address, Instance
from ._core.messages import Content, Message, ToolCall, as_message, is_blank
from ._core.patch import Deny, MessageLike
from ._core.state import Outcome, RunResult, State
from ._core.usage import NO_USAGE, Usage
from ._core.values import thaw
from ._engine.agent import Agent
from ._engine.chain import OUT_OF_TURNS
from ._engine.engine import Engine
from ._engine.hooks import Hooks, ToolLike
from ._engine.kit import Kit
from ._engine.sends import next_sends
from ._engine.watch import POLL_SECONDS, RunWatch
from ._ingest.listeners import Listener
from ._ingest.router import Router
from ._ingest.routes import Route
from ._ingest.sources import PullSource
from ._store.base import Store
from ._store.mailbox import message_id
from ._store.memory import MemoryStore
from ._tasks import background
from .models import Model
from .tools import Toolset

Verdict = bool | Deny | Mapping[str, Any]
Approver = Callable[[ToolCall], Verdict | Awaitable[Verdict]]


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """How a run ended. `tool_calls` are those that the model made, and `usage` is this run's."""

    text: str
    data: Any
    turns: int
    tool_calls: Sequence[ToolCall]
    usage: Usage
    outcome: Outcome
    state: State


async def run(
    prompt: MessageLike | Content | None = None,
    *,
    agent: Agent | None = None,
    model: str | Model | None = None,
    system: str | None = None,
    tools: Sequence[ToolLike | Toolset] | None = None,
    hooks: Hooks | None = None,
    ext: Mapping[str, Any] | None = None,
    sources: Sequence[PullSource] = (),
    timeout: float | None = None,
    approve: Approver | None = None,
    store: str | None = None,
    namespace: str = "wakeloop",
    key: str | None = None,
    **options: Any,
) -> Result:
    """Run an agent until it rests. Cancelling the task cancels the run.

    Args:
        prompt: The first message. Without one, it waits for `sources` to wake the agent, or goes on
            with the unfinished run of `key`.
        agent: The definition. Or give `model`, `system`, `tools`, `hooks` and any other option of
            `Agent` here.
        ext: The first contents of `ext`.
        sources: Pull sources, all of whose events go to this instance.
        timeout: Seconds after which to cancel the run and raise `RunTimeoutError`.
        approve: Decides a held call: True, False, `Deny(why)`, or the arguments to run it with.
        store: A Redis URL, to make the run durable. By default it lives in memory.
        namespace: The prefix of the keys in that Redis.
        key: The instance, to go on with an earlier conversation in `store`.

    Raises:
        HookError, ModelError: The instance failed.
        MaxTurnsError: The run reached `max_turns`.
    """
    given = {"system": system, "tools": tools, "hooks": hooks}
    options |= {name: value for name, value in given.items() if value is not None}
    if agent is not None and (options or (model and agent.model)):
        raise SetupError("run() takes agent=, or an agent's options, but not both.")
    if prompt is None and not (sources or (store and key)):
        raise SetupError("run() needs a prompt, or sources= to wait for.")
    for source in sources:
        if not isinstance(source, PullSource):
            raise SetupError(f"run() has no server, so {source!r} needs `wakeloop serve`.")

    limits = Limits.from_env()
    agent = agent or Agent(options.pop("name", "agent"), model=model, **options)
    kit = Kit(agent, limits, model=model, peers=None if store else [agent.name], private=not store)
    if problems := kit.problems():
        raise SetupError("\n".join(problems))
    address = Address(agent.name, limits.check_key(key or random_id()))

    async with AsyncExitStack() as stack:
        opened: Store = MemoryStore(limits)
        if store:
            from ._store.redis_store import RedisStore

            opened = await RedisStore.open(store, namespace, limits)
            stack.push_async_callback(opened.close)
        await kit.connect(stack)
        engine = Engine(opened, [kit], limits, only_key=address.key if store else "")
        session = _Session(engine, address, approve, durable=bool(store))
        await session.begin(prompt, ext, listening=bool(sources))
        await stack.enter_async_context(background(engine.run))
        router = Router([Route(s, to=agent, key=address.key) for s in sources], engine.mailbox)
        for source in sources:
            name = f"{source.name}:{address.agent}:{address.key}"
            listener = Listener(source, name, router, opened, engine.lease_seconds)
            await stack.enter_async_context(background(listener.run))
        return await session.finish(timeout)


def run_sync(prompt: MessageLike | Content | None = None, **options: Any) -> Result:
    """`run`, for code that has no event loop. It blocks until the agent rests."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise SetupError("run_sync() would block the running event loop. Use `await run(...)`.")
    return asyncio.run(run(prompt, **options))


class _Session:
    _watch: RunWatch

    def __init__(
        self, engine: Engine, address: Address, approve: Approver | None, durable: bool
    ) -> None:
        self._engine, self._address = engine, address
        self._approve, self._durable = approve, durable
        self._answered: set[tuple[str, int]] = set()

    async def _load(self) -> Instance:
        loaded = await self._engine.journal.load(self._address)
        return loaded.instance if loaded else Instance(*self._address, "")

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
        with self._engine.watching(self._address) as bell:
            ended = None
            while True:
                try:
                    ended = ended or await self._watch.ended()
                    current = await self._load()
                except StoreError as error:
                    self._engine.trouble(error)
                else:
                    # What the run emitted gets one try before the engine goes away.
                    if (ended or current.held) and not _sending(current):
                        return ended or current
                    await self._decide_holds(current)
                await bell.wait(POLL_SECONDS if self._durable else None)

    async def _decide_holds(self, i: Instance) -> None:
        for call in i.calls:
            if call.state != "held" or (call.id, call.since) in self._answered:
                continue
            if self._approve is None:
                if self._durable:
                    return  # a daemon's API can answer it
                error = HookError(
                    f"A hook holds the call to {call.name!r} ({call.reason}), and nobody can "
                    "approve it. Pass approve= to run()."
                )
                raise _carrying(error, i)
            verdict = self._approve(call)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
            self._answered.add((call.id, call.since))
            await self._engine.mailbox.control(i, _as_control(call, verdict))

    async def _stop(self, why: str) -> None:
        """End the run in the log, so that no daemon goes on with it."""
        with anyio.move_on_after(2, shield=True), suppress(StoreError):
            i = await self._load()
            await self._engine.mailbox.control(i, r.Controlled("stop", why))
            with self._engine.watching(self._address) as bell:
                while self._durable and (await self._load()).in_run:
                    await bell.wait(POLL_SECONDS)

    def _result(self, i: Instance) -> Result:
        if i.held or (i.outcome, i.reason) == ("stopped", OUT_OF_TURNS):
            raise _error_of(i)
        records = self._watch.records
        # If a hook stopped the prompt from waking the agent, no run began or ended.
        ending = next((x for x in reversed(records) if isinstance(x, r.Rested)), None)
        result = ending.result if ending else RunResult()
        answers = [x.message for x in records if isinstance(x, r.Responded) and x.message]
        return Result(
            text=result.text,
            data=thaw(result.data),
            turns=result.turns,
            tool_calls=[call for answer in answers for call in answer.tool_calls],
            usage=sum(filter(None, map(r.usage_of, records)), NO_USAGE),
            outcome=ending.outcome if ending else "stopped",
            state=i.view(),
        )


def as_prompt(prompt: object) -> Message:
    message = as_message({"content": prompt} if isinstance(prompt, list | tuple) else prompt)
    if message.role != "user" or is_blank(message):
        raise SetupError("The content of a message is a user's text or parts, and cannot be empty.")
    return message


def _sending(i: Instance) -> bool:
    return any(send.attempts == 0 for send in next_sends(i))


def _as_control(call: ToolCall, verdict: Verdict) -> r.Controlled:
    if isinstance(verdict, Mapping):
        return r.Controlled("approve", call=replace(call, args=verdict))
    if isinstance(verdict, Deny):
        return r.Controlled("deny", verdict.why, call=call)
    return r.Controlled("approve" if verdict else "deny", call=call)


def _error_of(i: Instance) -> WakeloopError:
    error: WakeloopError
    if i.failure and i.failure.kind not in ("hook", "limit"):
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
