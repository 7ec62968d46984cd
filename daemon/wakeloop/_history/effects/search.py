"""Follow a cause from log to log: by emits, sub-agents, forks and notes.

An effect that leaves an instance is a lead: a mark that some commit of another instance may bear.
That log is searched for the mark, and walked from there.
"""

from collections import defaultdict
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
)
from typing import Any, NamedTuple

import msgspec

from ..._core import records as r
from ..._core.instance import Address, Instance
from ..._core.messages import Message
from ..._store.base import Listed, Store
from ..._store.journal import Journal, Trimmed, Unreadable, reading
from ..._store.names import Names
from .walk import Effect, Level, Walk

MOST_COMMITS = 100_000  # that one search reads
MOST_INSTANCES = 10_000  # of an agent, among which it looks for forks and for readers of a note
_CLOCK_SLACK_MS = 60_000  # each daemon estimates the store's time
_SHORTEST_TELLING_KEY = 8  # a shorter one would be found in a tool's result by chance
_PAGE, _FEW_COMMITS = 500, 16

Mark = tuple[Any, ...]


class Effects(msgspec.Struct):
    """Oldest first. `gaps` says where the search could not go on, so the list may be incomplete."""

    effects: list[Effect]
    gaps: list[str]


class _Lead(NamedTuple):
    level: Level
    since: int  # no earlier commit can bear its mark
    if_missing: str = ""  # the gap, if one must bear it


class _OutOfCommits(Exception):
    pass


