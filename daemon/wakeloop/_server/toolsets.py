"""Keep an app's lifespan open, and its toolsets connected. A slow one holds up only its agent."""

import asyncio
import itertools
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

import anyio

from .._agent.compiled import NO_LIFESPAN, CompiledAgent, log_warnings
from .._tasks import Background, backoff
from .._usercode import describe

log = logging.getLogger("wakeloop")

START_UP_SECONDS = 10
_CLOSE_SECONDS = 10


class Toolsets:
    """Each agent's are held by a task of their own: they must close in the one that opened them."""

    def __init__(self, agents: Sequence[CompiledAgent]) -> None:
        self._lifespan = agents[0].lifespan if agents else NO_LIFESPAN
        self._agents = [each for each in agents if each.agent.toolsets]
        self._outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unwanted = asyncio.Event()
        for compiled in self._agents:
            compiled.is_connecting = True
        self._holders = [Background(partial(self._hold, each)) for each in self._agents]

    async def connected(self, *, starting: bool) -> None:
        """Wait for all, and raise the first error. At start-up, leave slow ones to join later."""
        await self._lifespan.open()
        with anyio.move_on_after(START_UP_SECONDS if starting else None):
            if self._agents:
                await self._outcome
        for compiled in self._agents:
            if compiled.is_connecting:
                log.warning(
                    "Agent %r waits for its toolsets, and its inputs are kept. The others start.",
                    compiled.agent.name,
                )

    async def _hold(self, compiled: CompiledAgent) -> None:
        name = compiled.agent.name
        for attempt in itertools.count():
            try:
                async with AsyncExitStack() as stack:
                    await compiled.connect(stack)
                    compiled.is_connecting = False
                    if self._outcome.cancelled():
                        log.info("Agent %r has its toolsets, and starts.", name)
                        log_warnings(compiled.family.values())
                    if not (self._outcome.done() or any(a.is_connecting for a in self._agents)):
                        self._outcome.set_result(None)
                    await self._unwanted.wait()
            except (Exception, SystemExit) as error:
                if not self._outcome.done():
                    self._outcome.set_exception(error)
                    return
                log.error("A toolset of agent %r failed: %s", name, describe(error))
            if not compiled.is_connecting:
                return
            await anyio.sleep(backoff(attempt))

    async def close(self) -> None:
        self._unwanted.set()
        self._outcome.cancel()
        pairs = zip(self._agents, self._holders, strict=True)
        if closing := [holder.task for compiled, holder in pairs if not compiled.is_connecting]:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(closing, timeout=_CLOSE_SECONDS)
        await Background.stop_all(self._holders)
        await self._lifespan.close()
