"""The store in this process's memory, for `run()` and for tests."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import anyio
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from .._config import Limits
from .._core.instance import Address
from .._core.usage import NO_USAGE, Usage
from . import base
from .base import Claims, Entry, Front, Input, Lane, Lease, LeaseLost, Listed, Window
from .memory_audiences import MemoryAudiences
from .search import Where, texts_of
from .shared import MemoryTables

_ACCOUNT = "account:"  # sets its usage apart from an agent's, whose name has no colon


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


@dataclass
class _Stored:
    incarnation: str = field(default_factory=lambda: secrets.token_hex(8))
    log: list[Entry] = field(default_factory=list)
    lanes: list[dict[str, base.Pending]] = field(default_factory=lambda: [{} for _ in Lane])
    ext: dict[str, bytes | None] = field(default_factory=dict)
    pending_bytes: int = 0
    write_id: str = ""
    snapshot: tuple[int, bytes] = (0, b"")
    bases: list[tuple[int, bytes]] = field(default_factory=list)  # the last two with a `log_start`
    token: str | None = None
    version: str = ""
    retries: int = 0

    @property
    def seq(self) -> int:
        return self.log[-1].seq if self.log else 0

    @property
    def pending(self) -> int:
        return sum(map(len, self.lanes))

    def front(self) -> Front:
        front = list(islice(chain(*(lane.values() for lane in self.lanes)), base.FRONT_LENGTH))
        last = front[base.FRONT_LENGTH - 1 :]
        return front[: base.FRONT_LENGTH - 1] + [replace(each, body=b"") for each in last]

    def add(self, pending: base.Pending) -> None:
        self.lanes[pending.lane][pending.id] = pending
        self.pending_bytes += len(pending.body)


class MemoryStore:
    shards = 1

    def __init__(self, limits: Limits, clock: Callable[[], int] = wall_clock) -> None:
        self.blobs: base.Blobs | None = None
        self.on_departure: list[Callable[[base.Owner], None]] = []
        self.tables = MemoryTables()
        self._limits = limits
        self._clock = clock
        self._instances: dict[Address, _Stored] = {}
        self.audiences = MemoryAudiences(self._instances, clock)
        self._due: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._seen: dict[str, int] = {}
        self._aliases: dict[tuple[str, str], str] = {}
        self._links: dict[tuple[str, str], tuple[str, int]] = {}
        self._usage: dict[tuple[str, Window], tuple[int, Usage]] = {}
        self._listeners: list[Callable[[Address | None], None]] = []
        self._leaders: dict[str, tuple[str, int]] = {}
        self._cursors: dict[str, str] = {}

    def now(self) -> int:
        return self._clock()

    async def require_current_format(self) -> None:
        """No other release shares this store."""

    def _leased(self, lease: Lease) -> _Stored:
        stored = self._instances.get(lease.address)
        if stored is None or stored.token != lease.token:
            raise LeaseLost
        return stored

    def _hint(self, address: Address) -> None:
        for notify in self._listeners:
            notify(address)

    async def hints(self, notify: Callable[[Address | None], None]) -> None:
        self._listeners.append(notify)
        try:
            notify(None)
            await anyio.sleep_forever()
        finally:
            self._listeners.remove(notify)

    async def put(self, address: Address, input: Input) -> base.Receipt:
        now, stored = self.now(), self._instances.get(address) or _Stored()
        exists = base.ANY_INCARNATION * (address in self._instances)
        if input.incarnation not in ("", exists, stored.incarnation):
            return base.Receipt("gone")
        if input.unless_alias and address in self._aliases:
            return base.Receipt("alias")
        if self._seen.get(input.id, 0) > now or input.id in stored.lanes[input.lane]:
            return base.Receipt("duplicate")
        too_big = stored.pending_bytes + len(input.body) > self._limits.pending_bytes
        too_many = stored.pending >= self._limits.pending_inputs
        if input.lane == Lane.OTHER and (too_many or (stored.pending and too_big)):
            return base.Receipt("full", stored.pending)

        if input.lane == Lane.OTHER and address not in self._instances:
            siblings = sum(each.agent == address.agent for each in self._instances)
            if siblings >= (input.max_instances or self._limits.instances):
                return base.Receipt("crowded")

        stored.version = stored.version or input.version
        self._instances[address] = stored
        stored.add(base.Pending(input.id, input.lane, now, input.body))
        if input.remember_ms:
            self._seen[input.id] = now + input.remember_ms
        self._aliases.update({(address.agent, alias): address.key for alias in input.aliases})
        if stored.token is None:
            due = self._due[address.agent]
            due[address.key] = min(now, due.get(address.key, now))
        self._hint(address)
        return base.Receipt("stored", stored.pending)

    async def claim(
        self, agent: str, count: int, lease_ms: int, key: str = "", version: str = ""
    ) -> Claims:
        await checkpoint()
        now, due = self.now(), self._due[agent]
        stored = {each: self._instances[Address(agent, each)] for each in due if key in ("", each)}
        keys = [each for each in stored if not version or stored[each].version <= version]
        claims = []
        for each in sorted((k for k in keys if due[k] <= now), key=due.__getitem__)[:count]:
            s, lease = stored[each], Lease(Address(agent, each), secrets.token_hex(8))
            position = s.incarnation, s.seq, s.write_id
            claims.append(base.Claim(lease, *position, s.front(), bool(s.token), s.retries))
            s.token, due[each] = lease.token, now + lease_ms
        return Claims(claims, min((due[each] for each in keys), default=None))

    async def note_retries(self, address: Address, retries: int) -> None:
        if stored := self._instances.get(address):
            stored.retries = retries

    async def set_status(self, lease: Lease, status: str, reason: str, unreadable: bool) -> None:
        """Nothing here lists instances by what their heads say."""

    async def renew(self, lease: Lease, lease_ms: int) -> None:
        self._leased(lease)
        self._due[lease.address.agent][lease.address.key] = self.now() + lease_ms

    async def save_result(self, lease: Lease, id: str, body: bytes) -> int:
        stored = self._leased(lease)
        if id not in stored.lanes[Lane.RESULT]:
            stored.add(base.Pending(id, Lane.RESULT, self.now(), body))
        return stored.pending

    async def peek(self, lease: Lease) -> Front:
        return self._leased(lease).front()

    async def place(self, address: Address, input_id: str) -> int | None:
        ids = [id for lane in self._instances.get(address, _Stored()).lanes for id in lane]
        return ids.index(input_id) if input_id in ids else None

    async def commit(self, lease: Lease, write: base.Write) -> Front | None:
        await checkpoint()
        stored = self._instances.get(lease.address)
        if stored and stored.write_id == write.id and write.release and stored.token != lease.token:
            return None
        stored, (agent, key), last = self._leased(lease), lease.address, write.entries[-1]
        if stored.write_id == write.id:
            return stored.front()
        applied = [lane[id] for id in write.input_ids for lane in stored.lanes if id in lane]
        if stored.seq != write.entries[0].seq - 1 or len(applied) < len(write.input_ids):
            raise LeaseLost
        if write.unless == "input" and stored.pending > len(applied):
            raise base.Overtaken
        if write.unless == "pause" and stored.lanes[Lane.HOLD].keys() - write.input_ids:
            raise base.Overtaken

        stored.log += write.entries
        stored.ext.update(write.ext)
        stored.write_id, stored.version = write.id, write.version or stored.version
        for input in applied:
            stored.pending_bytes -= len(stored.lanes[input.lane].pop(input.id).body)
        if write.snapshot:
            stored.snapshot = (last.seq, write.snapshot)
        if write.log_start and all(seq < write.log_start for seq, _ in stored.bases):
            if stored.bases:
                stored.log = [entry for entry in stored.log if entry.seq > stored.bases[-1][0]]
            stored.bases = [*stored.bases[-1:], stored.snapshot]
        self._aliases.update({(agent, alias): key for alias in write.aliases})
        if write.topics is not None:
            self.audiences.topics[lease.address] = write.topics
        if write.usage:
            self._add_usage(agent, write.usage, last.time)
        for account, usage in write.charges.items():
            self._add_usage(_ACCOUNT + account, usage, last.time)
        released = write.release and await self.release(lease, write.release)
        return None if released else stored.front()

    async def release(self, lease: Lease, release: base.Release, at: int | None = None) -> bool:
        stored, (agent, key) = self._leased(lease), lease.address
        if at not in (None, stored.seq):
            raise LeaseLost
        if release.unless is not None and any(stored.lanes[: release.unless + 1]):
            return False
        stored.token = None
        del self._due[agent][key]
        if release.due is not None:
            self._due[agent][key] = release.due
        return True

    async def origin(
        self, address: Address, known: base.Known | None = None, at: int | None = None
    ) -> base.Origin | None:
        if (stored := self._instances.get(address)) is None:
            return None
        fitting = (s for s in (stored.snapshot, *stored.bases[::-1]) if at is None or s[0] <= at)
        taken, snapshot = next(fitting, stored.snapshot)
        commits = ((stored.incarnation, entry.seq, entry.time) for entry in reversed(stored.log))
        is_known = known is not None and known in commits
        given = snapshot if known and (not is_known or taken > known[1]) else b""
        return base.Origin(
            stored.incarnation,
            stored.seq,
            stored.pending,
            given,
            stored.write_id,
            is_known,
            version=stored.version,
        )

    async def log(self, address: Address, after: int, count: int) -> list[Entry]:
        stored = self._instances.get(address)
        if not (stored and stored.log):
            return []
        start = max(0, after + 1 - stored.log[0].seq)
        return stored.log[start : start + count]

    async def delete(
        self, address: Address, records: bytes, only_at: int | None = None, token: str = ""
    ) -> bool:
        if (stored := self._instances.get(address)) is None:
            return False
        is_busy = (
            stored.pending if token == stored.token else address.key in self._due[address.agent]
        )
        if only_at is not None and (only_at != stored.seq or is_busy):
            return False
        del self._instances[address]
        self.audiences.topics.pop(address, None)
        self._due[address.agent].pop(address.key, None)
        self._aliases = {a: key for a, key in self._aliases.items() if (a[0], key) != address}
        self._hint(address)
        for notify in self.on_departure:
            notify(base.Owner(address, stored.incarnation))
        return True

    async def instances(
        self,
        agent: str,
        status: str | None,
        before: tuple[int, str] | None,
        count: int,
        *,
        results: bool = True,
        prefix: str = "",
        where: Where = (),
    ) -> list[Listed]:
        listed = (
            Listed(stored.log[-1].time, address.key, {})
            for address, stored in self._instances.items()
            if address.agent == agent and stored.log and status in (None, stored.log[-1].status)
            if address.key.startswith(prefix)
            if all(text in texts_of(stored.ext.get(name) or b"null") for name, text in where)
        )
        return sorted((e for e in listed if not before or e[:2] < before), reverse=True)[:count]

    async def owner(self, agent: str, aliases: Sequence[str]) -> str | None:
        return next(filter(None, (self._aliases.get((agent, alias)) for alias in aliases)), None)

    async def link(self, agent: str, aliases: Sequence[str], key: str, for_ms: int) -> None:
        self._links.update({(agent, alias): (key, self.now() + for_ms) for alias in aliases})

    async def linked(self, agent: str, aliases: Sequence[str]) -> str | None:
        links = (self._links.get((agent, alias), ("", 0)) for alias in aliases)
        return next((key for key, until in links if until > self.now()), None)

    def _add_usage(self, user: str, usage: Usage, time: int) -> None:
        for window in base.WINDOW_MS:
            number = base.window_number(window, time)
            self._usage[user, window] = number, self._sum(user, window, number) + usage

    def _sum(self, user: str, window: Window, number: int) -> Usage:
        summed, usage = self._usage.get((user, window), (-1, NO_USAGE))
        return usage if summed >= number else NO_USAGE

    async def usage(self, agent: str, window: Window) -> Usage:
        return self._sum(agent, window, base.window_number(window, self.now()))

    async def account_usage(self, account: str, window: Window) -> Usage:
        return await self.usage(_ACCOUNT + account, window)

    async def publish_tokens(self, address: Address, payload: bytes) -> None:
        """Nobody can follow them here."""

    def _leader(self, source: str) -> str | None:
        token, until = self._leaders.get(source, (None, 0))
        return token if until > self.now() else None

    async def lead(self, source: str, token: str, lease_ms: int) -> None:
        if self._leader(source) not in (None, token):
            raise LeaseLost
        self._leaders[source] = (token, self.now() + lease_ms)

    async def cursor(self, source: str) -> str | None:
        return self._cursors.get(source)

    async def save_cursor(self, source: str, token: str, cursor: str) -> None:
        if self._leader(source) != token:
            raise LeaseLost
        self._cursors[source] = cursor
