"""Read the commits of an instance and of its sub-agents, scrubbed."""

from collections.abc import AsyncIterator, Mapping

from ..._agent.compiled import CompiledAgent
from ..._app.app import App
from ..._config import mask
from ..._core import records as r
from ..._core.instance import Address, Instance
from ..._store.journal import Journal
from ..._store.redaction import Redact, Redaction
from .._recording import Line
from .scrubbing import Scrubber


class Reader:
    def __init__(self, journal: Journal, app: App, family: Mapping[str, CompiledAgent]) -> None:
        self.left_out: list[Address] = []  # sub-agents that the store or the app no longer has
        self._journal, self._family = journal, family
        self._by_source = {
            route.source.name: method
            for route in app._all_routes
            if (method := getattr(route.source, "redacted_data", None))
        }

    async def lines(
        self, address: Address, first: int = 1, last: int | None = None
    ) -> AsyncIterator[Line]:
        """A sub-agent's whole log follows the commit that started it."""
        scrubber = None
        async for before, commit, after, _ in self._journal.history(address, last):
            if commit.seq < first:
                continue
            line = Line(address.agent, mask(address.key), commit.seq, commit.time, [])
            if scrubber is None:
                scrubber = Scrubber(self._redaction(after))
                line.incarnation = before.incarnation
                line.before = scrubber.json(before) if before.seq else None
            line.records = scrubber.records(commit.records)
            yield line
            for record in commit.records:
                if isinstance(record, r.Spawned):
                    async for each in self._of_child(Address(record.agent, record.key)):
                        yield each

    async def _of_child(self, child: Address) -> AsyncIterator[Line]:
        if child.agent in self._family and await self._journal.first_seq(child):
            async for line in self.lines(child):
                yield line
        else:
            self.left_out.append(child)

    def _redaction(self, i: Instance) -> Redaction:
        """Secrets go first, since a `redact=` that changed a part of one would hide the rest."""
        functions: dict[Redact, str] = {mask: i.agent}
        for name in (i.agent, *reversed(i.lineage)):
            if name in self._family and (redact := self._family[name].agent.redact):
                functions[redact] = name
        return Redaction(functions, self._by_source)
