"""`base.Blobs`: byte strings that others keep in an instance's folder."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..base import BLOB_NAME, Owner
from .layout import BLOBS, folder_of

if TYPE_CHECKING:
    from .reading import Reader


def _named(name: str) -> str:
    if not re.match(BLOB_NAME, name):
        raise ValueError(f"A blob's name is up to 120 letters, digits and ._-, not {name!r}.")
    return f"{BLOBS}/{name}"


class ArchivedBlobs:
    def __init__(self, reader: Callable[[], "Reader"]) -> None:
        self._reader = reader

    async def put(self, owner: Owner, name: str, data: bytes) -> None:
        await self._reader().objects.put(f"{folder_of(owner)}/{_named(name)}", data)

    async def get(self, owner: Owner, name: str) -> bytes:
        return await self._reader().get(owner, _named(name))

    async def names(self, owner: Owner) -> list[str]:
        found = self._reader().objects.under(f"{folder_of(owner)}/{BLOBS}")
        return sorted([path.rpartition("/")[2] async for path, _ in found])

    async def delete(self, owner: Owner, name: str) -> None:
        await self._reader().objects.delete(f"{folder_of(owner)}/{_named(name)}")

    async def copy(self, source: Owner, target: Owner, names: Sequence[str]) -> None:
        for name in names:
            await self.put(target, name, await self.get(source, name))
