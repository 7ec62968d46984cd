"""Remove instances: when told to, and when they have rested for longer than `retain`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from .._core import records as r
from .._core.errors import StoreError
from .._core.instance import Address, Instance
from .._core.values import encode
from .subagents import farewells

if TYPE_CHECKING:
    from .scheduler import Engine

_PAGE = 200
_LONGEST_PAUSE_SECONDS = 60


async def remove(engine: Engine, i: Instance, *, only_if_untouched: bool = False) -> None:
    for send in farewells(i):
        await engine.mailbox.relay(send)
    await engine.store.delete(
        i.address, encode([r.Deleted()]), i.seq if only_if_untouched else None
    )


async def keep_sweeping(engine: Engine) -> None:
    while True:
        settings = {
            name: compiled.retain_ms
            for name, compiled in engine.agents.items()
            if compiled.retain_ms
        }
        try:
            for agent, retain_ms in settings.items():
                await _sweep(engine, agent, engine.store.now() - retain_ms)
        except StoreError as error:
            engine.trouble(error)
        await anyio.sleep(min([_LONGEST_PAUSE_SECONDS, *(ms / 4000 for ms in settings.values())]))


async def _sweep(engine: Engine, agent: str, cutoff: int) -> None:
    """An instance with a timer, an unsent event or a pending input is not yet at its last rest."""
    before = (cutoff, "")
    while page := await engine.store.instances(agent, "idle", before, _PAGE):
        for listed in page:
            loaded = await engine.journal.load(Address(agent, listed.key))
            if loaded and loaded.instance.now < cutoff and not loaded.instance.timers:
                await remove(engine, loaded.instance, only_if_untouched=True)
        before = page[-1][:2]
