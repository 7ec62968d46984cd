"""Delete the objects that no instance needs.

Scripts list what they have removed or replaced, in the same step. Orphans, which a move that was
killed leaves behind, are found by a survey that compares the archive with the namespace.
"""

import logging
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from functools import partial

import anyio

from ..._core.errors import StoreError
from ..._core.instance import Address
from ..._tasks import background
from ..archive.layout import BLOBS, INSTANCES, folder_named, folder_of
from ..base import WINDOW_MS, Owner, Unreadable
from .attachment import Attachment
from .keys import Keys
from .logs import Logs
from .mover import LONGEST_MOVE_MS, several
from .namespace import Namespace, pages

log = logging.getLogger("wakeloop")

ORPHAN_AGE_MS = 2 * LONGEST_MOVE_MS  # twice, as the archive has a clock of its own
_RETRY_MS = 10_000
_PAGE = 256


class Collector:
    def __init__(self, space: Namespace, archive: Attachment, logs: Logs) -> None:
        self._space, self._link, self._archive, self._logs = space, space.link, archive, logs

    async def remove(self, k: Keys, digest: str) -> None:
        """Delete every object of an instance that has been removed."""
        await self._archive.reader().objects.delete_folder(folder_named(digest))
        await self._link.call("ZREM", k.removed, digest)

    async def _discard(self, k: Keys, name: str) -> None:
        await self._archive.reader().objects.delete(name)
        await self._link.call("ZREM", k.garbage, name)

    async def empty_garbage(self) -> bool:
        """Delete a page of what scripts have listed. Says whether there may be more."""
        has_more = False
        for k in self._space.shards:
            for key, delete in ((k.removed, self.remove), (k.garbage, self._discard)):
                _, _, found = await self._link.script("take", [key], [0, _RETRY_MS, _PAGE])
                await several(map(bytes.decode, found), partial(delete, k))
                has_more |= len(found) == _PAGE
        return has_more

    async def survey_if_due(self, now: int) -> None:
        """One daemon does it each day, and more often while the archive is new.

        That is when daemons that were started without it may still be making instances.
        """
        since = int(await self._link.call("HGET", self._space.meta, "archive-since") or 0)
        key, token = self._space.shards[0].surveyor, secrets.token_hex(8)

        async def hold(for_ms: int) -> bool:
            outcome, _ = await self._link.script("lead", [key], [token, for_ms])
            return bool(outcome == b"ok")

        async def keep_holding() -> None:
            while True:
                await anyio.sleep(_RETRY_MS / 4000)
                with suppress(StoreError):
                    await hold(_RETRY_MS)

        if await hold(_RETRY_MS):
            async with background(keep_holding):
                await self.survey(now)
            await hold(min(max(now - since, 60_000), WINDOW_MS["day"]))

    async def survey(self, now: int) -> None:
        """List as awake each instance that is, and delete the orphans."""
        deleted, has_looked_again = 0, False
        with closing(_Owners()) as owners:
            await self._enlist_all(owners)
            async for folder, name in self._written_before(now - ORPHAN_AGE_MS):
                if not (owners.of(folder) or has_looked_again):
                    await self._enlist_all(owners)  # a scan misses the keys of a slot that moves
                    has_looked_again = True
                if not ((address := owners.of(folder)) and await self._needs(address, name)):
                    await self._archive.reader().objects.delete(f"{folder}/{name}")
                    deleted += 1
        await self._archive.reader().objects.delete_drafts(INSTANCES, now - ORPHAN_AGE_MS)
        if deleted:
            log.info("Deleted %d object(s) from the archive that no instance needs.", deleted)

    async def _enlist_all(self, owners: "_Owners") -> None:
        async def enlist(address: Address) -> None:
            k = self._space.shard(address)
            keys = [k.guard(address), k.head(address), k.awake]
            outcome, _, *found = await self._link.script("enlist", keys, address)
            if outcome == b"ok":
                owners.add(folder_of(Owner(address, found[0].decode())), address)

        async for page in pages(self._space.find("guard")):
            await several((Address(agent, key) for _, agent, key in page), enlist)

    async def _written_before(self, time: int) -> AsyncIterator[tuple[str, str]]:
        async for path, written in self._archive.reader().objects.under(INSTANCES):
            if written < time and len(parts := path.split("/", 3)) == 4:
                yield "/".join(parts[:3]), parts[3]

    async def _needs(self, address: Address, name: str) -> bool:
        """A damaged instance keeps all that it has."""
        if name.startswith(f"{BLOBS}/") or await self._logs.is_current(address, name.encode()):
            return True
        try:
            return name in await self._logs.objects_in_use(address)
        except Unreadable:
            return True


class _Owners:
    """The instance of each folder. It is kept on disk, since there may be millions."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, removed on closing
        self._database.execute("CREATE TABLE owners (folder PRIMARY KEY, agent, key) WITHOUT ROWID")

    def add(self, folder: str, address: Address) -> None:
        self._database.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?)", (folder, *address))

    def of(self, folder: str) -> Address | None:
        query = "SELECT agent, key FROM owners WHERE folder = ?"
        return next(map(Address._make, self._database.execute(query, [folder])), None)

    def close(self) -> None:
        self._database.close()
