"""Find all that descends from some instances: sub-agents and forks, and theirs in turn.

A parent's log is no guide, since it may be trimmed, unreadable or gone. So the search reads what
each instance, and each entry of the feed, says of its own origin.
"""

import asyncio
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import product, starmap
from typing import Literal, NamedTuple

from .._core import records as r
from .._core.instance import Address
from .._store.base import Owner
from .._store.journal import Journal, Trimmed, Unreadable
from .._store.names import Names
from .._store.redis.erasing import Traces, batched

Relation = Literal["named", "sub-agent", "fork"]

# A sub-agent's key is its parent's, cut to fit, then an id that has the parent's incarnation.
_CHILD = re.compile(r"(.*)/([0-9a-f]{8,})_\d+_\d+", re.DOTALL)
_AT_ONCE = 32


class Named(NamedTuple):
    """An instance, or all of an agent's whose key starts with `key`."""

    agents: tuple[str, ...]  # the names that the agent has had
    key: str
    is_prefix: bool

    def has(self, address: Address) -> bool:
        matches = address.key.startswith(self.key) if self.is_prefix else address.key == self.key
        return matches and address.agent in self.agents


def _parents(key: str) -> Iterator[tuple[str, str]]:
    """The keys and incarnations above a sub-agent, nearest first."""
    while found := _CHILD.fullmatch(key):
        yield (key := found[1]), found[2]


def _sources(records: bytes) -> list[str]:
    first = r.decode(records)[0]
    return [*first.ancestors, first.key] if isinstance(first, r.Forked) else []


class Family:
    """Its members include instances that have been removed, and left entries in the feed.

    A member is one incarnation: the key of a removed fork may now be a stranger's.
    """

    def __init__(self, traces: Traces, journal: Journal, names: Names, named: Named) -> None:
        self.members: dict[Owner, Relation] = {}
        self.addresses: set[Address] = set()
        self._traces, self._journal, self._named = traces, journal, named
        self._names = names
        self._incarnations: set[str] = set()
        self._forks: dict[Owner, list[str]] = {}  # each with the keys that it came from
        self._searched_for_forks: set[str] = set()

    def _add(self, owner: Owner, relation: Relation) -> None:
        self.members.setdefault(owner, relation)
        self.addresses.add(owner.address)
        self._incarnations.add(owner.incarnation)

    def recall(self, owners: Iterable[Owner]) -> None:
        """Add those that an earlier search found."""
        for owner in owners:
            relation: Relation = "sub-agent" if _CHILD.fullmatch(owner.address.key) else "fork"
            self._add(owner, "named" if self._named.has(owner.address) else relation)

    async def search(self, agents: Collection[str], *, only_children: bool = False) -> None:
        """A descendant may be met before its ancestor, so this goes round until it finds none."""
        size = None
        while size != (size := len(self.members)):
            async for entries in self._traces.feed():
                for entry in (each for each in entries if not each.is_deletion):
                    owner = Owner(entry.address, entry.incarnation)
                    if entry.fork:
                        self._forks[owner] = _sources(entry.fork)
                    if relation := self._relation(entry.address, only_children):
                        self._add(owner, relation)
            for agent in agents:
                await self._search_agent(agent, only_children)
            for owner, keys in () if only_children else self._forks.items():
                sources = starmap(Address, product(self._names.stored(owner.address.agent), keys))
                if any([await self.has(source) for source in sources]):
                    self._add(owner, "fork")

    async def _search_agent(self, agent: str, only_children: bool) -> None:
        has_members = agent in self._named.agents or any(agent == a.agent for a in self.addresses)
        wants_forks = has_members and agent not in self._searched_for_forks
        async for page in self._traces.instances(agent):
            for some in batched(page, _AT_ONCE) if wants_forks else ():
                await asyncio.gather(*map(self._note_fork, some))
            for address in page:
                relation = self._relation(address, only_children)
                if not (relation or only_children):
                    relation = await self._by_lineage(address)
                if relation and (owner := await self._owner(address)):
                    self._add(owner, relation)
        if wants_forks:
            self._searched_for_forks.add(agent)

    async def _owner(self, address: Address) -> Owner | None:
        origin = await self._journal.store.origin(address)
        return Owner(address, origin.incarnation) if origin else None

    async def has(self, address: Address) -> bool:
        """Whether the address is named, or is a member's and has not passed to a stranger."""
        if self._named.has(address) or address not in self.addresses:
            return self._named.has(address)
        return (owner := await self._owner(address)) is None or owner in self.members

    def _relation(self, address: Address, only_children: bool) -> Relation | None:
        if self._named.has(address) and not only_children:
            return "named"
        is_child = any(each in self._incarnations for _, each in _parents(address.key))
        return "sub-agent" if is_child else None

    async def _by_lineage(self, address: Address) -> Relation | None:
        """For a sub-agent whose parent was removed so long ago that its incarnation is unknown."""
        keys = [key for key, _ in _parents(address.key)]
        if not any(self._named.has(Address(self._named.agents[0], key)) for key in keys):
            return None
        with suppress(Unreadable, Trimmed):
            loaded = await self._journal.load(address)
            if loaded and (parent := loaded.instance.parent):
                above = map(Address, reversed(parent.lineage), keys)
                return "sub-agent" if any(map(self._named.has, above)) else None
        return None

    async def _note_fork(self, address: Address) -> None:
        sources = await self._traces.forked_from(address)
        if sources is None:
            # The input first: if it has gone by the time we look, it is in the log.
            records = await self._traces.first_input(address)
            with suppress(Unreadable, ValueError):
                async for entry in self._journal.entries(address, 0, 1):
                    records = entry.records
                sources = _sources(records) if records else []
        if sources and (owner := await self._owner(address)):
            self._forks[owner] = sources