class EffectSearch:
    """Give it its starts, and then `run` it.

    It reads only the instances whose keys start with `prefix`, and that `reaches` accepts.
    """

    def __init__(
        self,
        store: Store,
        journal: Journal,
        names: Names,
        agents: Collection[str],
        *,
        limit: int,
        only_direct: bool,
        prefix: str = "",
        reaches: Callable[[Address], Awaitable[bool]] | None = None,
    ) -> None:
        self.gaps: list[str] = []
        self._store, self._journal, self._names = store, journal, names
        self._agents, self._limit = agents, limit
        self._prefix, self._reaches = prefix, reaches
        self._least = Level.DIRECT if only_direct else Level.INDIRECT
        self._found: dict[bool, dict[Hashable, Effect]] = {True: {}, False: {}}  # by `direct`
        self._omitted: set[Hashable] = set()
        self._leads: dict[Address, dict[Mark, _Lead]] = defaultdict(dict)
        self._broad_leads: dict[str | None, dict[Mark, _Lead]] = defaultdict(
            dict
        )  # None: any agent
        self._followed: dict[tuple[object, Mark], Level] = {}
        self._commit: tuple[Address, int] | None = None
        self._affected: dict[Address, list[range]] = defaultdict(list)  # not yet searched for forks
        self._listings: dict[str, tuple[int, list[Listed]]] = {}
        self._commits = 0

    def start_at_commit(self, address: Address, seq: int) -> None:
        self._commit = address, seq

    def start_at_event(self, address: Address, source: str, id: str, time: int) -> None:
        self._lead(address, ("event", source, id), _Lead(Level.DIRECT, time))

    def look_for_event(self, source: str, id: str, since: int) -> None:
        """In all instances, since it is not known which it went to."""
        self._broad_leads[None]["event", source, id] = _Lead(Level.DIRECT, since)

    async def run(self) -> Effects:
        try:
            if self._commit:
                await self._walk(self._commit[0], {self._commit[1]: Level.DIRECT})
            while self._leads or self._broad_leads or self._affected:
                while self._leads:
                    address = next(iter(self._leads))
                    leads = self._leads.pop(address)
                    address = await self._names.locate(self._store, address)
                    if await self._may_read(address):
                        await self._follow(address, leads)
                    else:
                        self.gaps.append("The search ends where it leaves this token's scope.")
                await self._widen()
        except _OutOfCommits:
            self.gaps.append(
                f"The search ended after {MOST_COMMITS:,} commits. Ask for the direct effects "
                "alone, or start from a later commit."
            )
        direct, others = self._found[True], self._found[False]
        effects = [*direct.values(), *(each for id, each in others.items() if id not in direct)]
        if omitted := len(self._omitted - direct.keys()) + len(effects[self._limit :]):
            self.gaps.append(f"{omitted:,} more effect(s) are left out. Raise the limit.")
        effects = sorted(effects[: self._limit], key=lambda each: each.time)
        return Effects(effects, list(dict.fromkeys(self.gaps)))

    def add(self, id: Hashable, effect: Effect) -> None:
        if effect.direct or self._least < Level.DIRECT:
            found = self._found[effect.direct]
            if len(found) < self._limit or id in found:
                found[id] = effect
            else:
                self._omitted.add(id)

    def sent(self, i: Instance, send: r.Outgoing, level: Level) -> None:
        if send.agent is None or send.key is None or (i.dry and send.event):
            return
        if send.event:
            mark: Mark = ("emit", i.agent, i.key, send.event.id)
        elif send.input and (marks := [*_marks_of(send.input)]):
            mark = marks[0]
        else:
            return
        gap = (
            f"{self._shown(Address(send.agent, send.key))} has no commit for what "
            f"{self._shown(i.address)} sent it in commit {i.seq + 1}: it is not applied yet, was "
            "a duplicate, or has been deleted or trimmed."
        )
        is_answer = isinstance(send.input, r.ToolAnswered)  # a parent may have cancelled the call
        self._lead(
            Address(send.agent, send.key), mark, _Lead(level, i.now, "" if is_answer else gap)
        )

    def wrote(self, i: Instance, use: r.SharedUse) -> None:
        agent, mark = None if use.scope else i.agent, ("note", use.table, use.scope, use.key)
        if self._least < Level.DIRECT and (agent, mark) not in self._followed:
            self._followed[agent, mark] = Level.INDIRECT
            self._broad_leads[agent][mark] = _Lead(Level.INDIRECT, i.now)

    def _shown(self, address: Address) -> Address:
        return address._replace(agent=self._names.present(address.agent))

    def _lead(self, address: Address, mark: Mark, lead: _Lead) -> None:
        if lead.level >= self._least and lead.level > self._followed.get((address, mark), 0):
            self._followed[address, mark] = lead.level
            self._leads[address][mark] = lead

    async def _may_read(self, address: Address) -> bool:
        return self._reaches is None or await self._reaches(address)

    def _count_commit(self) -> None:
        self._commits += 1
        if self._commits > MOST_COMMITS:
            raise _OutOfCommits

    async def _follow(self, address: Address, leads: dict[Mark, _Lead]) -> None:
        notes = {mark: lead.since for mark, lead in leads.items() if mark[0] == "note"}
        missing, starts, until = dict(leads), dict[int, Level](), 0
        try:
            since = min(lead.since for lead in leads.values()) - _CLOCK_SLACK_MS
            async for entry in self._journal.entries(address, await self._before(address, since)):
                self._count_commit()
                if not (missing or notes or entry.time < until):
                    break
                with reading(address, f"commit {entry.seq}"):
                    commit = entry.decoded()
                for mark in (*_marks_of(commit.records[0]), *_notes_read(commit, notes)):
                    if mark in leads:
                        starts[entry.seq] = max(
                            leads[mark].level, starts.get(entry.seq, Level.NONE)
                        )
                        missing.pop(mark, None)
                        if mark[0] == "event":  # it may match a subscription too
                            until = entry.time + _CLOCK_SLACK_MS
        except Unreadable as error:
            self.gaps.append(str(error))
        self.gaps += [lead.if_missing for lead in missing.values() if lead.if_missing]
        await self._walk(address, starts)

    async def _before(self, address: Address, time: int) -> int:
        """A commit before this time, at most a few from the last such one; or 0."""
        origin = await self._store.origin(address)
        low, high = 0, origin.seq if origin else 0
        while high - low > _FEW_COMMITS:
            middle = (low + high) // 2
            entries = await self._store.log(address, middle - 1, 1)
            low, high = (middle, high) if entries and entries[0].time < time else (low, middle)
        return low

    async def _walk(self, address: Address, starts: dict[int, Level]) -> None:
        """From each start until nothing of it is left. What lies between is not read."""
        ahead = sorted(starts, reverse=True)
        while ahead:
            try:
                span = await self._walk_from(address, starts, ahead)
            except (Trimmed, Unreadable) as error:
                self.gaps.append(str(error))
            else:
                if self._least < Level.DIRECT:
                    self._affected[address].append(span)

    async def _walk_from(
        self, address: Address, starts: dict[int, Level], ahead: list[int]
    ) -> range:
        """Take the starts that it passes off `ahead`. Returns the commits that are affected."""
        first = ahead.pop()
        if not (loaded := await self._journal.load(address, first - 1)):
            raise Trimmed(f"{self._shown(address)} has just been deleted.")
        walk, seq = Walk(loaded.instance, self, self._names), first - 1
        async for entry in self._journal.entries(address, seq):
            self._count_commit()
            if entry.seq != (seq := seq + 1):
                raise Trimmed(f"The log of {self._shown(address)} no longer has commit {seq}.")
            if ahead and ahead[-1] == seq:
                ahead.pop()
            with reading(address, f"commit {seq}"):
                commit = entry.decoded()
                walk.take(commit, starts.get(seq, Level.NONE), self._commit == (address, seq))
            for mark in _marks_of(commit.records[0]) if walk.level else ():
                self._note_followed(address, mark, walk.level)
            if not walk.can_reach(self._least):
                return range(first, seq)
        return range(first, seq + 1)

    def _note_followed(self, address: Address, mark: Mark, level: Level) -> None:
        """So that a sub-agent's answer does not have its parent walked again."""
        self._followed[address, mark] = max(level, self._followed.get((address, mark), Level.NONE))

    async def _widen(self) -> None:
        """Nothing points from a note to its readers, or from an instance to its forks."""
        broad, self._broad_leads = self._broad_leads, defaultdict(dict)
        affected, self._affected = self._affected, defaultdict(list)
        for agent, leads in broad.items():
            since = min(lead.since for lead in leads.values())
            async for address, _ in self._active([agent] if agent else self._agents, since):
                await self._follow(address, leads)
        times = (each.time for found in self._found.values() for each in found.values())
        if (earliest := min(times, default=None)) is None:
            return
        agents = {address.agent for address in affected}
        async for address, listed in self._active(agents, int(earliest.timestamp() * 1000)):
            if ancestors := msgspec.json.decode(listed.head.get("forked_from", "[]")):
                await self._follow_fork(address, ancestors[-1], affected)

    async def _follow_fork(
        self, fork: Address, original: str, affected: dict[Address, list[range]]
    ) -> None:
        names = self._names.stored(fork.agent)
        spans = [span for name in names for span in affected.get(Address(name, original), ())]
        if not spans or (fork, ("fork",)) in self._followed:
            return
        async for entry in self._journal.entries(fork, 0, 1):
            with reading(fork, "commit 1"):
                copy = entry.decoded().records[0]
            if isinstance(copy, r.Forked) and any(copy.seq in span for span in spans):
                self._followed[fork, ("fork",)] = Level.INDIRECT
                await self._walk(fork, {1: Level.INDIRECT})
            return
        self.gaps.append(f"The log of the fork {self._shown(fork)} has been trimmed (max_log=).")

    async def _active(
        self, agents: Iterable[str], since: int
    ) -> AsyncIterator[tuple[Address, Listed]]:
        """The instances that have made a commit since then."""
        since -= _CLOCK_SLACK_MS
        for agent in sorted({name for each in agents for name in self._names.stored(each)}):
            if agent not in self._listings or self._listings[agent][0] > since:
                self._listings[agent] = since, await self._list(agent, since)
            for listed in self._listings[agent][1]:
                if listed.updated >= since and await self._may_read(Address(agent, listed.key)):
                    yield Address(agent, listed.key), listed

    async def _list(self, agent: str, since: int) -> list[Listed]:
        found: list[Listed] = []
        before = None
        while page := await self._store.instances(
            agent, None, before, _PAGE, results=False, prefix=self._prefix
        ):
            for time, key, head in page:
                if time < since:
                    return found
                if len(found) == MOST_INSTANCES:
                    self.gaps.append(
                        f"Only the {MOST_INSTANCES:,} latest instances of "
                        f"{self._names.present(agent)} were searched for forks, readers of notes "
                        "and other receivers of the event."
                    )
                    return found
                found.append(Listed(time, key, {"forked_from": head.get("forked_from", "[]")}))
            before = page[-1][:2]
        return found


