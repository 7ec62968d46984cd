"""Find the instances of an agent that has been renamed.

A rename moves nothing. The agent's instances, new ones too, stay under its first name, so old and
new daemons agree on every key, and duplicates, aliases and usage carry over. It has instances
under a later name only if it ran under that name before it was given `formerly=`.
"""

from collections.abc import Iterable, Sequence

from .._core.instance import Address
from .base import Inputs, Logs


class Names:
    """Each method takes any name of an agent, and treats an unknown one as never renamed."""

    def __init__(self) -> None:
        self.unused: set[str] = set()  # later names that are known to have no instances
        self._of: dict[str, Sequence[str]] = {}

    def replace(self, agents: Iterable[Sequence[str]]) -> None:
        """Take each agent's names, from the first to the present one."""
        self._of = {name: names for names in agents if len(names) > 1 for name in names}

    def is_renamed(self, agent: str) -> bool:
        return agent in self._of

    def present(self, agent: str) -> str:
        return self._of[agent][-1] if agent in self._of else agent

    def first(self, agent: str) -> str:
        return self._of[agent][0] if agent in self._of else agent

    def stored(self, agent: str) -> list[str]:
        """The names that may have instances: the one given, if it is among them, goes first."""
        if agent not in self._of:
            return [agent]
        first, *later = dict.fromkeys(self._of[agent])
        used = [*(name for name in reversed(later) if name not in self.unused), first]
        return sorted(used, key=lambda name: name != agent)

    async def locate(self, store: Logs, address: Address) -> Address:
        """Where the instance is stored, or will be."""
        if address.agent not in self._of:
            return address
        names = self.stored(address.agent)
        for name in names if len(names) > 1 else ():
            if await store.origin(Address(name, address.key)):
                return Address(name, address.key)
        return Address(self.first(address.agent), address.key)

    async def owner(self, store: Inputs, agent: str, aliases: Sequence[str]) -> str | None:
        for name in self.stored(agent):
            if key := await store.owner(name, aliases):
                return key
        return None
