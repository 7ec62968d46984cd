"""The store on Redis or Valkey. Each mutation is one script in `lua/`."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self, get_args

import anyio
import msgspec

from ..._config import MIB, Limits
from ..._core.errors import StoreError
from ..._core.instance import Address
from ..._core.state import Status
from ..._core.usage import NO_USAGE, Usage
from .. import base
from ..archive.blobs import ArchivedBlobs
from ..base import (
    FRONT_LENGTH,
    Claim,
    Claims,
    Front,
    Input,
    Lane,
    Lease,
    LeaseLost,
    Listed,
    Window,
)
from ..search import Where
from . import commit_call, surveys
from .accounts import Accounts
from .agents import AgentRegister
from .attachment import Attachment
from .audiences import RedisAudiences
from .collector import Collector
from .dead_letters import DeadLetters
from .deliveries import Deliveries
from .feed import Feed, as_dict
from .format import Format
from .indexing import Indexing
from .keys import Keys, seq_number
from .link import Argument, Link
from .logs import Logs
from .mover import Mover
from .namespace import Namespace
from .preflight import Server, inspect, require_namespace
from .search import Search
from .shared import RedisTables

_PENDING_PAGE_BYTES = 4 * MIB
_UPGRADE_POLL_SECONDS = 0.5


def _claim(agent: str, token: str, key: bytes, abandoned: int, guard: Any, front: Any) -> Claim:
    _, incarnation, seq, write_id, retries, unreadable = (field or b"" for field in guard)
    lease = Lease(Address(agent, key.decode()), token)
    position = incarnation.decode(), seq_number(seq or "0"), write_id.decode()
    trouble = bool(abandoned), int(retries or 0), bool(unreadable)
    return Claim(lease, *position, _front(front), *trouble)


def _front(inputs: list[Any]) -> Front:
    return [base.Pending(id.decode(), Lane(lane), time, body) for id, lane, time, body in inputs]


class RedisStore:
    def __init__(
        self, link: Link, namespace: str, server: Server, limits: Limits, archive: Attachment
    ) -> None:
        self.server = server
        self.shards = server.shards
        self.on_departure: list[Callable[[base.Owner], None]] = []
        self.space = space = Namespace(link, namespace, self.shards)
        self._link = link
        self._limits = limits
        self._keys, self._shard = space.shards, space.shard
        self.format = Format(link, space.meta, self._keys[0].hints)
        self.archive = archive
        self.blobs: base.Blobs | None = ArchivedBlobs(archive.reader) if archive.location else None
        self.logs = Logs(space, archive)
        self.mover = Mover(space, archive, self.logs)
        self.collector = Collector(space, archive, self.logs)
        self.audiences = RedisAudiences(space, limits)
        self.accounts = Accounts(space)
        self.indexing = Indexing(space, self.logs, self.lead)
        self._search = Search(link, self._keys)
        self._turn = 0
        self.deliveries = Deliveries(link, self._keys[0])
        self.agents = AgentRegister(link, namespace, self._keys)
        self.dead_letters = DeadLetters(link, self._keys)
        self.tables = RedisTables(space)
        self.feed = Feed(link, self._keys, limits)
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
        archive: str | None = None,
        must_name_archive: bool = False,
    ) -> Self:
        """Unless it `must_name_archive`, it finds the namespace's where the daemons last did."""
        link, attachment = Link(url, replicas), Attachment(namespace, archive)
        try:
            if not create:
                await require_namespace(link, namespace)
            server = await inspect(link, namespace, shards)
            attaches = must_name_archive or (archive and create)
            await (attachment.attach if attaches else attachment.follow)(link)
            return cls(link, namespace, server, limits, attachment)
        except BaseException:
            await link.close()
            raise

    async def close(self) -> None:
        await self.feed.close()
        await self._link.close()

    async def require_current_format(self) -> None:
        await self.format.require_current()

    async def ping(self) -> None:
        await self._link.call("PING")

    def now(self) -> int:
        """Redis's clock: the time in its last reply, plus what has passed here since."""
        return self._server_time + int((time.monotonic() - self._heard_at) * 1000)

    def _set_clock(self, server_time: int) -> None:
        self._server_time, self._heard_at = server_time, time.monotonic()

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
        agent, guard = address.agent, k.guard(address)
        room = -(-(input.max_instances or limits.instances) // self.shards)
        values = (
            *(guard, k.pending(address), k.inputs(address), k.names(address), k.due(agent)),
            *(k.leases(agent), k.aliases(agent), k.instances(agent), k.uncommitted(agent)),
            *(k.seen(address, input.id), *address, k.hints, os.urandom(8).hex()),
            *(input.id, input.lane, input.remember_ms, input.incarnation, input.aliases),
            *(input.version, input.dry, input.unless_alias),
            *(limits.pending_inputs, limits.pending_bytes, room),
        )
        args, grows = (commit_call.pack(values), input.body), input.lane == Lane.OTHER
        outcome, (pending,) = await self._run("put", [guard], args, grows, durable=True)
        return base.Receipt(outcome, pending)

    async def claim(
        self, agent: str, count: int, lease_ms: int, key: str = "", version: str = ""
    ) -> Claims:
        async def from_shard(k: Keys, share: int) -> Claims:
            token = secrets.token_hex(8)
            prefixes = (of(Address(agent, "")) for of in (k.guard, k.pending, k.inputs))
            args: list[Argument] = [token, share, lease_ms, key, version, *prefixes, FRONT_LENGTH]
            _, (found, next_due) = await self._run("claim", [k.due(agent), k.leases(agent)], args)
            leases = [_claim(agent, token, *each) for each in found]
            return Claims(leases, next_due if next_due >= 0 else None)

        if not (self.format.is_current or await self.format.upgrade()):
            return Claims([], None)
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
        return Claims([claim for each in claims for claim in each.taken], min(times, default=None))

    async def backlog(self, agent: str) -> tuple[int, int]:
        """How many instances are due and unclaimed, and since when the first of them has been."""
        now = self.now()
        counts = await self._on_each_shard(lambda k: ["ZCOUNT", k.due(agent), "-inf", now])
        firsts = await self._on_each_shard(lambda k: ["ZRANGE", k.due(agent), 0, 0, "WITHSCORES"])
        return sum(counts), min((int(first[1]) for first in firsts if first), default=now)

    async def note_retries(self, address: Address, retries: int) -> None:
        await self._run("retries", [self._shard(address).guard(address)], [retries])

    async def set_status(self, lease: Lease, status: str, reason: str, unreadable: bool) -> None:
        k, (agent, key) = self._shard(lease.address), lease.address
        keys = [k.guard(lease.address), k.leases(agent), k.head(lease.address)]
        keys += [k.instances(agent, each) for each in (status, *get_args(Status))]
        await self._run("set_status", keys, [key, lease.token, status, reason, "1" * unreadable])

    async def renew(self, lease: Lease, lease_ms: int) -> None:
        k, (agent, key) = self._shard(lease.address), lease.address
        await self._run("renew", [k.due(agent), k.leases(agent)], [key, lease.token, lease_ms])

    async def save_result(self, lease: Lease, id: str, body: bytes) -> int:
        k, address = self._shard(lease.address), lease.address
        keys = [k.guard(address), k.leases(address.agent), k.pending(address), k.inputs(address)]
        args = address.key, lease.token, id, int(Lane.RESULT), body
        _, (pending,) = await self._run("save_result", keys, args, durable=True)
        return int(pending)

    async def peek(self, lease: Lease) -> Front:
        k, address = self._shard(lease.address), lease.address
        keys = [k.leases(address.agent), k.pending(address), k.inputs(address)]
        _, (front,) = await self._run("peek", keys, [address.key, lease.token, FRONT_LENGTH])
        return _front(front)

    async def pending(self, address: Address, skip: int, count: int) -> list[base.Pending]:
        """In order, with their bodies. It stops after the one that takes those past 4 MiB."""
        k = self._shard(address)
        keys, args = [k.pending(address), k.inputs(address)], [skip, count, _PENDING_PAGE_BYTES]
        _, (found,) = await self._run("pending", keys, args)
        return _front(found)

    async def place(self, address: Address, input_id: str) -> int | None:
        rank = await self._link.call("ZRANK", self._shard(address).pending(address), input_id)
        return None if rank is None else int(rank)

    async def commit(self, lease: Lease, write: base.Write) -> Front | None:
        k, has_archive = self._shard(lease.address), self.blobs is not None
        keys, args = commit_call.of(k, lease, write, self.feed.cap, has_archive)
        outcome, rest = await self._run("commit", keys, args, durable=write.has_effects)
        if outcome == "overtaken":
            raise base.Overtaken
        if has_archive and (write.snapshot or write.is_heavy):
            self.mover.note_growth(lease.address, write.is_heavy)
        return None if outcome == "released" else _front(rest[0])

    async def release(self, lease: Lease, release: base.Release, at: int | None = None) -> bool:
        k, (agent, key) = self._shard(lease.address), lease.address
        keys = [k.due(agent), k.leases(agent), k.pending(lease.address), k.guard(lease.address)]
        options = map(commit_call.optional, (*release, at))
        outcome, _ = await self._run("release", keys, [key, lease.token, *options])
        return bool(outcome == "ok")

    async def hints(self, notify: Callable[[Address | None], None]) -> None:
        def heard(hint: bytes | None) -> None:
            first, _, rest = (hint or b"").decode(errors="replace").partition(":")
            if not first.startswith("!"):
                return notify(Address(first, rest) if hint else None)
            agent, _, key = rest.partition(":")
            for tell in self.on_departure:
                tell(base.Owner(Address(agent, key), first[1:]))

        while not self.format.is_current:  # until then, a listener counts as an old daemon
            with suppress(StoreError):
                if await self.format.upgrade():
                    break
            await anyio.sleep(_UPGRADE_POLL_SECONDS)
        await self._link.subscribe([k.hints for k in self._keys], heard)

    async def origin(
        self, address: Address, known: base.Known | None = None, at: int | None = None
    ) -> base.Origin | None:
        return await self.logs.origin(address, known, at)

    async def log(self, address: Address, after: int, count: int) -> list[base.Entry]:
        return await self.logs.log(address, after, count)

    async def delete(
        self, address: Address, records: bytes, only_at: int | None = None, token: str = ""
    ) -> bool:
        k, agent = self._shard(address), address.agent
        keys = [k.guard(address), k.names(address), k.aliases(agent), k.leases(agent)]
        keys += [k.uncommitted(agent), k.feed, k.feed_meter, k.feed_parts, k.awake, k.removed]
        own = k.log, k.head, k.ext, k.pending, k.inputs, k.snapshot, k.bases
        keys += [of(address) for of in own]
        keys += [
            k.due(agent),
            *(k.instances(agent, s) for s in (None, base.HELD, *get_args(Status))),
            k.sorted_keys(agent),
            k.subscribers(agent),
            k.indexed(agent),
        ]
        args: list[Argument] = [*address, k.hints, records, self.feed.cap]
        args += [commit_call.optional(only_at), int(self.blobs is not None), token]
        outcome, rest = await self._run("delete", keys, args, durable=self.blobs is not None)
        if outcome == "ok" and self.blobs:
            with suppress(StoreError):  # it stays listed, and any daemon tries again
                await self.collector.remove(k, rest[0].decode())
        return bool(outcome == "ok")

    async def unremoved(self) -> int:
        """How many instances have been removed, and still have objects in the archive."""
        return sum(await self._on_each_shard(lambda k: ["ZCARD", k.removed]))

    async def instances(
        self,
        agent: str,
        status: str | None,
        before: tuple[int, str] | None,
        count: int,
        containing: str = "",
        *,
        results: bool = True,
        prefix: str = "",
        where: Where = (),
    ) -> list[Listed]:
        """Only keys `containing` a text are listed, whatever the case of its ASCII letters."""
        if prefix or where:
            conditions = containing, prefix, where
            page = await self._search.newest(agent, status, before, count, *conditions)
        else:
            indexes = [k.instances(agent, status) for k in self._keys]
            page = await surveys.newest(self._link, indexes, before, count, containing)
        reads = (self.logs.head(Address(agent, key), results) for _, key in page)
        heads = await asyncio.gather(*reads)
        return [Listed(*each, head) for each, head in zip(page, heads, strict=True) if head]

    async def _on_each_shard(self, command: Callable[[Keys], Sequence[Argument]]) -> list[Any]:
        if self.shards == 1:
            return [await self._link.call(*command(self._keys[0]))]
        return await asyncio.gather(*(self._link.call(*command(k)) for k in self._keys))

    async def count(
        self, agent: str, status: str | None, *, prefix: str = "", where: Where = ()
    ) -> int:
        if prefix or where:
            return await self._search.count(agent, status, prefix, where)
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

    async def account_usage(self, account: str, window: Window) -> Usage:
        return await self.accounts.usage(account, window, self.now())

    async def hourly_usage(self, agent: str) -> dict[int, Usage]:
        """By the hour's number, for those of the last `HOURS_KEPT` that had any."""
        shards = await self._on_each_shard(lambda k: ["HGETALL", k.usage(agent)])
        return surveys.by_hour(map(as_dict, shards), base.window_number("hour", self.now()))

    async def publish_tokens(self, address: Address, payload: bytes) -> None:
        await self._link.call("PUBLISH", self._shard(address).tokens, payload)

    async def lead(self, source: str, token: str, lease_ms: int) -> None:
        await self._run("lead", [self._keys[0].leader(source)], [token, lease_ms])

    async def cursor(self, source: str) -> str | None:
        cursor = await self._link.call("HGET", self._keys[0].cursors, source)
        return None if cursor is None else str(cursor.decode())

    async def save_cursor(self, source: str, token: str, cursor: str) -> None:
        keys = [self._keys[0].leader(source), self._keys[0].cursors]
        await self._run("save_cursor", keys, [token, source, cursor])
