"""Keep a daemon's app and the store's instances in step, as apps come and go."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import anyio

from .._agent.compiled import CompiledAgent, recall_names
from .._app.compatibility import Comparison, about_removed, keys_in_a_run
from .._core import records as r
from .._core.errors import StoreError
from .._core.instance import Address, Instance
from .._core.messages import result_of
from .._core.notices import UNKNOWN_OUTCOME
from .._store.journal import Trimmed, Unreadable
from .._tasks import Background, take_turn
from .finding import keep_indexing
from .service import Service

log = logging.getLogger("wakeloop")

_MOST_COMPARED = 1000  # for each agent at a reload, when the daemon has other work too
_PATIENCE_SECONDS = 2
_LONGEST_BEAT_SECONDS = 3
_BEATS_MISSED = 3  # before an agent counts as gone from every daemon


class Oversight:
    def __init__(self, service: Service) -> None:
        self._engine, self._census = service.engine, service.census
        self._store, self._register = service.engine.store, service.engine.store.agents
        self._runs_agents = service.role != "ingest"
        self._beat = min(self._engine.lease_seconds, _LONGEST_BEAT_SECONDS)
        self._has_names = self._has_scanned = False
        self._tasks: list[Background] = []

    async def prepare(self, agents: Sequence[CompiledAgent]) -> None:
        """Give an app that is about to run its former names: the store's, or else the old app's."""
        self._has_names = False
        self._census.seen.update(self._engine.agents)
        running = self._census.agents.items() if self._tasks else ()
        remembered = {name: list(each.names) for name, each in running if len(each.names) > 1}
        with anyio.move_on_after(_PATIENCE_SECONDS), suppress(StoreError):
            remembered = await self._register.former_names()
            self._has_names = True
        recall_names(agents, remembered)

    async def follow(self, is_reload: bool) -> None:
        """Look after the engine's present agents. A small store is surveyed before this returns."""
        await self.stop()
        self._engine.names.unused.clear()
        surveyed, keep = anyio.Event(), self._engine.supervisor.keep
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "survey": partial(self._keep_surveying, is_reload, surveyed),
            "indexing": partial(keep_indexing, self._engine),
        }
        jobs |= {"agent register": self._keep_serving} if self._runs_agents else {}
        self._tasks = [Background(partial(keep, name, job)) for name, job in jobs.items()]
        with anyio.move_on_after(_PATIENCE_SECONDS if self._has_names else 0):
            await surveyed.wait()

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        await Background.stop_all(tasks)

    async def _keep_serving(self) -> None:
        while True:
            until = self._store.now() + int(1000 * self._beat * _BEATS_MISSED)
            with suppress(StoreError):
                await self._register.serve(self._engine.agents, until)
            await anyio.sleep(self._beat)

    async def _keep_surveying(self, is_reload: bool, surveyed: anyio.Event) -> None:
        missing: dict[str, int] = {}  # at the last look, with how many instances each had
        told: dict[str, int] = {}
        while True:
            try:
                if not surveyed.is_set():
                    await self._survey()
                    surveyed.set()
                if is_reload and self._runs_agents:
                    agents = list(self._census.agents.values())
                    _warn(await Comparison(self._store, agents, _MOST_COMPARED).run())
                    is_reload = False
                await self._note_unused_names()
                # After an outage of Redis, other daemons need one beat to show up again.
                before, missing = missing, await self._unserved()
                gone = {name: size for name, size in missing.items() if name in before}
                if gone != told and self._runs_agents:
                    await self._tell_parents(set(gone))
                told = gone
            except StoreError:
                missing = {}  # the engine reports an outage
            await anyio.sleep(self._beat)

    async def _survey(self) -> None:
        agents = list(self._census.agents.values())
        if not self._has_names:
            recall_names(agents, await self._register.former_names())
            self._engine.replace_agents(agents)
            self._has_names = True
        for compiled in agents:
            if len(compiled.names) > 1:
                await self._register.remember(compiled.names)
        await self._note_unused_names()
        if not self._has_scanned:
            self._census.seen |= await self._register.stored()
            self._has_scanned = True
        _warn(await about_removed(self._store, agents, self._census.seen))

    async def _note_unused_names(self) -> None:
        later = [name for each in self._census.agents.values() for name in each.names[1:]]
        self._engine.names.unused = {name for name in later if not await self._register.size(name)}

    async def _unserved(self) -> dict[str, int]:
        """The agents that have instances and no daemon. A rolling deploy leaves none for long."""
        served, now = await self._register.served(), self._store.now()
        self._census.seen.update(name for name, until in served.items() if until < now)
        names = [name for name in self._census.removed if served.get(name, 0) < now]
        return {name: size for name in names if (size := await self._register.size(name))}

    async def _tell_parents(self, gone: set[str]) -> None:
        for name, compiled in list(self._engine.agents.items()) if gone else ():
            async for key in keys_in_a_run(self._store, name):
                await take_turn()
                with suppress(Unreadable, Trimmed):
                    if loaded := await self._engine.journal.load(Address(name, key)):
                        await self._tell(loaded.instance, compiled, gone)

    async def _tell(self, i: Instance, compiled: CompiledAgent, gone: set[str]) -> None:
        """The error closes the call, which leaves a stop for the child, should its agent return."""
        for call in i.running:
            if not ((child := i.children.get(call.id)) and child.agent in gone):
                continue
            origin = await self._store.origin(i.address)
            if origin and compiled.version and origin.version > compiled.version:
                return  # the newer app has that agent, for all we know
            text = f"The sub-agent {child.agent} was removed from the app. {UNKNOWN_OUTCOME}"
            answer = r.ToolAnswered(call.since, result_of(call, text, is_error=True))
            if await self._engine.mailbox.result(i, answer):
                log.warning("%s was told that the app no longer has %r.", i.address, child.agent)


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)
