"""Who a request is from, and which instances that caller can reach."""

from collections import OrderedDict
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from .._core.instance import Address
from .._engine.scheduler import Engine
from .._store.journal import Trimmed, Unreadable
from .._store.redis.store import RedisStore

TokenRole = Literal["read", "chat", "review", "full"]

# The roles of the scoped tokens that a route is open to.
FULL: frozenset[TokenRole] = frozenset({"full"})
SENDERS = FULL | frozenset[TokenRole]({"chat"})
REVIEWERS = FULL | frozenset[TokenRole]({"review"})
READERS = REVIEWERS | frozenset[TokenRole]({"read"})
EVERYONE = READERS | SENDERS

SUFFIX_BYTES = 64  # more than a sub-agent's key ever adds to its parent's
_REMEMBERED = 50_000


class Scope(NamedTuple):
    """The instances of `agents` whose keys start with `prefix`, and their sub-agents."""

    agents: tuple[str, ...]
    prefix: str

    def owns(self, name: str) -> bool:
        """Whether a table's or a budget's scope is its own. "acme:" owns "acme" and "acme:eu"."""
        if not self.prefix:
            return False
        is_separated = not self.prefix[-1].isalnum()
        return name.startswith(self.prefix) or (is_separated and name == self.prefix[:-1])

    def __str__(self) -> str:
        keys = f" whose keys start with {self.prefix!r}" if self.prefix else ""
        return f"the instances of {', '.join(self.agents)}{keys}"


class Caller(NamedTuple):
    """The daemon's own two tokens have only a role. `expires` is in ms, by the store's clock."""

    role: TokenRole
    scope: Scope | None = None
    name: str | None = None
    id: str = ""
    expires: int = 0

    @property
    def sees_only_chat(self) -> bool:
        return self.role == "chat"

    def by(self, claimed: str | None = None) -> str | None:
        """Who acted, for the log. A scoped token cannot leave its own name out."""
        if self.name is None or claimed in (None, "", self.name):
            return self.name or claimed
        return f"{self.name} (as {claimed})"


class Reach:
    """Decides what is within a scope, in the same way whether or not the instance exists.

    A sub-agent's key starts with its parent's. That is not enough, since two agents may have the
    same key and the same sub-agent, so its lineage says whose it is.
    """

    def __init__(self, engine: Engine[RedisStore]) -> None:
        self._engine = engine
        self._lineages: OrderedDict[Address, tuple[str, ...]] = OrderedDict()

    def names(self, scope: Scope, agent: str) -> bool:
        """Whether it is one of the scope's own agents, under any name that it has had."""
        present = self._engine.names.present
        return any(present(each) == present(agent) for each in scope.agents)

    def agents(self, scope: Scope) -> list[str]:
        """The present names of its own agents, and of all the sub-agents below them."""
        found = list(dict.fromkeys(map(self._engine.names.present, scope.agents)))
        for name in found:
            found += [each for each in self._below(name) if each not in found]
        return found

    def _below(self, agent: str) -> list[str]:
        compiled = self._engine.agents.get(agent)
        specs = (tool.spec for tool in compiled.tools.values()) if compiled else ()
        return [self._engine.names.present(spec.agent) for spec in specs if spec.agent]

    def has_every_key(self, scope: Scope, agent: str) -> bool:
        """Whether the prefix alone decides. "a/" also starts the keys of the sub-agents of "a"."""
        if not self.names(scope, agent):
            return False
        agent = self._engine.names.present(agent)
        return "/" not in scope.prefix or not any(
            agent in self._below(each) for each in self._engine.agents
        )

    async def includes(self, scope: Scope, address: Address, listed: str | None = None) -> bool:
        """Of the instance that is stored there. `listed` is the lineage in its head, if known."""
        agent, key = address
        if not key.startswith(scope.prefix):
            return False
        if self.has_every_key(scope, agent):
            return True
        if self._engine.names.present(agent) not in self.agents(scope):
            return False
        lineage = msgspec.json.decode(listed) if listed else await self._lineage(address)
        # Each level adds a slash and an id, but first cuts a key that would get too long.
        is_cut = len(key.encode()) > self._engine.limits.key_bytes - SUFFIX_BYTES
        if not (is_cut or key.count("/", len(scope.prefix)) >= len(lineage)):
            return False
        return any(self.names(scope, each) for each in (*lineage, agent))

    async def _lineage(self, address: Address) -> tuple[str, ...]:
        if "/" in address.key and address not in self._lineages:
            with suppress(Unreadable, Trimmed):
                loaded = await self._engine.journal.load(address)
                if loaded and (i := loaded.instance).seq:
                    self._lineages[address] = i.parent.lineage if i.parent else ()
            if len(self._lineages) > _REMEMBERED:
                self._lineages.popitem(last=False)
        return self._lineages.get(address, ())
