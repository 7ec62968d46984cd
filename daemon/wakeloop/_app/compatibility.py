"""What the instances in a store still need that an app does not have."""

import difflib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .._agent.catching_up import migrate, redefine
from .._agent.children import missing_ancestor
from .._agent.compiled import CompiledAgent
from .._agent.output import FINISH
from .._core import records as r
from .._core.draft import Draft
from .._core.errors import SetupError
from .._core.instance import Address, Instance
from .._core.spelling import suggest
from .._store.base import Queries
from .._store.journal import Journal, Trimmed, Unreadable
from .._tasks import take_turn

if TYPE_CHECKING:
    from .._store.redis.store import RedisStore

SAMPLE = 100
_PAGE = 500


async def keys_in_a_run(store: Queries, agent: str) -> AsyncIterator[str]:
    for status in ("waiting", "paused", "failed", "running"):
        before = None
        while page := await store.instances(agent, status, before, _PAGE, results=False):
            for listed in page:
                yield listed.key
            before = page[-1][:2]


async def about_removed(
    store: "RedisStore", agents: Sequence[CompiledAgent], stored: Iterable[str]
) -> list[str]:
    """A warning for each of the `stored` agents that the app lacks."""
    warnings, present = [], [each.agent.name for each in agents]
    for name in sorted(set(stored).difference(*(each.names for each in agents))):
        if size := await store.agents.size(name):
            nearest = difflib.get_close_matches(name, present, n=1)
            warnings.append(
                f"The store has {size:,} instance(s) of the agent {name!r}, which the app does not "
                f"have, so they do not run. If it was renamed, give "
                f"{repr(nearest[0]) if nearest else 'the new agent'} formerly={name!r}. "
                f"Otherwise list them with `wakeloop ls {name}`, and remove them."
            )
    return warnings


class Comparison:
    """Looks at every instance that is not idle, up to `most` of an agent, and a sample of all."""

    def __init__(
        self, store: "RedisStore", agents: Sequence[CompiledAgent], most: int | None = None
    ) -> None:
        self.compared = 0
        self._store, self._journal, self._agents, self._most = store, Journal(store), agents, most

    async def run(self) -> list[str]:
        warnings = []
        for compiled in self._agents:
            found: dict[str, tuple[str, list[str]]] = {}  # topic -> the first one's text, all keys
            for name in compiled.names:
                sample = await self._store.agents.sample(name, SAMPLE)
                keys, is_whole = await self._in_a_run(name)
                for key in sorted(keys | sample):
                    for topic, text in await self._about(compiled, Address(name, key)):
                        found.setdefault(topic, (text, []))[1].append(key)
                if not is_whole:
                    warnings.append(
                        f"Agent {compiled.agent.name!r}: only {len(keys):,} of the instances that "
                        "are in a run were compared with the app. `wakeloop check` compares all."
                    )
            warnings += [
                f"Agent {compiled.agent.name!r}, {len(keys):,} instance(s) such as {keys[0]!r}: "
                + text
                for text, keys in found.values()
            ]
        return warnings

    async def _in_a_run(self, agent: str) -> tuple[set[str], bool]:
        keys = set[str]()
        async for key in keys_in_a_run(self._store, agent):
            if len(keys) == self._most:
                return keys, False
            keys.add(key)
        return keys, True

    async def _about(self, compiled: CompiledAgent, address: Address) -> list[tuple[str, str]]:
        """Each thing that is wrong for this instance, under a topic that groups it with others."""
        await take_turn()
        try:
            loaded = await self._journal.load(address)
        except (Unreadable, Trimmed) as error:
            return [("unreadable", str(error))]
        if not (loaded and (i := loaded.instance).seq):
            return []
        self.compared += 1
        found = [(text, text) for text in _unmet_needs(compiled, i)]
        await migrate(draft := Draft(replace(i, failure=None), i.now), compiled)
        if draft.records and isinstance(last := draft.records[-1], r.Failed):
            found.append((f"migration {draft.instance.migrations}", last.error.message))
        return found


def _unmet_needs(compiled: CompiledAgent, i: Instance) -> Iterator[str]:
    offered = {spec.name for spec in i.tools}  # a call that the model made up needs nothing
    used = {call.name for call in (*i.calls, *i.in_flight)} & offered
    used.update(i.setup.tools or (), (spec.name for spec in i.patched_tools or ()))
    for name in sorted(used) if not compiled.is_connecting else ():
        if compiled.tool_name(name) not in compiled.tools:
            yield (
                f"The tool {name!r} is still in use, and the app does not have it. "
                f"{suggest(name, compiled.tools.keys() - {FINISH})} "
                f"If it was renamed, give it formerly={name!r}."
            )

    redefine(draft := Draft(i, i.now), compiled)
    try:
        if i.in_run or i.setup.model:
            compiled.model_of(draft.instance)
    except SetupError as error:
        yield str(error)

    if i.in_run and (why := missing_ancestor(i, compiled)):
        yield f"It will be stopped, since {why}."
    if i.migrations > compiled.migrations:
        yield (
            f"Its ext is past migration {i.migrations}, and the agent lists only "
            f"{compiled.migrations}. Put the others back: migrations= must only grow."
        )
