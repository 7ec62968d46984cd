"""The real engine, in memory, on a clock that moves only when a test says so."""

import os
from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import datetime, timedelta
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from .._agent.agent import Agent
from .._agent.compiled import AppSettings, compile_agents, log_warnings, require_no_problems
from .._agent.lifespan import Lifespan
from .._app.app import App
from .._config import Limits
from .._core import records as r
from .._core.errors import SetupError, WakeloopError
from .._core.events import INBOX, Event, as_event
from .._core.inputs import as_prompt
from .._core.instance import Address, Instance
from .._core.messages import Content, ToolCall, result_of
from .._core.patch import MessageLike
from .._core.spelling import suggest
from .._core.state import State
from .._engine.controlling import send_control, set_ext
from .._engine.scheduler import Engine
from .._engine.subagents import family_of
from .._ingest.router import Router
from .._ingest.routes import subscription_routes
from .._store.mailbox import message_id
from .._store.memory import MemoryStore, wall_clock
from .._tasks import Background
from ..models import Model
from ..tools._results import as_result
from ._stand_ins import load, replace_tools, with_model

_NEVER_SECONDS = 10**10  # for a lease, which no jump of the clock may outlast


def _as_time(start: datetime | str) -> int:
    with suppress(ValueError):
        time = datetime.fromisoformat(start) if isinstance(start, str) else start
        if isinstance(time, datetime) and time.tzinfo and time.timestamp() > 0:
            return round(time.timestamp() * 1000)
    raise SetupError(
        'Harness(start=) is a time after 1970 with its zone, such as "2026-03-27T09:00Z", '
        f"not {start!r}."
    )


