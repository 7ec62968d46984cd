"""Say which keys of `ext` are indexed, and index the instances that are older than that.

The names are kept in Redis, and the scripts that write `ext` look them up. So the index stays
right while daemons with different versions of the app run side by side.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ..._config import MIB
from ..._core.instance import Address
from ..base import WINDOW_MS, LeaseLost, Unreadable
from .keys import Keys
from .link import Argument
from .logs import Logs
from .mover import several
from .namespace import Namespace

if TYPE_CHECKING:
    from ..archive.reading import Archived

log = logging.getLogger("wakeloop")

KEEP_UNDECLARED_MS = WINDOW_MS["day"]
STRETCH = 250  # instances that one script indexes, while Redis does nothing else
_LEAD_MS = 10_000


class Indexing:
    def __init__(
        self, space: Namespace, logs: Logs, lead: Callable[[str, str, int], Awaitable[None]]
    ) -> None:
        self._space, self._link, self._logs, self._lead = space, space.link, logs, lead
        self._token = secrets.token_hex(8)

    async def declare(self, agent: str, names: Sequence[str]) -> None:
        """Do so at least daily, or a daemon that does not declare them drops their entries."""
        args: list[Argument] = [KEEP_UNDECLARED_MS, len(names), *names]
        for k in self._space.shards:
            keys = [k.indexed(agent), k.declared(agent), k.instances(agent)]
            await self._link.script("index_declare", keys, args)

    async def is_built(self, agent: str, name: str) -> bool:
        reads = (self._link.call("HGET", k.indexed(agent), name) for k in self._space.shards)
        return set(await asyncio.gather(*reads)) == {b"built"}

    async def build(self, agent: str, name: str) -> bool:
        """Go on from where any daemon has got to. False means that another is at it."""
        if await self.is_built(agent, name):
            return True
        lead = partial(self._lead, f"index:{agent}:{name}", self._token)
        with suppress(LeaseLost):
            for k in self._space.shards:
                await self._build_shard(k, agent, name, partial(lead, _LEAD_MS))
            await lead(0)
            log.info("The index of ext.%s of agent %r is built.", name, agent)
            return True
        return False

    async def _build_shard(
        self, k: Keys, agent: str, name: str, lead: Callable[[], Awaitable[None]]
    ) -> None:
        keys, every = [k.indexed(agent), k.instances(agent)], Address(agent, "")
        done: Sequence[Argument] = ("", "")
        while True:
            await lead()
            args = [name, *done, STRETCH, MIB // 4, k.guard(every), k.ext(every)]
            outcome, _, *stretch = await self._link.script("index_build", keys, args, grows=True)
            if outcome == b"built":
                return
            *done, archived = stretch
            await several(archived, partial(self._index_archived, agent, name))

    async def _index_archived(self, agent: str, name: str, listed: Sequence[bytes]) -> None:
        async def read(found: "Archived") -> bytes | None:
            value = found.manifest.ext.get(name)
            return None if value is None else await found.whole(value)

        key, manifest = listed
        k = self._space.shard(address := Address(agent, key.decode()))
        try:
            value = await self._logs.from_archive(address, read)
        except Unreadable as error:
            return log.error("No search by ext.%s will find %s. %s", name, address, error)
        if value:
            keys = [k.indexed(agent), k.guard(address)]
            await self._link.script("index_archived", keys, [name, key, manifest, value])
