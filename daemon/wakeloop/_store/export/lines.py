"""The lines of an export. This is a stored format: add to it, and never change a meaning.

No line names a Redis key or a shard, so a file fits a namespace with any number of shards.
Times are milliseconds since the epoch. docs/backup.md describes each line.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw

from ..._core import usage
from ..base import BLOB_NAME, Window
from ..shared import TABLE_NAME, SharedEntry

FORMAT = 2

Name = Annotated[str, Meta(min_length=1)]
AgentName = Annotated[str, Meta(pattern=r"\A[a-z0-9_-]+\Z")]
Count = Annotated[int, Meta(ge=0, lt=10**14)]  # Lua prints 14 digits
Time = Annotated[int, Meta(ge=0, lt=10**13)]  # a later one would spill into an input's lane
Remaining = Annotated[int, Meta(gt=0, lt=2**53)]
LaneName = Literal["hold", "control", "result", "other"]


class _Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Header(_Line, tag="header"):
    """`id` is random, and lets an interrupted import know its file again."""

    format: Annotated[int, Meta(gt=0)]
    id: Name
    namespace: str
    time: Time


class Instance(_Line, tag="instance"):
    """Its snapshot, bases, commits, inputs and blobs follow it, in that order."""

    agent: AgentName
    key: Name
    incarnation: Name
    seq: Count
    due: Annotated[int, Meta(ge=0)] | None = None
    head: dict[str, str] = {}
    ext: dict[str, Raw] = {}
    aliases: dict[str, Annotated[int, Meta(ge=0, lt=10**15)]] = {}  # when taken, in 10 microseconds
    guard: dict[str, str] = {}  # whatever else the store notes about it


class Snapshot(_Line, tag="snapshot"):
    seq: Count
    state: Raw


class Base(_Line, tag="base"):
    """Under `max_log`, a snapshot at which the log begins, or to which it will next be trimmed."""

    seq: Count
    state: Raw


class Commit(_Line, tag="commit"):
    seq: Count
    time: Time
    status: str
    records: Raw


class Input(_Line, tag="input"):
    id: Name
    lane: LaneName
    time: Time
    records: Raw


class Blob(_Line, tag="blob"):
    name: Annotated[str, Meta(pattern=BLOB_NAME)]
    data: bytes


class FormerNames(_Line, tag="formerly"):
    """The names of an agent that has been renamed, from its first to its present one."""

    names: Annotated[list[AgentName], Meta(min_length=1)]


class Cursor(_Line, tag="cursor"):
    source: str
    cursor: str


class Remembered(_Line, tag="remembered"):
    """An input that was accepted. `instance` is the CRC-32 of AGENT:KEY, which may be gone."""

    instance: Count
    id: Name
    remaining_ms: Remaining


class Link(_Line, tag="link"):
    agent: AgentName
    alias: str
    key: str
    remaining_ms: Remaining


class Usage(_Line, tag="usage"):
    """What an agent used in the `number`th hour or day since the epoch, or ever."""

    agent: AgentName
    window: Window
    number: Count
    amounts: dict[str, float]


class Account(_Line, tag="account"):
    """What an account was charged in the `number`th hour or day since the epoch, or ever."""

    name: Name
    window: Window
    number: Annotated[int, Meta(ge=0, lt=10**6)]
    amounts: usage.Usage


class Total(_Line, tag="total"):
    """One group of the sums that an agent's hooks have added to."""

    agent: AgentName
    group: str
    updated: Count
    sums: dict[str, float]


class DeadLetter(_Line, tag="dead_letter"):
    id: Name
    letter: Raw


class TableEntry(_Line, tag="shared"):
    """An entry of a shared table, which is either an agent's or a scope's."""

    table: Annotated[str, Meta(pattern=TABLE_NAME)]
    entry: SharedEntry
    agent: AgentName | None = None
    scope: Name | None = None

    def __post_init__(self) -> None:
        if (self.agent is None) == (self.scope is None):
            raise ValueError("a shared table has either an agent or a scope")


class Fanout(_Line, tag="fanout"):
    """An event that is yet to reach all of an agent's instances, or all its subscribers."""

    id: Name
    fanout: Raw


class End(_Line, tag="end"):
    """`lines` counts the whole file, this line too."""

    lines: Count


Part = Snapshot | Base | Commit | Input | Blob
Shared = FormerNames | Cursor | Fanout | Remembered | Link | Usage | Total | DeadLetter
Line = Header | Instance | Part | Shared | Account | TableEntry | End


class Sender(msgspec.Struct):
    """What every dead letter says of where it belongs."""

    agent: AgentName
    key: Name


class Tally(msgspec.Struct):
    """How much a file holds."""

    instances: int = 0
    commits: int = 0
    inputs: int = 0
    lines: int = 0

    def count(self, line: Line) -> None:
        self.instances += isinstance(line, Instance)
        self.commits += isinstance(line, Commit)
        self.inputs += isinstance(line, Input)
        self.lines += 1

    def add(self, other: "Tally") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
