"""The one reader of logs, with a bounded cache of instances; and what to write for commits."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from .._config import MIB
from .._core import records as r
from .._core import snapshot
from .._core.errors import WakeloopError
from .._core.events import INBOX
from .._core.fold import fold
from .._core.instance import Address, Instance
from .._core.messages import ToolCall
from .._core.state import spelled_out
from .._core.subscriptions import topics_of
from .._core.usage import NO_USAGE
from .._core.values import encode
from .base import HEAVY_BYTES, Claim, Entry, Logs, Write
from .base import Unreadable as Unreadable

CACHED_INSTANCES = 1000
CACHED_BYTES = 64 * MIB
SMALLEST_SNAPSHOT_GAP = 64 * 1024
_PAGE_BYTES, _FIRST_PAGE, _LONGEST_PAGE = MIB, 16, 256


class Loaded(msgspec.Struct, frozen=True):
    instance: Instance
    write_id: str = ""  # of the write that stored its last commit, if that is known
    replay_bytes: int = 0  # what a cold load reads: the last snapshot and the log after it
    next_weighing: int = SMALLEST_SNAPSHOT_GAP  # the `replay_bytes` at which to weigh a snapshot
    is_archived: bool = False


class StoredDeadLetter(msgspec.Struct):
    """A dead letter, as the store keeps it."""

    agent: str
    key: str
    time: int
    send: r.Outgoing
    why: str


class Trimmed(WakeloopError):
    """The commits that this needs are no longer in the log."""


class Step(NamedTuple):
    """A commit, and the instance before and after it."""

    before: Instance
    commit: r.Commit
    after: Instance
    size: int = 0  # of its records, if they were read from the log


def _unreadable(address: Address, part: str, error: Exception) -> Unreadable:
    return Unreadable(
        f"Cannot read {part} of {address} ({type(error).__name__}: {error}). If a later "
        "Wakeloop wrote it, upgrade. Otherwise restore it from a backup, or `wakeloop rm` it."
    )


@contextmanager
def reading(address: Address, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _unreadable(address, part, error) from None


def read_snapshot(address: Address, stored: bytes) -> Instance:
    with reading(address, "the snapshot"):
        return snapshot.load(stored)


class Journal:
    def __init__(self, store: Logs) -> None:
        self.store = store
        self._cache: OrderedDict[Address, Loaded] = OrderedDict()
        self._cached_bytes = 0

    def remember(self, address: Address, loaded: Loaded) -> None:
        self.forget(address)
        self._cache[address] = loaded
        self._cached_bytes += loaded.replay_bytes
        while len(self._cache) > (1 if self._cached_bytes > CACHED_BYTES else CACHED_INSTANCES):
            self.forget(next(iter(self._cache)))

    def cached(self, address: Address) -> Instance | None:
        """The instance as of the last commit that this process made."""
        return self._cache[address].instance if address in self._cache else None

    def forget_heavy(self) -> None:
        for address in [a for a, each in self._cache.items() if each.replay_bytes > HEAVY_BYTES]:
            self.forget(address)

    def forget(self, address: Address) -> None:
        if forgotten := self._cache.pop(address, None):
            self._cached_bytes -= forgotten.replay_bytes

    async def load_claimed(self, claim: Claim) -> Loaded | None:
        """Like `load`, but asks the store nothing if the instance is new or cached."""
        address = claim.lease.address
        if claim.incarnation and claim.seq == 0:
            return Loaded(Instance(*address, claim.incarnation))
        cached = self._cache.get(address)
        if cached and claim.write_id and cached.write_id == claim.write_id:
            return cached
        return await self.load(address)

    async def load(self, address: Address, at: int | None = None) -> Loaded | None:
        """The instance as it is now, or as it was after commit `at`."""
        cached = self._cache.get(address)
        if cached and at is not None and cached.instance.seq > at:
            cached = None
        copy = cached.instance if cached else Instance(*address, "")
        origin = await self.store.origin(address, (copy.incarnation, copy.seq, copy.now), at)
        if origin is None:
            return None

        last = origin.seq if at is None else min(at, origin.seq)
        loaded = Loaded(Instance(*address, origin.incarnation))
        if cached and origin.is_known and copy.seq <= last:
            loaded = cached
        if origin.snapshot and (taken := read_snapshot(address, origin.snapshot)).seq <= last:
            loaded = _weighed(taken, len(origin.snapshot), len(origin.snapshot))

        instance, size = loaded.instance, loaded.replay_bytes
        if instance.seq < last:
            async for step in self.replay(instance, last):
                instance, size = step.after, size + step.size
            after = await self.store.origin(address)
            if after is None or after.incarnation != origin.incarnation:
                return await self.load(address, at)  # it was deleted while we read
            if instance.seq < last and at is None and after.seq > origin.seq:
                return await self.load(address)  # it was trimmed while we read
        if instance.seq < last:
            raise Trimmed(f"The log of {address} no longer has commit {instance.seq + 1}.")
        write_id = origin.write_id * (last == origin.seq)
        return Loaded(instance, write_id, size, loaded.next_weighing, origin.is_archived)

    async def replay(self, instance: Instance, last: int) -> AsyncIterator[Step]:
        """The commits after this state, up to `last` or to one that the log no longer has."""
        async for entry in self.entries(instance.address, instance.seq, last):
            if entry.seq != instance.seq + 1:
                return
            try:  # `with reading` would make a replay a fifth slower
                after = fold(instance, commit := entry.decoded())
            except Exception as error:
                raise _unreadable(instance.address, f"commit {entry.seq}", error) from None
            yield Step(instance, commit, after, len(entry.records))
            instance = after

    async def history(self, address: Address, last: int | None = None) -> AsyncIterator[Step]:
        """From the log's first commit. One that format 1 capped begins after its snapshot."""
        before = max(0, await self.first_seq(address) - 1)
        if origin := await self.store.origin(address, ("", 0, 0) if before else None, before):
            start = Instance(*address, origin.incarnation)
            if before:
                start = read_snapshot(address, origin.snapshot)
            async for step in self.replay(start, min(last or origin.seq, origin.seq)):
                yield step

    async def first_seq(self, address: Address) -> int:
        """The oldest commit that the log still has, or 0."""
        return next((entry.seq for entry in await self.store.log(address, 0, 1)), 0)

    async def entries(
        self, address: Address, after: int, last: int | None = None
    ) -> AsyncIterator[Entry]:
        count = _FIRST_PAGE
        while last is None or after < last:
            count = count if last is None else min(count, last - after)
            page = await self.store.log(address, after, count)
            for entry in page:
                if last is None or entry.seq <= last:
                    yield entry
            if len(page) < count:
                return
            after, count = page[-1].seq, next_page(page)

    async def backwards(self, address: Address, last: int | None = None) -> AsyncIterator[Entry]:
        """From commit `last`, or else from the newest."""
        if last is None:
            last = origin.seq if (origin := await self.store.origin(address)) else 0
        count = _FIRST_PAGE
        while last > 0:
            page = await self.store.log(address, max(0, last - count), min(last, count))
            if not (page := [entry for entry in page if entry.seq <= last]):
                return  # the rest was trimmed
            for entry in reversed(page):
                yield entry
            last, count = page[0].seq - 1, next_page(page)


