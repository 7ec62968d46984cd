"""What the engine asks of a store. Payloads are opaque bytes; times are the store's, in ms."""

import itertools
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import msgspec

from .._config import MIB
from .._core.errors import StoreError, WakeloopError
from .._core.instance import Address
from .._core.records import Commit, Record, decode
from .._core.usage import Usage
from .search import Where as Where
from .shared import Tables

Window = Literal["hour", "day", "lifetime"]
WINDOW_MS: dict[Window, int] = {"hour": 3_600_000, "day": 86_400_000, "lifetime": 0}

REMEMBER_IDS_MS = 7 * WINDOW_MS["day"]
LOOK_BACK_MS = WINDOW_MS["hour"]  # how far a new subscription can
ANY_INCARNATION = "*"  # an input with this does not create its instance
HOURS_KEPT = 7 * 24  # of usage and of deliveries, hour by hour
HELD = "held"  # lists instances as a status does: those with a call that waits for approval
BLOB_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,119}\Z"
HEAVY_BYTES = 4 * MIB  # with an archive, a state this large is kept in neither Redis nor a cache


class Lane(IntEnum):
    """Inputs are applied lane by lane, and in stored order within a lane."""

    HOLD = 0  # pause and resume: the only lane that a paused or failed instance reads
    CONTROL = 1
    RESULT = 2
    OTHER = 3  # the only lane that can be full


class Input(msgspec.Struct, frozen=True):
    id: str
    lane: Lane
    body: bytes
    remember_ms: int = 0  # for how long the id is a duplicate, besides while it is pending
    aliases: Sequence[str] = ()
    incarnation: str = ""  # if set, the input is for that incarnation or for nobody
    max_instances: int | None = None  # of its agent, if not the general limit
    version: str = ""  # if it creates the instance, no older app may run that
    dry: bool = False  # from now on the instance takes no alias, and nothing for ANY_INCARNATION
    unless_alias: bool = False  # it is not stored if an instance has its key as an alias


class Receipt(msgspec.Struct, frozen=True):
    outcome: Literal["stored", "duplicate", "full", "crowded", "gone", "alias"]
    pending: int = 0


class Pending(msgspec.Struct, frozen=True):
    id: str
    lane: Lane
    time: int
    body: bytes
    records: list[Record] | None = None  # those of the body, if this process has them


Front = list[Pending]
"""The next inputs, in order. The first has its body; a later one's may be left empty."""

FRONT_LENGTH = 9

_serial = itertools.count()


class Lease(NamedTuple):
    address: Address
    token: str

    def new_id(self) -> str:
        """For a write or a result. Nothing else of this instance has it."""
        return f"{self.token}{next(_serial)}"


class Claim(NamedTuple):
    """A new lease, and all that its holder needs to begin if it has the instance cached."""

    lease: Lease
    incarnation: str
    seq: int
    write_id: str  # of the last write
    front: Front
    abandoned: bool = False  # the lease before it ran out, so its holder may have died
    retries: int = 0  # since a holder died
    unreadable: bool = False  # the last holder could not read its log


class Claims(NamedTuple):
    taken: list[Claim]
    next_due: int | None  # when the next unclaimed instance, timer or lease is due


class Release(NamedTuple):
    """Give up a lease until `due`, unless an input waits in the lane `unless` or one before it."""

    due: int | None
    unless: Lane | None = None


class Entry(NamedTuple):
    """One commit in a log."""

    seq: int
    time: int
    status: str
    records: bytes

    def decoded(self) -> Commit:
        return Commit(self.seq, self.time, decode(self.records))


