"""Remove instances: when told to, and when they have rested for longer than `retain`."""

import logging

import anyio

from .._core import records as r
from .._core.errors import StoreError
from .._core.instance import Address, Instance
from .._core.values import encode
from .._store.journal import Trimmed, Unreadable
from .._store.mailbox import Mailbox
from .services import Services
from .subagents import farewells

log = logging.getLogger("wakeloop")

_PAGE = 200
_LONGEST_PAUSE_SECONDS = 60


class Retention:
    def __init__(self, services: Services, mailbox: Mailbox) -> None:
        self._services, self._store, self._mailbox = services, services.store, mailbox
        self._unreadable: set[Address] = set()

    async def remove(self, i: Instance, *, only_if_untouched: bool = False) -> None:
        for send in farewells(i):
            await self._mailbox.relay(send)
        only_at = i.seq if only_if_untouched else None
        await self._store.delete(i.address, encode([r.Deleted()]), only_at)

    async def run(self) -> None:
        while True:
            agents = self._services.agents.items()
            terms = {name: each.retain_ms for name, each in agents if each.retain_ms}
            try:
                for agent, retain_ms in terms.items():
                    await self._sweep(agent, self._store.now() - retain_ms)
            except StoreError as error:
                self._services.report(error)
            await anyio.sleep(min([_LONGEST_PAUSE_SECONDS, *(ms / 4000 for ms in terms.values())]))

    async def _sweep(self, agent: str, cutoff: int) -> None:
        before = (cutoff, "")
        while page := await self._store.instances(agent, "idle", before, _PAGE, results=False):
            for listed in page:
                await self._expire(Address(agent, listed.key), cutoff)
            before = page[-1][:2]

    async def _expire(self, address: Address, cutoff: int) -> None:
        """An instance with a timer, a subscription, an unsent event or a pending input is kept."""
        try:
            loaded = await self._services.journal.load(address)
        except (Unreadable, Trimmed) as error:
            if address not in self._unreadable:
                self._unreadable.add(address)
                log.error("%s is kept past its retain=. %s", address, error)
            return
        if not loaded or (i := loaded.instance).is_dry_copy:
            return
        if i.now < cutoff and not (i.timers or i.subscriptions):
            await self.remove(i, only_if_untouched=True)
