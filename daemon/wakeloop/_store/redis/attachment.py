"""Which archive a namespace has. Once it has one, it cannot be opened without it."""

import secrets
from typing import TYPE_CHECKING

from ..._config import env
from ..._core.errors import SetupError
from ..base import ArchiveDown
from .keys import meta
from .link import Link

if TYPE_CHECKING:
    from ..archive.reading import Reader


class Attachment:
    """`location` is where this process finds the archive: a folder, or s3://BUCKET/PREFIX."""

    def __init__(self, namespace: str, location: str | None = None) -> None:
        self.location = location
        self._namespace = namespace
        self._reader: Reader | None = None

    def reader(self) -> "Reader":
        if self._reader is None:
            raise ArchiveDown(
                f"The namespace {self._namespace!r} has an archive, which this process has not "
                "opened. Start it again with the other daemons' --archive."
            )
        return self._reader

    @property
    def problem(self) -> str | None:
        return self._reader.objects.problem if self._reader else None

    async def follow(self, link: Link) -> None:
        """Open the namespace's archive if it has one, by default where its daemons found it."""
        id, recorded = await self._recorded(link)
        self.location = (self.location or env("WAKELOOP_ARCHIVE", None) or recorded) if id else None
        if self.location:
            await self._open(self.location, id, recorded)

    async def attach(self, link: Link) -> None:
        """Open the archive, and make it if the namespace has none yet."""
        id, recorded = await self._recorded(link)
        if not self.location:
            if id:
                raise SetupError(
                    f"The namespace {self._namespace!r} keeps instances in the archive {recorded}. "
                    "Pass it as --archive, or set WAKELOOP_ARCHIVE."
                )
            return
        if not id:
            id, recorded = await self._create(link, self.location)
        if (location := await self._open(self.location, id, recorded)) != recorded:
            await link.script("attach", [meta(self._namespace)], [id, location])

    async def _recorded(self, link: Link) -> tuple[str, str]:
        found = await link.call("HMGET", meta(self._namespace), "archive-id", "archive")
        id, location = ((each or b"").decode() for each in found)
        return id, location

    async def _create(self, link: Link, location: str) -> tuple[str, str]:
        """The id is in the folder's name, so a new namespace never takes an old one's objects."""
        from ..archive.objects import Objects, checked_location

        id, location = secrets.token_hex(6), checked_location(location)
        try:
            await Objects(f"{location}/{id}").create()
        except ArchiveDown as error:
            raise SetupError(f"{error} Check --archive, and the right to write there.") from None
        await link.script("attach", [meta(self._namespace)], [id, location])
        return await self._recorded(link)  # another daemon may have been first

    async def _open(self, location: str, id: str, recorded: str) -> str:
        from ..archive.objects import Objects, checked_location
        from ..archive.reading import Reader

        location = checked_location(location)
        objects = Objects(f"{location}/{id}")
        try:
            if not await objects.exists():
                raise SetupError(
                    f"{location} is not the archive of the namespace {self._namespace!r}: it has "
                    f"no folder {id}. That was last at {recorded}. Mount it, or change --archive."
                )
        except ArchiveDown as error:
            if location != recorded:
                raise SetupError(f"{error} The namespace's was last at {recorded}.") from None
            objects.note_outage(error)
        self._reader = Reader(objects)
        return location
