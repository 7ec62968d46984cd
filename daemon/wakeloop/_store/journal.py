"""Instances in and out of a store: replay, snapshots, and a bounded cache."""

from collections import OrderedDict
from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import asdict

from .._config import MIB
from .._core import records as r
from .._core import snapshot
from .._core.errors import WakeloopError
from .._core.events import INBOX, random_id
from .._core.fold import fold
from .._core.instance import Address, Instance
from .._core.messages import ToolCall
from .._core.state import spelled_out
from .._core.usage import NO_USAGE
from .._core.values import encode
from .base import Entry, Store, Write

CACHED_INSTANCES = 1000
CACHED_BYTES = 64 * MIB
SMALLEST_SNAPSHOT_GAP = 64 * 1024
_PAGE = 256


class Loaded(msgspec.Struct, frozen=True):
    instance: Instance
    replay_bytes: int = 0  # what a cold load reads: the last snapshot and the log after it
    next_weighing: int = SMALLEST_SNAPSHOT_GAP  # the `replay_bytes` at which to weigh a snapshot


class StoredDeadLetter(msgspec.Struct):
    """A dead letter, as the store keeps it."""

    agent: str
    key: str
    time: int
    send: r.Outgoing
    why: str


class Trimmed(WakeloopError):
    """The commits that this needs are no longer in the log."""


class Journal:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._cache: OrderedDict[Address, Loaded] = OrderedDict()
        self._cached_bytes = 0

    def remember(self, loaded: Loaded) -> None:
        self._forget(address := loaded.instance.address)
        self._cache[address] = loaded
        self._cached_bytes += loaded.replay_bytes
        while len(self._cache) > (1 if self._cached_bytes > CACHED_BYTES else CACHED_INSTANCES):
            self._forget(next(iter(self._cache)))

    def cached(self, address: Address) -> Instance | None:
        """The instance as of the last commit that this process made."""
        return self._cache[address].instance if address in self._cache else None

    def _forget(self, address: Address) -> None:
        if forgotten := self._cache.pop(address, None):
            self._cached_bytes -= forgotten.replay_bytes

    async def load(self, address: Address, at: int | None = None) -> Loaded | None:
        """The instance as it is now, or as it was after commit `at`."""
        cached = self._cache.get(address)
        copy = cached.instance if cached else Instance(*address, "")
        known = (copy.incarnation, copy.seq, copy.now)
        origin = await self.store.origin(address, known)
        if origin is None:
            return None

        last = origin.seq if at is None else min(at, origin.seq)
        loaded = Loaded(Instance(*address, origin.incarnation))
        if cached and origin.is_known and copy.seq <= last:
            loaded = cached
        if origin.snapshot and (taken := snapshot.load(origin.snapshot)).seq <= last:
            loaded = _weighed(taken, len(origin.snapshot), len(origin.snapshot))
        if loaded.instance.seq == last:
            return loaded

        instance, size = loaded.instance, loaded.replay_bytes
        async for entry in self.entries(address, instance.seq, last):
            if entry.seq != instance.seq + 1:
                break
            instance = fold(instance, entry.decoded())
            size += len(entry.records)
        after = await self.store.origin(address)
        if after is None or after.incarnation != origin.incarnation:
            return await self.load(address, at)  # it was deleted while we read
        if instance.seq < last:
            if at is None and after.seq > origin.seq:
                return await self.load(address)  # it was trimmed while we read
            raise Trimmed(f"The log of {address} no longer has commit {instance.seq + 1}.")
        return Loaded(instance, size, loaded.next_weighing)

    async def entries(
        self, address: Address, after: int, last: int | None = None
    ) -> AsyncIterator[Entry]:
        while last is None or after < last:
            count = _PAGE if last is None else min(_PAGE, last - after)
            page = await self.store.log(address, after, count)
            for entry in page:
                if last is None or entry.seq <= last:
                    yield entry
            if len(page) < count:
                return
            after = page[-1].seq


def _weighed(instance: Instance, replay_bytes: int, state_bytes: int) -> Loaded:
    return Loaded(instance, replay_bytes, replay_bytes + max(state_bytes, SMALLEST_SNAPSHOT_GAP))


def prepare(
    before: Loaded, commit: r.Commit, instance: Instance, max_log: int | None = None
) -> tuple[Write, Loaded]:
    """What to store for a commit, and what will have been loaded once it is stored."""
    old, records = before.instance, encode(commit.records)
    after = Loaded(instance, before.replay_bytes + len(records), before.next_weighing)

    # Encoding the state costs as much as the log has grown since the last time, so the cost per
    # commit stays flat. A snapshot is kept only if it halves the cost of waking: one of a
    # transcript that only grows would double the storage for nothing.
    taken = b""
    trims = bool(max_log and commit.seq > max_log and commit.seq % max_log == 0)
    if (trims or after.replay_bytes > after.next_weighing) and instance.undo is None:
        state = snapshot.dump(instance)
        taken = state if trims or 2 * len(state) < after.replay_bytes else b""
        after = _weighed(instance, len(taken) or after.replay_bytes, len(state))

    write = Write(random_id(), commit.seq, commit.time, records, instance.status, old.status)
    write.head, write.ext, write.snapshot = _head(old, instance), _ext(old, instance), taken
    if "held" in write.head:
        write.holds = bool(write.head["held"])
    if max_log and trims:
        write.log_start = commit.seq - max_log + 1
    for record in commit.records:
        _note(write, record, instance.address)
    return write, after


def _note(write: Write, record: r.Record, address: Address) -> None:
    """Add what a record stores outside the log."""
    if (usage := r.usage_of(record)) and usage != NO_USAGE:
        write.usage = (write.usage or NO_USAGE) + usage
    if isinstance(record, r.ToolStarted) or getattr(record, "emit", None):
        write.has_effects = True
    if isinstance(record, r.Patched):
        write.aliases = [*write.aliases, *record.aliases]
    elif isinstance(record, r.DeadLetter):
        letter = encode(StoredDeadLetter(*address, write.time, record.send, record.why))
        write.dead_letters = {**write.dead_letters, record.send.id: letter}


def _head(old: Instance, new: Instance) -> dict[str, str | bytes | int]:
    """The fields that have changed."""
    head: dict[str, str | bytes | int] = {}
    is_new = old.seq == 0
    if is_new or new.outcome != old.outcome or new.status_reason != old.status_reason:
        head["outcome"], head["reason"] = new.outcome or "", new.status_reason or ""
    if is_new or new.turn != old.turn:
        head["turn"] = new.turn
    if is_new or new.ext is not old.ext:
        head["inbox"] = len(new.inbox)
    if is_new or new.usage is not old.usage:
        head["usage"] = encode(asdict(new.usage))
    if is_new or new.result is not old.result:
        head["result"] = encode(spelled_out(new.result))
    if (old.calls or new.calls) and (held := _held(new)) != _held(old):
        head["held"] = encode(spelled_out(held)) if held else b""
    return head


def _held(instance: Instance) -> list[ToolCall]:
    return [call for call in instance.calls if call.state == "held"]


def _ext(old: Instance, new: Instance) -> dict[str, bytes | None]:
    if old.ext is new.ext:
        return {}
    return {
        name: encode(new.ext[name]) if name in new.ext else None
        for name in old.ext.keys() | new.ext.keys()
        if name != INBOX and old.ext.get(name) is not new.ext.get(name)
    }
