"""The scoped tokens that are in force.

A token is good only while it is listed here. So a store that is lost, or moved by an export, ends
tokens, and never brings a revoked one back.
"""

from collections.abc import AsyncIterator, Sequence

import msgspec

from ..._core.values import encode
from .feed import as_dict
from .link import Argument
from .namespace import Namespace

_PAGE = 500


class Grant(msgspec.Struct, frozen=True):
    """No token can be made from this: `salt` is only a part of the key that signs it."""

    id: str
    name: str
    prefix: str
    expires: int
    salt: str


_decode = msgspec.json.Decoder(Grant).decode


class Grants:
    def __init__(self, space: Namespace) -> None:
        self._link = space.link
        self._keys = space.shards[0].grants, space.shards[0].grants_expiry

    async def add(self, grant: Grant) -> None:
        args = grant.id, encode(grant), grant.expires
        await self._link.script("grant", self._keys, args, grows=True, durable=True)

    async def get(self, id: str) -> Grant | None:
        stored = await self._link.call("HGET", self._keys[0], id)
        return _decode(stored) if stored else None

    async def scan(self) -> AsyncIterator[Grant]:
        """In no order, with some perhaps twice, and some that have expired."""
        cursor: Argument = 0
        while cursor != b"0":
            cursor, flat = await self._link.call("HSCAN", self._keys[0], cursor, "COUNT", _PAGE)
            for stored in as_dict(flat).values():
                yield _decode(stored)

    async def remove(self, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _PAGE):
            await self._link.script("revoke", self._keys, ids[start : start + _PAGE], durable=True)