def _marks_of(change: r.Record) -> Iterator[Mark]:
    match change:
        case r.EventReceived(event=event) | r.Matched(event=event):
            yield "event", event.source, event.id
            if sender := getattr(change, "sender", None):
                yield "emit", *sender[:2], event.id
        case r.MessageReceived():
            yield "message", change.id
        case r.ToolAnswered():
            yield "result", change.since, change.message.tool_call_id


def _notes_read(commit: r.Commit, written: dict[Mark, int]) -> Iterator[Mark]:
    """What a hook reads is logged. A tool's result has to name the note, as `recall`'s does."""
    found: list[Mark] = []
    for record in commit.records if written else ():
        match record:
            case r.SharedUse(method="get" | "entries", result=result):
                entries = result if record.method == "entries" else filter(None, [result])
                found += (("note", record.table, record.scope, each["key"]) for each in entries)
            case r.SharedUse(method="put"):  # its own result has named it
                found = [mark for mark in found if mark[-1] != record.key]
            case r.ToolAnswered(message=Message(text=text)):
                telling = (mark for mark in written if len(mark[-1]) >= _SHORTEST_TELLING_KEY)
                found += (mark for mark in telling if mark[-1] in text)
    return (mark for mark in found if mark in written and written[mark] <= commit.time)
