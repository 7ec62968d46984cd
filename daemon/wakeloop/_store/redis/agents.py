"""Which agents a namespace has instances of, which of them a daemon runs, and their past names."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from .feed import as_dict
from .keys import Keys
from .link import Link

_SERVED_MS = 86_400_000  # for how long the hash outlives the last daemon


class AgentRegister:
    def __init__(self, link: Link, namespace: str, shards: Sequence[Keys]) -> None:
        self._link, self._namespace, self._shards = link, namespace, shards
        self._keys = shards[0]

    async def stored(self) -> set[str]:
        """The agents that have a committed instance. It looks at every key of the database."""
        # The pattern alone would also match an instance whose own key holds "}:instances:".
        form = re.compile(rf"{re.escape(self._namespace)}:\{{\d+\}}:instances:([^:]+)")
        keys = self._link.scan(f"{self._namespace}:{{*}}:instances:*")
        return {found[1] async for key in keys if (found := form.fullmatch(key.decode()))}

    async def size(self, agent: str) -> int:
        """How many instances it has, with those whose first input is still pending."""
        commands = chain.from_iterable(
            (("ZCARD", k.instances(agent)), ("SCARD", k.uncommitted(agent))) for k in self._shards
        )
        return sum(await asyncio.gather(*(self._link.call(*each) for each in commands)))

    async def sample(self, agent: str, count: int) -> set[str]:
        """The keys of about `count` instances, evenly from the longest asleep to the newest."""
        found, share = set[str](), max(2, count // len(self._shards))
        for index in (k.instances(agent) for k in self._shards):
            size = await self._link.call("ZCARD", index)
            ranks = {n * (size - 1) // (share - 1) for n in range(share if size else 0)}
            keys = await asyncio.gather(*(self._link.call("ZRANGE", index, n, n) for n in ranks))
            found.update(key.decode() for key in chain(*keys))
        return found

    async def served(self) -> dict[str, int]:
        """Until when each agent is known to be in the app of some daemon."""
        fields = as_dict(await self._link.call("HGETALL", self._keys.served))
        return {name.decode(): int(until) for name, until in fields.items()}

    async def serve(self, agents: Iterable[str], until: int) -> None:
        if fields := [each for agent in agents for each in (agent, str(until))]:
            await asyncio.gather(
                self._link.call("HSET", self._keys.served, *fields),
                self._link.call("PEXPIRE", self._keys.served, _SERVED_MS),
            )

    async def former_names(self) -> dict[str, list[str]]:
        """For each agent that has been renamed, its names from the first on."""
        fields = as_dict(await self._link.call("HGETALL", self._keys.formerly))
        return {name.decode(): names.decode().split() for name, names in fields.items()}

    async def remember(self, names: Sequence[str]) -> None:
        await self._link.call("HSET", self._keys.formerly, names[-1], " ".join(names))
