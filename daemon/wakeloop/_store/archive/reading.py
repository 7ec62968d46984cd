"""Read an instance's commits and snapshots from its objects."""

from bisect import bisect_right
from collections import OrderedDict
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from ..._config import MIB
from ..base import Entry, Owner, Unreadable
from .layout import Commit, Manifest, Payload, folder_of
from .objects import BadObject, Objects

T = TypeVar("T")

_CACHED_BYTES = 8 * MIB


def _unreadable(owner: Owner, problem: object) -> Unreadable:
    return Unreadable(
        f"Cannot read {owner.address} from the archive: {problem}. "
        "Put the object back from a backup, or `wakeloop rm` the instance."
    )


class Reader:
    """A log is read a page at a time, so the latest manifests and segments are cached."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._cache: OrderedDict[tuple[Owner, str], tuple[Any, int]] = OrderedDict()
        self._cached_bytes = 0

    async def open(self, owner: Owner, manifest: str) -> "Archived":
        return Archived(self, owner, manifest, await self.decoded(owner, manifest, Manifest))

    async def get(self, owner: Owner, name: str) -> bytes:
        try:
            return await self.objects.get(f"{folder_of(owner)}/{name}")
        except BadObject as error:
            raise _unreadable(owner, error) from None

    async def decoded(self, owner: Owner, name: str, kind: type[T]) -> T:
        if (key := (owner, name)) in self._cache:
            self._cache.move_to_end(key)
            return cast(T, self._cache[key][0])
        data = await self.get(owner, name)
        try:
            found = msgspec.msgpack.decode(data, type=kind)
        except msgspec.DecodeError as error:
            where = f"{self.objects.root}/{folder_of(owner)}/{name}"
            raise _unreadable(owner, f"{where} is corrupt ({error})") from None
        if key not in self._cache:
            self._cache[key] = found, len(data)
            self._cached_bytes += len(data)
        while self._cached_bytes > _CACHED_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1][1]
        return found


class Archived(NamedTuple):
    """What one manifest says of an instance. Large values are fetched each time they are used."""

    reader: Reader
    owner: Owner
    name: str
    manifest: Manifest

    async def whole(self, payload: Payload) -> bytes:
        pieces = list(payload)
        for n in range(1, len(pieces), 2):
            pieces[n] = await self.reader.get(self.owner, self.manifest.values[pieces[n]])
        return b"".join(pieces)

    async def entries(self, after: int, count: int) -> list[Entry]:
        entries: list[Entry] = []
        while len(entries) < count and (commits := await self._following(after)):
            for each in commits[: count - len(entries)]:
                records = await self.whole(each.records) if each.records[1:] else each.records[0]
                entries.append(Entry(each.seq, each.time, each.status, records))
            after = entries[-1].seq
        return entries

    async def has(self, seq: int, time: int) -> bool:
        return any((c.seq, c.time) == (seq, time) for c in (await self._following(seq - 1))[:1])

    async def _following(self, seq: int) -> list[Commit]:
        """The commits after this one, as far as they are in one object."""
        segments, commits = self.manifest.segments, self.manifest.commits
        if (n := bisect_right(segments, seq, key=lambda each: each.last)) < len(segments):
            commits = await self.reader.decoded(self.owner, segments[n].name, list[Commit])
        return commits[bisect_right(commits, seq, key=lambda each: each.seq) :]
