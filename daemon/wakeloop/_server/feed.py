"""One reader of the store's feed for each daemon, however many clients follow it."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import msgspec

from .._config import Limits
from .._core.errors import StoreError
from .._core.instance import Address
from .._store.base import FeedEntry
from .._store.redis.store import RedisStore
from .._tasks import Background, Bell, Supervisor

PAGE = 64


class _Token(msgspec.Struct):
    agent: str
    key: str


def address_of(token: bytes) -> Address:
    about = msgspec.json.decode(token, type=_Token)
    return Address(about.agent, about.key)


class Follower:
    """What one client has yet to be sent. `drop` cuts it off when that grows too large."""

    def __init__(
        self, wants: Callable[[Address], bool], tokens: bool, drop: Callable[[], None]
    ) -> None:
        self.wants, self.tokens, self.drop = wants, tokens, drop
        self.unsent: deque[FeedEntry | bytes] = deque()
        self.unsent_bytes = 0
        self.bell = Bell()
        self.ended = False

    def take(self) -> FeedEntry | bytes:
        item = self.unsent.popleft()
        self.unsent_bytes -= _size(item)
        return item


def _size(item: FeedEntry | bytes) -> int:
    return len(item if isinstance(item, bytes) else item.commit.records) + 200


class Feed:
    """Reads only while somebody follows."""

    def __init__(self, store: RedisStore, limits: Limits, supervisor: Supervisor) -> None:
        self._store, self._limits, self._supervisor = store, limits, supervisor
        self._followers: set[Follower] = set()
        self._readers: list[Background] = []
        self._positions: list[str] = []
        self._token_reader: Background | None = None
        self._hears_tokens = anyio.Event()
        self._starting = anyio.Lock()

    @asynccontextmanager
    async def following(self, follower: Follower) -> AsyncIterator[None]:
        """Once inside, the follower misses nothing that is committed from then on."""
        self._followers.add(follower)
        try:
            async with self._starting:
                await self._start(follower.tokens)
            yield
        finally:
            self._followers.discard(follower)
            if not self._followers:
                await self._stop()

    async def _start(self, tokens: bool) -> None:
        if not self._readers:
            shards = range(self._store.shards)
            self._positions = [(await self._store.feed.bounds(shard))[1] for shard in shards]
            self._readers = [self._keep(f"feed {n}", partial(self._read, n)) for n in shards]
        if tokens and not self._token_reader:
            self._hears_tokens = anyio.Event()
            self._token_reader = self._keep("tokens", partial(self._store.feed.tokens, self._heard))
            with anyio.move_on_after(2):
                await self._hears_tokens.wait()

    def _keep(self, name: str, work: Callable[[], Awaitable[None]]) -> Background:
        return Background(partial(self._supervisor.keep, name, work))

    async def _stop(self) -> None:
        readers = [*self._readers, *filter(None, [self._token_reader])]
        self._readers, self._token_reader = [], None
        await Background.stop_all(readers)

    async def close(self) -> None:
        for follower in self._followers:
            follower.ended = True
            follower.bell.ring()
        await self._stop()

    async def _read(self, shard: int) -> None:
        while True:
            try:
                after = self._positions[shard]
                for entry in await self._store.feed.read(shard, after, PAGE, wait=True):
                    self._positions[shard] = entry.id
                    self._offer(entry.address, entry)
            except StoreError:
                await anyio.sleep(0.5)

    def _heard(self, payload: bytes | None) -> None:
        if payload is None:
            return self._hears_tokens.set()
        with suppress(msgspec.DecodeError):  # any client may publish on the channel
            self._offer(address_of(payload), payload)

    def _offer(self, address: Address, item: FeedEntry | bytes) -> None:
        for follower in self._followers:
            if follower.ended or not follower.wants(address):
                continue
            if follower.unsent_bytes > self._limits.feed_reader_bytes:
                follower.ended = True
                follower.unsent.clear()
                follower.drop()
            elif follower.tokens or not isinstance(item, bytes):
                follower.unsent.append(item)
                follower.unsent_bytes += _size(item)
            follower.bell.ring()
