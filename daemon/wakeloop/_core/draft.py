"""A commit in the making."""

from itertools import count

import msgspec
from msgspec.structs import replace

from . import records as r
from .fold import apply, committed
from .instance import Instance
from .state import State
from .usage import NO_USAGE, Usage

_STARTS = frozenset((r.ModelCalled, r.ToolStarted))


def commit_of(id: str) -> int:
    """The seq of the commit in which `Draft.new_id` made this id."""
    return int(id.split("_")[1])


class Mark(msgspec.Struct, frozen=True):
    instance: Instance
    length: int
    usage: Usage


class Draft:
    """The records of the next commit, and the instance as they leave it."""

    def __init__(self, base: Instance, now: int) -> None:
        self.base = base
        self.instance = replace(base, now=max(now, base.now))
        self.records: list[r.Record] = []
        self.usage = NO_USAGE
        self.starts_work = False  # a model call or a tool call
        self._serial = count(1)
        self._view: State | None = None

    def add(self, record: r.Record) -> None:
        self.instance = apply(self.instance, record)
        self.records.append(record)
        if usage := r.usage_of(record):
            self.usage += usage
        elif type(record) in _STARTS:
            self.starts_work = True
        self._view = None

    @property
    def view(self) -> State:
        if self._view is None:
            self._view = self.instance.view()
        return self._view

    def new_id(self) -> str:
        """An id that no other instance, commit or call of this method gives."""
        return f"{self.base.incarnation}_{self.base.seq + 1}_{next(self._serial)}"

    def mark(self) -> Mark:
        return Mark(self.instance, len(self.records), self.usage)

    def rewind(self, mark: Mark) -> None:
        """Take back what was added since the mark, except what hooks spent and were told."""
        undone = self.records[mark.length :]
        del self.records[mark.length :]
        self.instance, self.usage, self._view = mark.instance, mark.usage, None
        self.starts_work = not _STARTS.isdisjoint(map(type, self.records))
        for record in undone:
            if r.usage_of(record) or isinstance(record, r.Read | r.SharedUse):
                self.add(record)

    def seal(self) -> tuple[r.Commit, Instance]:
        """The commit, and the instance once it is stored."""
        records = [x for x in self.records if not (type(x) is r.Patched and x.is_empty)]
        return r.Commit(self.base.seq + 1, self.instance.now, records), committed(self.instance)
