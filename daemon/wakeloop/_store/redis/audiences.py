"""`base.Audiences` on Redis. `commit.lua` keeps the index of subscribers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import chain

from ..._config import Limits
from ..._core.instance import Address
from ..base import LOOK_BACK_MS, REMEMBER_IDS_MS, Recipient
from .keys import Keys
from .namespace import Namespace

log = logging.getLogger("wakeloop")

_PAGE, _EVENTS_PAGE = 1000, 16
_ID_LENGTH = 12


class RedisAudiences:
    def __init__(self, space: Namespace, limits: Limits) -> None:
        self._space, self._link, self._limits = space, space.link, limits
        self._queue = space.shards[0].fanouts

    async def keep(self, agent: str, id: str, event: bytes) -> int:
        k = self._space.shard(nobody := Address(agent, ""))
        keys = [k.recent(agent), k.recent_meter(agent), k.seen(nobody, id)]
        args = event, LOOK_BACK_MS, self._limits.recent_event_bytes, REMEMBER_IDS_MS
        _, _, time = await self._link.script("keep_event", keys, args, grows=True, durable=True)
        return int(time)

    async def recent(self, agent: str, since: int) -> AsyncIterator[tuple[int, bytes]]:
        k = self._space.shard(Address(agent, ""))
        if int(await self._link.call("HGET", k.recent_meter(agent), "dropped") or -1) >= since:
            message = "Agent %r: events were dropped before a subscription looked back (%s)."
            log.warning(message, agent, self._limits.cite("recent_event_bytes"))
        async for _, time, event in self._entries(k, agent, since):
            yield time, event

    async def forget(self, agent: str, is_unwanted: Callable[[bytes], bool]) -> None:
        """Drop some of the recent events before their time."""
        k = self._space.shard(Address(agent, ""))
        async for id, _, event in self._entries(k, agent, 0):
            if is_unwanted(event) and await self._link.call("XDEL", k.recent(agent), id):
                await self._link.call("HINCRBY", k.recent_meter(agent), "bytes", -len(event))
                await self._link.call("PEXPIRE", k.recent_meter(agent), LOOK_BACK_MS)

    async def _entries(
        self, k: Keys, agent: str, since: int
    ) -> AsyncIterator[tuple[bytes, int, bytes]]:
        start = b"%d" % max(0, since - 1000)  # an id has the time at which its script began
        call = self._link.call
        while page := await call("XRANGE", k.recent(agent), start, "+", "COUNT", _EVENTS_PAGE):
            for id, (_, time, _, event) in page:
                if int(time) >= since:
                    yield id, int(time), event
            start = b"(" + page[-1][0]

    async def subscribers(
        self, agent: str, terms: Sequence[str], enough: int | None = None
    ) -> list[Recipient]:
        async def of_shard(k: Keys) -> list[Recipient]:
            found, index = list[Recipient](), k.subscribers(agent)
            _, _, runs = await self._link.script("match", [index], terms)
            for run in runs:
                low, count = b"[%s/" % run, enough or _PAGE
                while not enough or len(found) < enough:
                    page = await self._link.call(
                        "ZRANGEBYLEX", index, low, b"(%s0" % run, "LIMIT", 0, count
                    )
                    for member in (each[len(run) + 1 :].decode() for each in page):
                        found.append(Recipient(agent, member[_ID_LENGTH:], member[:_ID_LENGTH]))
                    if len(page) < count:
                        break
                    low = b"(" + page[-1]
            return found

        return [*chain(*await asyncio.gather(*map(of_shard, self._space.shards)))]

    async def everyone(self, agent: str) -> list[Recipient]:
        keys: set[bytes] = set()
        for k in self._space.shards:
            # In this order, since a first commit moves a key from the one to the other.
            for scan, index, step in (
                ("SSCAN", k.uncommitted(agent), 1),
                ("ZSCAN", k.instances(agent), 2),
            ):
                cursor = None
                while cursor != b"0":
                    cursor, page = await self._link.call(scan, index, cursor or 0, "COUNT", _PAGE)
                    keys.update(page[::step])
        return [Recipient(agent, key.decode()) for key in keys]

    async def enqueue(self, id: str, fanout: bytes) -> bool:
        args = id, fanout, self._limits.queued_fanouts
        outcome, _ = await self._link.script("queue_fanout", [self._queue], args, True, True)
        return bool(outcome == b"ok")

    async def queued(self) -> AsyncIterator[tuple[str, bytes]]:
        for id in sorted(await self._link.call("HKEYS", self._queue)):
            if fanout := await self._link.call("HGET", self._queue, id):
                yield id.decode(), fanout

    async def dequeue(self, id: str) -> None:
        await self._link.call("HDEL", self._queue, id)