class Write(msgspec.Struct):
    """One or more commits of an instance, and what they change outside its log."""

    id: str
    entries: Sequence[Entry]
    old_status: str
    input_ids: Sequence[str] = ()
    head: Mapping[str, str] = {}
    ext: Mapping[str, bytes | None] = {}
    aliases: Sequence[str] = ()
    usage: Usage | None = None
    charges: Mapping[str, Usage] = {}  # by account
    totals: Sequence[tuple[str, Mapping[str, float]]] = ()  # a group, and what to add to its sums
    unless: Literal["", "pause", "input"] = ""  # what must not be pending, `input_ids` aside
    has_effects: bool = False  # a tool or a send follows, so a failover must not lose this
    snapshot: bytes = b""
    log_start: int = (
        0  # with a snapshot: drop the log up to the last such one, if it is before this
    )
    wakes: bool = False  # the instance was archived
    is_heavy: bool = False
    version: str = ""
    dead_letters: Mapping[str, bytes] = {}
    holds: bool | None = None  # if its held calls have changed: whether any are left
    release: Release | None = None
    topics: Sequence[str] | None = None  # if its subscriptions have changed: those of all


class FeedEntry(NamedTuple):
    shard: int
    id: str
    address: Address
    incarnation: str
    commit: Entry


Known = tuple[str, int, int]
"""A copy of an instance, by its incarnation and the seq and time of its last commit."""


class Owner(NamedTuple):
    """One incarnation of an instance. What it keeps in the archive is removed with it."""

    address: Address
    incarnation: str


class Origin(NamedTuple):
    """Where to start reading an instance from."""

    incarnation: str
    seq: int
    pending: int
    snapshot: bytes
    write_id: str = ""
    is_known: bool = False  # the log has that very commit
    is_archived: bool = False  # it has moved out, and has made no commit since
    version: str = ""  # of the app that last ran it


class Listed(NamedTuple):
    updated: int
    key: str
    head: dict[str, str]


class Recipient(NamedTuple):
    agent: str
    key: str
    subscription: str = ""  # its id

    @property
    def address(self) -> Address:
        return Address(self.agent, self.key)


class LeaseLost(Exception):
    """Another daemon has the instance, or it was deleted."""


class Overtaken(Exception):
    """A commit was not stored, since a pause or an input that it did not expect is pending."""


class ArchiveDown(StoreError):
    """The archive cannot be reached, or refused an operation."""


class Unreadable(WakeloopError):
    """What is stored of an instance is damaged or missing, or was written by a later release."""


class Inputs(Protocol):
    """What is waiting for instances, and which instance an input is for."""

    shards: int  # with more than one, `Input.unless_alias` cannot be checked

    def now(self) -> int: ...

    async def put(self, address: Address, input: Input) -> Receipt:
        """Store an input and mark its instance ready, creating it if need be."""

    async def place(self, address: Address, input_id: str) -> int | None:
        """How many inputs are ahead of this one, if it is pending."""

    async def hints(self, notify: Callable[[Address | None], None]) -> None:
        """Until cancelled, report each instance that gets an input; None if some were missed."""

    async def owner(self, agent: str, aliases: Sequence[str]) -> str | None:
        """The key of the instance that last took the first known one of these aliases."""

    async def link(self, agent: str, aliases: Sequence[str], key: str, for_ms: int) -> None:
        """Point aliases at a key for a while, whether or not it has an instance."""

    async def linked(self, agent: str, aliases: Sequence[str]) -> str | None: ...


class Leases(Protocol):
    """The right to write an instance. A method that is given a lost lease raises `LeaseLost`."""

    async def claim(
        self, agent: str, count: int, lease_ms: int, key: str = "", version: str = ""
    ) -> Claims:
        """Lease up to `count` instances that are due, or just the one with `key`.

        With a `version`, pass over those whose last commit had one that sorts after it.
        """

    async def renew(self, lease: Lease, lease_ms: int) -> None: ...

    async def peek(self, lease: Lease) -> Front: ...

    async def save_result(self, lease: Lease, id: str, body: bytes) -> int:
        """Store an input in the lane of results, with no hint. Returns how many are pending."""

    async def commit(self, lease: Lease, write: Write) -> Front | None:
        """Store all of a write or none of it. Sending the last one again is harmless.

        Returns the next inputs, or None if it has released the lease.
        """

    async def release(self, lease: Lease, release: Release, at: int | None = None) -> bool:
        """The lease counts as lost if the last commit is not `at`."""

    async def note_retries(self, address: Address, retries: int) -> None: ...

    async def set_status(self, lease: Lease, status: str, reason: str, unreadable: bool) -> None:
        """Change what lists say of an instance, without a commit."""


