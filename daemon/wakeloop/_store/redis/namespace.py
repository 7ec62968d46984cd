"""A namespace's keys, for code that visits all of them."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

from ..._core.instance import Address
from .keys import Keys, meta, shard_of
from .link import Link

T = TypeVar("T")

_PAGE = 500


class Namespace:
    def __init__(self, link: Link, name: str, shards: int) -> None:
        self.link = link
        self.name = name
        self.meta = meta(name)
        self.shards = [Keys(name, shard, link.database) for shard in range(shards)]

    def shard(self, address: Address) -> Keys:
        return self.shards[shard_of(address, len(self.shards)) if len(self.shards) > 1 else 0]

    def remembered(self, checksum: int, input_id: str) -> str:
        """`Keys.seen`, for an instance that is known only by its checksum."""
        return f"{self.name}:{{{checksum % len(self.shards)}}}:seen:{checksum:x}:{input_id}"

    async def find(self, kind: str) -> AsyncGenerator[tuple[str, str, str], None]:
        """Each key that ends in KIND:FIRST or KIND:FIRST:REST, with those parts. Some repeat."""
        # The pattern alone would also match an instance whose own key holds "}:KIND:".
        form = re.compile(rf"{re.escape(self.name)}:\{{\d+\}}:{kind}:([^:]*):?(.*)", re.DOTALL)
        async for key in self.link.scan(f"{self.name}:{{*}}:{kind}:*"):
            if found := form.fullmatch(key.decode()):
                yield found[0], found[1], found[2]


async def pages(items: AsyncIterator[T]) -> AsyncIterator[list[T]]:
    page = []
    async for item in items:
        page.append(item)
        if len(page) == _PAGE:
            yield page
            page = []
    yield page