def next_page(page: Sequence[Entry]) -> int:
    """How many commits of this size fit in a page."""
    size = sum(len(entry.records) for entry in page)
    return max(1, min(_LONGEST_PAGE, len(page) * _PAGE_BYTES // (size + 1)))


def _weighed(instance: Instance, replay_bytes: int, state_bytes: int) -> Loaded:
    next_weighing = replay_bytes + max(state_bytes, SMALLEST_SNAPSHOT_GAP)
    return Loaded(instance, "", replay_bytes, next_weighing)


def trims_at(seq: int, max_log: int | None) -> bool:
    return bool(max_log and seq % max_log == 0)


def prepare(
    id: str, before: Loaded, steps: Sequence[Step], max_log: int | None = None
) -> tuple[Write, Loaded]:
    """What to store for these commits, and what will have been loaded once they are stored."""
    old, instance, size = before.instance, steps[-1].after, before.replay_bytes
    entries: list[Entry] = []
    write = Write(id, entries, old.status, wakes=before.is_archived)
    for _, commit, after, _ in steps:
        status = after.status
        entries.append(Entry(commit.seq, commit.time, status, body := encode(commit.records)))
        size += len(body)
        _note(write, commit.records, after)
    shown = Instance(*old.address, "") if before.is_archived else old  # by the head and ext
    write.head = head = _head(shown, instance, status)
    if shown.ext is not instance.ext:
        write.ext = _ext(shown, instance)
    if before.is_archived and _held(old):
        head.setdefault("held", "")
    if old.subscriptions is not instance.subscriptions and not instance.dry:
        write.topics = topics_of(instance.subscriptions)
    if "held" in head:
        write.holds = bool(head["held"])

    # Encoding the state costs as much as the log has grown since the last time, so the cost per
    # commit stays flat. A snapshot is kept only if it halves the cost of waking: one of a
    # transcript that only grows would double the storage for nothing.
    next_weighing, trims = before.next_weighing, trims_at(instance.seq, max_log)
    # An instance that wakes gets one, with which it can go on while the archive is down.
    moves_back = write.wakes and size <= HEAVY_BYTES
    if (trims or moves_back or size > next_weighing) and instance.undo is None:
        state = snapshot.dump(instance)
        if trims or moves_back or 2 * len(state) < size:
            write.snapshot, size = state, len(state)
        if max_log and trims:
            write.log_start = instance.seq - max_log + 1
        next_weighing = _weighed(instance, size, len(state)).next_weighing
    write.is_heavy = size > HEAVY_BYTES
    return write, Loaded(instance, write.id, size, next_weighing)


def _note(write: Write, records: Sequence[r.Record], i: Instance) -> None:
    """Add what records store outside the log."""
    for record in records:
        if (usage := r.usage_of(record)) and usage != NO_USAGE:
            write.usage = write.usage + usage if write.usage else usage
            for name in () if r.is_relayed(record) else i.accounts:
                write.charges = {**write.charges, name: write.charges.get(name, NO_USAGE) + usage}
        elif type(record) is r.ToolStarted or getattr(record, "emit", None):
            write.has_effects = True
        if type(record) is r.Patched and not i.dry:
            write.aliases = [*write.aliases, *record.aliases]
            write.totals = [*write.totals, *record.totals.items()]
        elif type(record) is r.DeadLetter:
            letter = encode(StoredDeadLetter(i.agent, i.key, i.now, record.send, record.why))
            write.dead_letters = {**write.dead_letters, record.send.id: letter}


def _head(old: Instance, new: Instance, status: str) -> dict[str, str]:
    """The fields that have changed."""
    head: dict[str, str] = {}
    is_new = old.seq == 0
    if is_new:  # even if it is none, so that `erase` need not look in the log
        head["forked_from"] = encode(new.forked_from).decode()
    if is_new and new.parent:
        head["lineage"] = encode(new.lineage).decode()
    if new.dry and not old.dry:
        head["dry"] = "1"
    if status == "waiting":
        head["gate"] = (new.attempts.gate or "a hook") if new.waits_at_gate else ""
    if is_new or new.outcome != old.outcome or new.status_reason != old.status_reason:
        head["outcome"], head["reason"] = new.outcome or "", new.status_reason or ""
    if is_new or new.turn != old.turn:
        head["turn"] = str(new.turn)
    if is_new or new.ext is not old.ext:
        head["inbox"] = str(len(new.inbox))
    if is_new or new.usage is not old.usage:
        head["usage"] = encode(asdict(new.usage)).decode()
    if is_new or new.result is not old.result:
        head["result"] = encode(spelled_out(new.result)).decode()
    if (old.calls or new.calls) and (held := _held(new)) != _held(old):
        head["held"] = encode(spelled_out(held)).decode() if held else ""
    return head


def _held(instance: Instance) -> list[ToolCall]:
    return [call for call in instance.calls if call.state == "held"]


def _ext(old: Instance, new: Instance) -> dict[str, bytes | None]:
    return {
        name: encode(new.ext[name]) if name in new.ext else None
        for name in old.ext.keys() | new.ext.keys()
        if name != INBOX and old.ext.get(name) is not new.ext.get(name)
    }
