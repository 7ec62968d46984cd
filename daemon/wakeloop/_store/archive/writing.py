"""Write the objects of an instance's next manifest."""

import hashlib
import re
import secrets
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import msgspec
from anyio.to_thread import run_sync

from ..._config import MIB
from ..base import Entry, Owner
from .layout import Commit, Manifest, Payload, Segment, digests_in, folder_of

if TYPE_CHECKING:
    from .objects import Objects

LARGE_VALUE_BYTES = MIB // 16
SEGMENT_BYTES = MIB
_MANIFEST_COMMIT_BYTES = MIB // 4  # each move writes these again

# Payloads are JSON, in which an attachment or an image is one long stretch between two quotes.
_LARGE_VALUE = re.compile(rb'(?<=")([^"]{%d,}+)' % LARGE_VALUE_BYTES)


class Writer:
    """Adds to the `old` manifest, less the commits up to `trimmed`. It changes no old object."""

    def __init__(self, objects: "Objects", owner: Owner, old: Manifest, trimmed: int) -> None:
        self.written: list[str] = []
        self._objects, self._folder, self._old = objects, folder_of(owner), old
        self._segments = [each for each in old.segments if each.last > trimmed]
        self._commits = [each for each in old.commits if each.seq > trimmed]
        self._commit_bytes = sum(len(piece) for each in self._commits for piece in each.records)
        self._values = dict(old.values)

    async def add(self, entry: Entry) -> None:
        records = await self._cut(entry.records)
        self._commits.append(Commit(entry.seq, entry.time, entry.status, records))
        self._commit_bytes += sum(map(len, records))
        if self._commit_bytes >= SEGMENT_BYTES:
            await self._end_segment()

    async def finish(
        self,
        snapshots: Mapping[int, bytes],
        still_needed: Collection[int],
        ext: Mapping[str, bytes],
        head: Mapping[str, str],
    ) -> tuple[str, set[str]]:
        """The manifest's name, and the old objects that it no longer names.

        Of the old snapshots, it keeps those that are `still_needed`.
        """
        if self._commit_bytes > _MANIFEST_COMMIT_BYTES:
            await self._end_segment()
        new = Manifest(self._segments, self._commits, head=dict(head))
        new.snapshots = {seq: s for seq, s in self._old.snapshots.items() if seq in still_needed}
        new.snapshots |= {seq: await self._cut(state) for seq, state in snapshots.items()}
        new.ext = {name: await self._cut(value) for name, value in ext.items()}

        records = (each.records for each in new.commits)
        used = digests_in([*records, *new.snapshots.values(), *new.ext.values()])
        used.update(*(segment.digests for segment in new.segments))
        new.values = {digest: self._values[digest] for digest in sorted(used)}
        name = await self._put("m", msgspec.msgpack.encode(new))
        return name, self._old.names - new.names

    async def _cut(self, data: bytes) -> Payload:
        """A large value is stored once, however many commits and snapshots have it."""
        payload = _LARGE_VALUE.split(data) if len(data) > LARGE_VALUE_BYTES else [data]
        for n in range(1, len(payload), 2):
            digest = (await run_sync(hashlib.sha256, payload[n])).digest()
            if digest not in self._values:
                self._values[digest] = await self._put("v", payload[n])
            payload[n] = digest
        return payload

    async def _end_segment(self) -> None:
        commits, self._commits, self._commit_bytes = self._commits, [], 0
        name = await self._put("s", msgspec.msgpack.encode(commits))
        digests = sorted(digests_in(each.records for each in commits))
        self._segments.append(Segment(name, commits[-1].seq, digests))

    async def _put(self, kind: str, data: bytes) -> str:
        self.written.append(name := kind + secrets.token_hex(7))
        await self._objects.put(f"{self._folder}/{name}", data)
        return name
