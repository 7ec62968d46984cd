"""`GET /v1/feed`: commits as server-sent events. An event's id is a position in each shard."""

import logging
import re
from contextlib import suppress

import msgspec
from aiohttp import web

from .._core.errors import StoreError
from .._core.instance import Address
from .._core.state import moment
from .._core.values import encode
from .._ingest.sources import Rejected
from .._store.base import FeedEntry, stream_order
from .call import Call
from .chat_view import ChatFeed
from .feed import PAGE, Follower, address_of
from .replies import event_stream
from .schemas import FeedGap, FeedQuery

_HEARTBEAT_SECONDS = 10


async def follow_feed(call: Call) -> web.StreamResponse:
    """Every commit from now on, as server-sent events.

    `Last-Event-ID` or `after` resumes; "0" is the oldest commit kept. A `gap` event says that some
    were trimmed meanwhile. With `tokens`, `token` events carry answers as they are written.
    """
    query, store = call.query(FeedQuery), call.engine.store
    present = call.engine.names.present
    agent = query.agent and present(call.known_agent(query.agent))
    given = _positions(call.request.headers.get("Last-Event-ID") or query.after, store.shards)

    prefix = call.caller.scope.prefix if call.caller.scope else ""
    if not (query.key or prefix).startswith(prefix):
        raise call.out_of_scope()

    def wants(address: Address) -> bool:
        has_key = query.key in (None, address.key) and address.key.startswith(prefix)
        return has_key and agent in (None, present(address.agent))

    def drop() -> None:
        limit = call.engine.limits.cite("feed_reader_bytes")
        message = "Dropped a feed reader that fell behind (%s). It may resume."
        call.service.throttles["feed"].log(logging.WARNING, message, limit)
        call.disconnect()

    follower = Follower(wants, query.tokens, drop)
    async with call.service.feed.following(follower):
        bounds = [await store.feed.bounds(shard) for shard in range(store.shards)]
        stream = _Stream(call, follower, given or [newest for _, newest in bounds])
        with suppress(ConnectionError, StoreError):  # the client resumes from its last id
            await stream.open()
            for shard, (trimmed, newest) in enumerate(bounds):
                await stream.catch_up(shard, trimmed, newest)
            await stream.keep_up()
    return stream.response


def _positions(cursor: str | None, shards: int) -> list[str] | None:
    if cursor in (None, "", "0"):
        return ["0-0"] * shards if cursor else None
    positions = (cursor or "").split(",")
    if len(positions) != shards or not all(
        re.fullmatch(r"\d{1,18}-\d{1,18}", p, re.A) for p in positions
    ):
        raise Rejected(400, "That is not a position in the feed. Pass an event's id, or 0.")
    return positions


class _Stream:
    def __init__(self, call: Call, follower: Follower, positions: list[str]) -> None:
        self._call, self._follower, self._positions = call, follower, positions
        self._chat = ChatFeed(call.service.viewer) if call.caller.sees_only_chat else None
        self.response = event_stream()

    async def open(self) -> None:
        self.response.headers["Wakeloop-Position"] = ",".join(self._positions)
        await self.response.prepare(self._call.request)
        await self.response.write(b": open\n\n")

    async def catch_up(self, shard: int, trimmed: str, newest: str) -> None:
        store, position = self._call.engine.store, stream_order(self._positions[shard])
        if (0, 0) < position < stream_order(trimmed):
            await self.response.write(b"event: gap\ndata: %b\n\n" % encode(FeedGap(shard)))
        while stream_order(self._positions[shard]) < stream_order(newest):
            if not (page := await store.feed.read(shard, self._positions[shard], PAGE, wait=False)):
                break
            for entry in page:
                await self._send(entry)

    async def keep_up(self) -> None:
        follower = self._follower
        while follower.unsent or not follower.ended:
            if not follower.unsent:
                await follower.bell.wait(_HEARTBEAT_SECONDS)
                if not follower.unsent:
                    await self.response.write(b": alive\n\n")  # also finds a client that has gone
            elif isinstance(item := follower.take(), bytes):
                await self._send_token(item)
            else:
                await self._send(item)

    async def _send_token(self, token: bytes) -> None:
        if self._call.caller.scope is None or await self._call.may_stream(address_of(token)):
            line = msgspec.json.format(token, indent=-1)
            await self.response.write(b"event: token\ndata: %b\n\n" % line)

    async def _send(self, entry: FeedEntry) -> None:
        if stream_order(entry.id) <= stream_order(self._positions[entry.shard]):
            return  # sent while catching up
        self._positions[entry.shard] = entry.id
        if self._follower.wants(entry.address) and await self._call.reaches(entry.address):
            commit = {
                "agent": self._call.engine.names.present(entry.address.agent),
                "key": entry.address.key,
                "incarnation": entry.incarnation,
                "seq": entry.commit.seq,
                "time": moment(entry.commit.time),
                "status": entry.commit.status,
                "records": msgspec.Raw(entry.commit.records),
            }
            if self._chat:
                commit |= {"records": [], **await self._chat.changes(entry)}
            id = ",".join(self._positions).encode()
            await self.response.write(b"id: %b\ndata: %b\n\n" % (id, encode(commit)))