class Harness:
    """An agent or a whole app, for tests. It has one instance in view at a time.

    Each method returns the state once nothing more can happen without time passing. With
    `wait=False`, or while an earlier model call or tool is still in flight, it returns as soon as
    the hooks have run; `settle` then waits for the rest. `async with` enters the app's
    lifespan, connects the agent's toolsets, and at the end cancels whatever is left in flight.

    Args:
        app: An `Agent`, an `App`, or the path of an `app.py` or a `wakeloop.toml`.
        model: Replaces the model of every agent, but for a sub-agent's `Scripted`.
        tools: By a tool's name, a function to run in its place, or the result that it gives.
        env: Variables for a file. One that is neither here nor set reads as "unset".
        key: The instance of the first agent that is in view at first.
        start: The time at which the clock starts, such as "2026-03-27T09:00+01:00". By default now.
        deps: Takes the place of what the app's `lifespan=` yields, and that is not entered.
    """

    def __init__(
        self,
        app: Agent | App | str | os.PathLike[str],
        /,
        *,
        model: str | Model | None = None,
        tools: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        key: str = "test",
        start: datetime | str | None = None,
        deps: Any = None,
    ) -> None:
        limits = Limits.from_env()
        if isinstance(app, Agent):
            agents, routes, settings = [app], [], AppSettings(limits, closed=False)
        else:
            app = app if isinstance(app, App) else load(app, env or {})
            agents, routes = [*app.agents], [*app.routes]
            settings = AppSettings(limits, app.model, app.tools, lifespan=Lifespan(app.lifespan))
        if deps is not None:
            settings = settings._replace(lifespan=Lifespan.of_value(deps))
        self._lifespan = settings.lifespan
        compiled_agents = compile_agents(with_model(agents, model) if model else agents, settings)
        self._stand_ins = tools or {}
        replace_tools(
            compiled_agents,
            self._stand_ins,
            all_known=not any(k.agent.toolsets for k in compiled_agents),
        )
        require_no_problems(compiled_agents)
        if not any(each.agent.toolsets for each in compiled_agents):
            log_warnings(compiled_agents)
        self._connections = AsyncExitStack()
        self._follow_up: Background | None = None
        self._now = wall_clock() if start is None else _as_time(start)
        self._store = MemoryStore(limits, clock=lambda: self._now)
        self._engine = Engine(self._store, compiled_agents, limits, _NEVER_SECONDS)
        self._subscribed = subscription_routes(compiled_agents)
        self._routes = [*routes, *self._subscribed]
        self.select(agents[0].name, key)

    async def __aenter__(self) -> Self:
        await self._connections.enter_async_context(self._lifespan)
        for compiled in dict.fromkeys(self._engine.agents.values()):
            await compiled.connect(self._connections)
        replace_tools(list(self._engine.agents.values()), self._stand_ins, all_known=True)
        if any(each.agent.toolsets for each in self._engine.agents.values()):
            log_warnings(self._engine.agents.values())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._engine.close()
        await self._connections.aclose()

    @property
    def _instance(self) -> Instance:
        return self._engine.journal.cached(self._address) or self._blank

    @property
    def state(self) -> State:
        """The instance in view, as of its last commit."""
        return self._instance.view()

    def select(self, agent: str, key: str) -> State:
        """Bring another instance into view."""
        if (compiled := self._engine.agents.get(agent)) is None:
            raise WakeloopError(
                f"There is no agent {agent!r}. {suggest(agent, self._engine.agents)}"
            )
        self._address = Address(compiled.names[0], key)
        self._blank = Instance(*self._address, "", now=self._now, definition=compiled.definition())
        return self.state

    async def log(self) -> list[dict[str, Any]]:
        """Every record so far, as a Redis consumer would read it."""
        entries = self._engine.journal.entries(self._address, 0)
        return [record async for e in entries for record in msgspec.json.decode(e.records)]

    async def send(self, content: MessageLike | Content, *, wait: bool = True) -> State:
        """Send a user's message."""
        id = message_id(self._address, None)
        mailbox = self._engine.mailbox
        return await self._apply(mailbox.message(self._address, as_prompt(content), id), wait)

    async def push(
        self, event: Event | Mapping[str, Any], *, into: str = INBOX, wait: bool = True
    ) -> State:
        """Give the instance in view an event, whatever the routes say."""
        event = as_event(event)
        event = replace(event, source=event.source or "test")
        return await self._apply(self._engine.mailbox.event(self._address, event, [into]), wait)

    async def route(self, event: Event | Mapping[str, Any], *, wait: bool = True) -> State | None:
        """Send an event through the routes of its `source`. None means that it reached nobody.

        The first instance that it reaches comes into view, except with a broadcast. If instances
        can subscribe to its source, it takes a millisecond, so that what follows is later.
        """
        event, router = as_event(event), Router(self._routes, self._engine.mailbox)
        if event.source not in router.sources:
            raise WakeloopError(
                f"No route has the source {event.source!r}. Give the Harness an app, and the event "
                f"a source=. {suggest(event.source, router.sources)}"
            )
        before = self._in_flight()
        [routed] = await router.accept(event.source, [event])
        self._now += any(route.source.name == event.source for route in self._subscribed)
        await router.fanout.drain()
        if routed.stored:
            self.select(*next(iter(routed.stored)))
        elif not routed.queued:
            return None
        return await self._after_input(before, wait)

    async def set_ext(self, ext: Mapping[str, Any], *, wait: bool = True) -> State:
        """Merge keys into `ext`. None removes one."""
        setting = set_ext(self._store, self._engine.mailbox, self._instance, ext, now=False)
        return await self._apply(setting, wait)

    async def approve(
        self, call: ToolCall | str | None = None, *, args: Mapping[str, Any] | None = None
    ) -> State:
        """Approve a held call, by default the first, perhaps with other arguments.

        If the tool's schema or a gate refuses those, the call stays held.
        """
        owner, held = await self._find(call, "held")
        control = r.Controlled("approve", call=held if args is None else replace(held, args=args))
        return await self._apply(self._engine.mailbox.control(owner, control), True)

    async def deny(self, call: ToolCall | str | None = None, *, reason: str = "") -> State:
        """Deny a held call, by default the first."""
        owner, held = await self._find(call, "held")
        control = r.Controlled("deny", reason, call=held)
        return await self._apply(self._engine.mailbox.control(owner, control), True)

    async def answer(self, result: Any, call: ToolCall | str | None = None) -> State:
        """Give a deferred call, by default the first, its result."""
        owner, found = await self._find(call, "started")
        content = as_result(result, self._engine.limits.tool_result_characters)
        record = r.ToolAnswered(found.since, result_of(found, content))
        return await self._apply(self._engine.mailbox.result(owner, record), True)

    async def cancel_tools(self) -> State:
        """Answer every open call as cancelled, and return to the model."""
        return await self._control(r.Controlled("cancel-tools"))

    async def pause(self) -> State:
        """Pause the instance, as an operator would."""
        return await self._control(r.Controlled("pause"))

    async def resume(self, *, skip: bool = False) -> State:
        """Resume it. With `skip`, set aside the change that a hook failed on."""
        return await self._control(r.Controlled("resume", skip=skip))

    async def interrupt(self) -> State:
        """Cancel the work in flight."""
        return await self._control(r.Controlled("interrupt"))

    async def restart(self, content: MessageLike | None = None) -> State:
        """Start over with an empty transcript, or with this message."""
        first = None if content is None else as_prompt(content)
        return await self._control(r.Controlled("restart", message=first))

    async def advance(self, seconds: float | timedelta) -> State:
        """Move the clock on, stopping at each timer and retry on the way."""
        span = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        end, wait = self._now + round(span * 1000), not self._engine.workers
        while True:
            await self._run(wait)
            if self._now >= end:
                return self.state
            timers = (due for due in self._instance.timers.values() if due > self._now)
            self._now = max(self._now + 1, min(end, self._engine.next_due or end, *timers))

    async def settle(self) -> State:
        """Wait for all work in flight, and for all that follows from it."""
        return await self._run(wait=True)

    async def _find(self, call: ToolCall | str | None, state: str) -> tuple[Instance, ToolCall]:
        """A call of this instance or of one of its sub-agents."""
        wanted = call.id if isinstance(call, ToolCall) else call
        for i in await family_of(self._engine.journal, self._instance):
            for each in (*i.calls, *i.running):
                if each.state == state and wanted in (None, each.id) and each.id not in i.children:
                    return i, each
        raise WakeloopError(f"No such call is {state}. See state.calls and state.running.")

    async def _control(self, control: r.Controlled) -> State:
        sending = send_control(self._store, self._engine.mailbox, self._instance, control)
        return await self._apply(sending, True)

    async def _apply(self, put: Awaitable[bool], wait: bool) -> State:
        before = self._in_flight()
        await put
        return await self._after_input(before, wait)

    async def _after_input(self, before: set[object], wait: bool) -> State:
        await self._run(wait=False)
        # Work that was already in flight may be waiting for the test's next line.
        return await self._run(wait and not before & self._in_flight())

    def _in_flight(self) -> set[object]:
        journal, addresses = self._engine.journal, (w.lease.address for w in self._engine.workers)
        return {
            (i.address, work)
            for i in filter(None, map(journal.cached, addresses))
            for work in (i.model_call, *(call.id for call in i.in_flight))
            if work
        }

    async def _run(self, wait: bool) -> State:
        engine = self._engine
        with engine.watching(None) as bell:
            engine.hint(None)
            await engine.dispatch()
            while engine.workers and (wait or not all(w.asleep for w in engine.workers)):
                await bell.wait()
                engine.poll()
                await engine.dispatch()
        if engine.workers and (self._follow_up is None or self._follow_up.task.done()):
            self._follow_up = Background(self.settle)  # what is in flight may wake other instances
        return self.state