class Logs(Protocol):
    """What has been committed. Read it through a `Journal`."""

    async def origin(
        self, address: Address, known: Known | None = None, at: int | None = None
    ) -> Origin | None:
        """The instance's position, and a snapshot unless the `known` copy is as good.

        That is the latest one, or the latest that is not after the commit `at`, if any is.
        """

    async def log(self, address: Address, after: int, count: int) -> list[Entry]: ...

    async def delete(
        self, address: Address, records: bytes, only_at: int | None = None, token: str = ""
    ) -> bool:
        """Remove every trace of an instance, and put `records` in the feed.

        With `only_at`, do so only if that is its last commit and nothing is due for it, or
        if the lease with this `token` is held and no input is pending.
        """


class Queries(Protocol):
    """Across the instances of an agent."""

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
        """Newest first, starting after the `(updated, key)` of an earlier page.

        Without `results`, a head's is null if it would have to be read from the archive.
        Their keys start with `prefix`. `where` raises `IndexBuilding` until its keys are indexed.
        """

    async def usage(self, agent: str, window: Window) -> Usage: ...

    async def account_usage(self, account: str, window: Window) -> Usage: ...


class Cursors(Protocol):
    """Which daemon runs a pull source, and how far that has read."""

    async def lead(self, source: str, token: str, lease_ms: int) -> None:
        """Take or extend the right to run it, or raise `LeaseLost`. A lease of 0 gives it up."""

    async def cursor(self, source: str) -> str | None: ...

    async def save_cursor(self, source: str, token: str, cursor: str) -> None: ...


class Blobs(Protocol):
    """Named byte strings in the archive, which are exported and removed with their instance.

    A name is up to 120 letters, digits and `._-`. Each method may raise `ArchiveDown`.
    """

    async def put(self, owner: Owner, name: str, data: bytes) -> None:
        """Store or replace one. It is durable on return."""

    async def get(self, owner: Owner, name: str) -> bytes:
        """Raises `Unreadable` if it is missing or corrupt."""

    async def names(self, owner: Owner) -> list[str]:
        """In sorted order."""

    async def delete(self, owner: Owner, name: str) -> None:
        """It need not exist."""

    async def copy(self, source: Owner, target: Owner, names: Sequence[str]) -> None: ...


class Audiences(Protocol):
    """What it takes to give one event to many of an agent's instances."""

    async def keep(self, agent: str, id: str, event: bytes) -> int:
        """Keep an event for `LOOK_BACK_MS`, unless its id is known. Returns when it first came."""

    def recent(self, agent: str, since: int) -> AsyncIterator[tuple[int, bytes]]:
        """The kept events with their times, oldest first."""

    async def subscribers(
        self, agent: str, terms: Sequence[str], enough: int | None = None
    ) -> list[Recipient]:
        """Those with a topic that has only these terms. It may stop once it has `enough`."""

    async def everyone(self, agent: str) -> list[Recipient]: ...

    async def enqueue(self, id: str, fanout: bytes) -> bool:
        """Store or replace one. False means that the queue is full."""

    def queued(self) -> AsyncIterator[tuple[str, bytes]]:
        """In the order of their ids."""

    async def dequeue(self, id: str) -> None: ...


class Store(Inputs, Leases, Logs, Queries, Cursors, Protocol):
    """A daemon asks more of its Redis than this: the feed, dead letters and statistics."""

    blobs: Blobs | None  # None without an archive
    on_departure: list[Callable[[Owner], None]]
    """Told, while `hints` runs, of each instance that any daemon has archived or removed."""

    @property
    def tables(self) -> Tables: ...

    @property
    def audiences(self) -> Audiences: ...

    async def require_current_format(self) -> None:
        """Raise `StoreError` while daemons that read only an earlier format are at work."""

    async def publish_tokens(self, address: Address, payload: bytes) -> None: ...


def window_number(window: Window, time: int) -> int:
    """Which UTC hour or day it is. A lifetime is one window."""
    return time // WINDOW_MS[window] if WINDOW_MS[window] else 0


def stream_order(id: str) -> tuple[int, int]:
    time, _, number = id.partition("-")
    return int(time), int(number)
