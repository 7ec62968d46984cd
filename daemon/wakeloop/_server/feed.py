"""One reader of the store's feed for each daemon, however many clients follow it."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import msgspec

from .._config import Limits
from .._core.errors import StoreError
from .._core.instance import Address
from .._store.base import FeedEntry, Store
from .._tasks import Background, Bell

PAGE = 64


class _Token(msgspec.Struct):
    agent: str
    key: str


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

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._followers: set[Follower] = set()
        self._readers: list[Background] = []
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
            newest = [(await self._store.feed_bounds(shard))[1] for shard in shards]
            self._readers = [Background(partial(self._read, *each)) for each in enumerate(newest)]
        if tokens and not self._token_reader:
            self._hears_tokens = anyio.Event()
            self._token_reader = Background(partial(self._store.tokens, self._heard))
            with anyio.move_on_after(2):
                await self._hears_tokens.wait()

    async def _stop(self) -> None:
        readers = [*self._readers, *filter(None, [self._token_reader])]
        self._readers, self._token_reader = [], None
        for reader in readers:
            reader.cancel()
        for reader in readers:
            await reader.stop()

    async def close(self) -> None:
        for follower in self._followers:
            follower.ended = True
            follower.bell.ring()
        await self._stop()

    async def _read(self, shard: int, after: str) -> None:
        while True:
            try:
                for entry in await self._store.feed(shard, after, PAGE, wait=True):
                    after = entry.id
                    self._offer(entry.address, entry)
            except StoreError:
                await anyio.sleep(0.5)

    def _heard(self, payload: bytes | None) -> None:
        if payload is None:
            return self._hears_tokens.set()
        with suppress(msgspec.DecodeError):  # any client may publish on the channel
            token = msgspec.json.decode(payload, type=_Token)
            self._offer(Address(token.agent, token.key), payload)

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
