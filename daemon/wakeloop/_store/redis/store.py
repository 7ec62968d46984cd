"""The store on Redis or Valkey. Each mutation is one script in `lua/`."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Self, get_args

import msgspec

from ..._config import Limits
from ..._core.errors import StoreError
from ..._core.instance import Address
from ..._core.state import Status
from ..._core.usage import NO_USAGE, Usage
from .. import base
from ..base import Claims, Entry, FeedEntry, Front, Input, Lane, Lease, LeaseLost, Listed, Window
from . import commit_call, surveys
from .deliveries import Deliveries
from .keys import Keys, shard_of
from .link import TIMEOUT_SECONDS, Argument, Link
from .preflight import Server, inspect, require_namespace


@lru_cache(2048)
def _put_keys(k: Keys, address: Address) -> Sequence[str]:
    return (
        *(of(address) for of in (k.guard, k.pending, k.inputs, k.names)),
        *(of(address.agent) for of in (k.due, k.leases, k.aliases, k.instances)),
    )


def _fields(flat: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _entry(seq: bytes, fields: dict[bytes, bytes]) -> Entry:
    return Entry(int(seq), int(fields[b"time"]), fields[b"status"].decode(), fields[b"records"])


def _front(inputs: list[Any]) -> Front:
    return [base.Pending(id.decode(), Lane(lane), time, body) for id, lane, time, body in inputs]


class RedisStore:
    def __init__(self, link: Link, namespace: str, server: Server, limits: Limits) -> None:
        self.server = server
        self.shards = server.shards
        self._link = link
        self._limits = limits
        self._keys = [Keys(namespace, shard, link.database) for shard in range(self.shards)]
        self._feed_links: dict[int, Link] = {}  # a blocking read needs a connection to itself
        self._turn = 0
        self.deliveries = Deliveries(link, self._keys[0])
        self._set_clock(server.time)

    @classmethod
    async def open(
        cls,
        url: str,
        namespace: str,
        limits: Limits,
        shards: int | None = None,
        replicas: int = 0,
        create: bool = True,
    ) -> Self:
        link = Link(url, replicas)
        try:
            if not create:
                await require_namespace(link, namespace)
            return cls(link, namespace, await inspect(link, namespace, shards), limits)
        except BaseException:
            await link.close()
            raise

    async def close(self) -> None:
        for link in (self._link, *self._feed_links.values()):
            await link.close()

    async def ping(self) -> None:
        await self._link.call("PING")

    def now(self) -> int:
        """Redis's clock: the time in its last reply, plus what has passed here since."""
        return self._server_time + int((time.monotonic() - self._heard_at) * 1000)

    def _set_clock(self, server_time: int) -> None:
        self._server_time, self._heard_at = server_time, time.monotonic()

    def _shard(self, address: Address) -> Keys:
        return self._keys[shard_of(address, self.shards) if self.shards > 1 else 0]

    async def _run(
        self,
        script: str,
        keys: Sequence[str],
        args: Sequence[Argument],
        grows: bool = False,
        durable: bool = False,
    ) -> tuple[Any, list[Any]]:
        """A script's outcome and the rest of its reply. Raises LeaseLost if that is "lost"."""
        outcome, now, *rest = await self._link.script(script, keys, args, grows, durable)
        self._set_clock(now)
        if outcome == b"lost":
            raise LeaseLost
        return outcome.decode(), rest

    async def put(self, address: Address, input: Input) -> base.Receipt:
        k, limits = self._shard(address), self._limits
        keys = [*_put_keys(k, address), k.seen(address, input.id)]
        room = -(-(input.max_instances or limits.instances) // self.shards)
        args: list[Argument] = [*address, k.hints, input.id, int(input.lane), input.body]
        args += (input.remember_ms, input.incarnation, int(input.quiet), os.urandom(8).hex())
        args += (limits.pending_inputs, limits.pending_bytes, room)
        args += (len(input.aliases), *input.aliases)
        grows = input.lane == Lane.OTHER
        outcome, (pending,) = await self._run("put", keys, args, grows, durable=True)
        return base.Receipt(outcome, pending)

    async def claim(
        self, agent: str, count: int, lease_ms: int, key: str = "", version: str = ""
    ) -> Claims:
        async def from_shard(k: Keys, share: int) -> Claims:
            token = secrets.token_hex(8)
            args: list[Argument] = [
                token,
                share,
                lease_ms,
                key,
                version,
                k.guard(Address(agent, "")),
            ]
            _, (keys, next_due) = await self._run("claim", [k.due(agent), k.leases(agent)], args)
            leases = [
                Lease(Address(agent, each.decode()), token, bool(lost)) for each, lost in keys
            ]
            return Claims(leases, next_due if next_due >= 0 else None)

        if key or self.shards == 1:
            return await from_shard(self._shard(Address(agent, key)), count)
        # Each shard gets an equal share of the room, and the remainder goes round.
        self._turn = (self._turn + 1) % self.shards
        shares = [
            (count + (n + self._turn) % self.shards) // self.shards for n in range(self.shards)
        ]
        answers = await asyncio.gather(*map(from_shard, self._keys, shares), return_exceptions=True)
        claims = [each for each in answers if isinstance(each, Claims)]
        for error in (each for each in answers if isinstance(each, BaseException)):
            if not (claims and isinstance(error, StoreError)):  # one dead node stops no other
                raise error
        times = (each.next_due for each in claims if each.next_due is not None)
        return Claims([lease for each in claims for lease in each.leases], min(times, default=None))

    async def backlog(self, agent: str) -> tuple[int, int]:
        now = self.now()
        counts = await self._on_each_shard(lambda k: ["ZCOUNT", k.due(agent), "-inf", now])
        firsts = await self._on_each_shard(lambda k: ["ZRANGE", k.due(agent), 0, 0, "WITHSCORES"])
        return sum(counts), min((int(first[1]) for first in firsts if first), default=now)

    async def note_retries(self, address: Address, retries: int) -> None:
        await self._run("retries", [self._shard(address).guard(address)], [retries])

    async def renew(self, lease: Lease, lease_ms: int) -> bool:
        k, (agent, key) = self._shard(lease.address), lease.address
        keys = [k.due(agent), k.leases(agent)]
        return await self._keeps("renew", keys, [key, lease.token, lease_ms])

    async def _keeps(self, script: str, keys: Sequence[str], args: Sequence[Argument]) -> bool:
        try:
            await self._run(script, keys, args)
        except LeaseLost:
            return False
        return True

    async def peek(self, lease: Lease) -> Front:
        k, address = self._shard(lease.address), lease.address
        keys = [k.leases(address.agent), k.pending(address), k.inputs(address)]
        _, (front,) = await self._run("peek", keys, [address.key, lease.token])
        return _front(front)

    async def place(self, address: Address, input_id: str) -> int | None:
        rank = await self._link.call("ZRANK", self._shard(address).pending(address), input_id)
        return None if rank is None else int(rank)

    async def commit(self, lease: Lease, write: base.Write) -> Front:
        address = lease.address
        keys = commit_call.keys(self._shard(address), address, write.old_status, write.status)
        args = commit_call.arguments(lease, write, self._limits.feed_bytes)
        outcome, rest = await self._run("commit", keys, args, durable=write.has_effects)
        if outcome == "overtaken":
            raise base.Overtaken
        return _front(rest[0])

    async def release(
        self, lease: Lease, due: int | None, unless: Lane | None, at: int | None = None
    ) -> bool:
        k, (agent, key) = self._shard(lease.address), lease.address
        keys = [k.due(agent), k.leases(agent), k.pending(lease.address), k.guard(lease.address)]
        options = ("" if value is None else int(value) for value in (due, unless, at))
        outcome, _ = await self._run("release", keys, [key, lease.token, *options])
        return bool(outcome == "ok")

    async def hints(self, notify: Callable[[Address | None], None]) -> None:
        def heard(hint: bytes | None) -> None:
            agent, _, key = (hint or b"").decode(errors="replace").partition(":")
            notify(Address(agent, key) if hint else None)

        await self._link.subscribe([k.hints for k in self._keys], heard)

    async def origin(self, address: Address, known: base.Known | None = None) -> base.Origin | None:
        k = self._shard(address)
        keys = [k.guard(address), k.pending(address), k.snapshot(address), k.log(address)]
        outcome, rest = await self._run("origin", keys, known or ())
        return None if outcome == "gone" else base.Origin(rest[0].decode(), *rest[1:])

    async def log(self, address: Address, after: int, count: int) -> list[Entry]:
        log = self._shard(address).log(address)
        entries = await self._link.call("XRANGE", log, f"{after + 1}-0", "+", "COUNT", count)
        return [_entry(id.partition(b"-")[0], _fields(flat)) for id, flat in entries]

    async def delete(self, address: Address, records: bytes, only_at: int | None = None) -> bool:
        k, agent = self._shard(address), address.agent
        keys = [k.guard(address), k.names(address), k.aliases(agent), k.leases(agent)]
        keys += [k.feed, k.feed_meter, k.feed_parts]
        keys += [of(address) for of in (k.log, k.head, k.ext, k.pending, k.inputs, k.snapshot)]
        keys += [
            k.due(agent),
            *(k.instances(agent, s) for s in (None, base.HELD, *get_args(Status))),
        ]
        args: list[Argument] = [*address, k.hints, records, self._limits.feed_bytes]
        outcome, _ = await self._run("delete", keys, [*args, "" if only_at is None else only_at])
        return bool(outcome == "ok")

    async def dead_letters(self, count: int) -> list[bytes]:
        some = await self._on_each_shard(lambda k: ["HRANDFIELD", k.dead, count, "WITHVALUES"])
        return [letter for flat in some for letter in flat[1::2]][:count]

    async def count_dead_letters(self) -> int:
        return sum(await self._on_each_shard(lambda k: ["HLEN", k.dead]))

    async def dead_letter(self, id: str) -> bytes | None:
        return next(filter(None, await self._on_each_shard(lambda k: ["HGET", k.dead, id])), None)

    async def drop_dead_letter(self, id: str) -> None:
        await self._on_each_shard(lambda k: ["HDEL", k.dead, id])

    async def instances(
        self,
        agent: str,
        status: str | None,
        before: tuple[int, str] | None,
        count: int,
        containing: str = "",
    ) -> list[Listed]:
        indexes, call = [k.instances(agent, status) for k in self._keys], self._link.call
        page = await surveys.newest(self._link, indexes, before, count, containing)
        addresses = [Address(agent, key) for _, key in page]
        heads = await asyncio.gather(*(call("HGETALL", self._shard(a).head(a)) for a in addresses))
        return [
            Listed(*each, {name.decode(): value.decode() for name, value in _fields(head).items()})
            for each, head in zip(page, heads, strict=True)
            if head
        ]

    async def _on_each_shard(self, command: Callable[[Keys], Sequence[Argument]]) -> list[Any]:
        if self.shards == 1:
            return [await self._link.call(*command(self._keys[0]))]
        return await asyncio.gather(*(self._link.call(*command(k)) for k in self._keys))

    async def count(self, agent: str, status: str) -> int:
        return sum(await self._on_each_shard(lambda k: ["ZCARD", k.instances(agent, status)]))

    async def owner(self, agent: str, aliases: Sequence[str]) -> str | None:
        shards = await self._on_each_shard(lambda k: ["HMGET", k.aliases(agent), *aliases])
        for takers in zip(*shards, strict=True):
            if latest := max(filter(None, takers), default=None):
                return str(latest.decode().partition(" ")[2])
        return None

    async def link(self, agent: str, aliases: Sequence[str], key: str, for_ms: int) -> None:
        for alias in aliases:
            await self._link.call("SET", self._keys[0].link(agent, alias), key, "PX", for_ms)

    async def linked(self, agent: str, aliases: Sequence[str]) -> str | None:
        keys = await self._link.call("MGET", *(self._keys[0].link(agent, a) for a in aliases))
        return next((key.decode() for key in keys if key), None)

    async def usage(self, agent: str, window: Window) -> Usage:
        names = Usage.__struct_fields__
        fields = [window, *(f"{window}:{name}" for name in names)]
        total = NO_USAGE
        for number, *sums in await self._on_each_shard(
            lambda k: ["HMGET", k.usage(agent), *fields]
        ):
            if number and int(number) >= base.window_number(window, self.now()):
                amounts = {name: float(v or 0) for name, v in zip(names, sums, strict=True)}
                total += msgspec.convert(amounts, Usage, strict=False)
        return total

    async def hourly_usage(self, agent: str) -> dict[int, Usage]:
        shards = await self._on_each_shard(lambda k: ["HGETALL", k.usage(agent)])
        return surveys.by_hour(map(_fields, shards), base.window_number("hour", self.now()))

    async def feed_bounds(self, shard: int) -> tuple[str, str]:
        k = self._keys[shard]
        trimmed = await self._link.call("HGET", k.feed_meter, "trimmed")
        newest = await self._link.call("XREVRANGE", k.feed, "+", "-", "COUNT", 1)
        return (trimmed or b"0-0").decode(), newest[0][0].decode() if newest else "0-0"

    async def feed(self, shard: int, after: str, count: int, wait: bool) -> list[FeedEntry]:
        link, block = self._link, []
        if wait:
            if shard not in self._feed_links:
                self._feed_links[shard] = Link(self._link.url)
            link, block = self._feed_links[shard], ["BLOCK", str(TIMEOUT_SECONDS * 250)]
        stream = self._keys[shard].feed
        reply = await link.call("XREAD", "COUNT", count, *block, "STREAMS", stream, after)
        entries = []
        for id, flat in reply[0][1] if reply else ():
            fields = _fields(flat)
            address = Address(fields[b"agent"].decode(), fields[b"key"].decode())
            incarnation, commit = fields[b"incarnation"].decode(), _entry(fields[b"seq"], fields)
            entries.append(FeedEntry(shard, id.decode(), address, incarnation, commit))
        return entries

    async def publish_tokens(self, address: Address, payload: bytes) -> None:
        await self._link.call("PUBLISH", self._shard(address).tokens, payload)

    async def tokens(self, notify: Callable[[bytes | None], None]) -> None:
        await self._link.subscribe([k.tokens for k in self._keys], notify)

    async def lead(self, source: str, token: str, lease_ms: int) -> bool:
        return await self._keeps("lead", [self._keys[0].leader(source)], [token, lease_ms])

    async def cursor(self, source: str) -> str | None:
        cursor = await self._link.call("HGET", self._keys[0].cursors, source)
        return None if cursor is None else str(cursor.decode())

    async def save_cursor(self, source: str, token: str, cursor: str) -> None:
        keys = [self._keys[0].leader(source), self._keys[0].cursors]
        await self._run("save_cursor", keys, [token, source, cursor])
