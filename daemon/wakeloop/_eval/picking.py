"""Choose the runs to play. The choice is kept on disk, since a store may have millions."""

import operator
import re
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from .._core.errors import SetupError
from .._core.instance import Address
from .._history.runs import recorded_runs
from .._history.scores import grades_in
from .._store.journal import Unreadable
from .history import History
from .matching import Tree, with_children

_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(?:(=|!=|<=?|>=?)\s*(-?\d*\.?\d+)\s*)?")


class ScoreCondition(NamedTuple):
    name: str
    holds: Callable[[float], bool]

    @classmethod
    def parse(cls, text: str) -> "ScoreCondition":
        if not (found := _CONDITION.fullmatch(text)):
            raise SetupError(f"--score is a name, or such as merged=0 or 'rating<3', not {text!r}.")
        name, sign, number = found.groups()
        return cls(name, lambda value: not sign or _OPERATORS[sign](value, float(number)))


class Choice(NamedTuple):
    agents: Sequence[str]  # the names that they are stored under
    with_children: bool = False  # take sub-agents' runs by themselves
    since: int = 0
    limit: int | None = None  # the newest
    scores: Sequence[ScoreCondition] = ()


class _Candidate(NamedTuple):
    seq: int
    time: int
    numbers: set[int]  # a restart gives it another


class Picks:
    def __init__(self, history: History, choice: Choice) -> None:
        self.count = 0
        self.scores_seen: set[str] = set()
        self.unreadable, self.first_problem = 0, ""
        self._history, self._choice = history, choice
        self._database = sqlite3.connect("")  # a temporary file
        self._database.execute("CREATE TABLE runs (agent, key, seq, time)")
        self._database.execute("CREATE INDEX by_time ON runs (time)")

    async def choose(self) -> None:
        since, limit = self._choice.since, self._choice.limit
        for agent in self._choice.agents:
            async for updated, key in self._history.instances(agent):
                if updated < since:
                    break
                try:
                    await self._choose_in(Address(agent, key), since)
                except Unreadable as error:
                    self._note(error)
                if limit and self.count >= limit:
                    since = self._keep_newest(limit)

    def _keep_newest(self, limit: int) -> int:
        """Returns when the oldest of them began."""
        oldest = "SELECT rowid FROM runs ORDER BY time, seq LIMIT ?"
        self._database.execute(f"DELETE FROM runs WHERE rowid IN ({oldest})", (self.count - limit,))
        self.count = limit
        return int(self._database.execute("SELECT min(time) FROM runs").fetchone()[0])

    def _note(self, error: Unreadable) -> None:
        self.unreadable += 1
        self.first_problem = self.first_problem or str(error)

    async def _choose_in(self, address: Address, since: int) -> None:
        found: list[_Candidate] = []
        grades: dict[tuple[str, int, str | None], float] = {}
        i = None
        async for before, commit, i, _ in self._history.journal.history(address):
            if i.dry or (i.parent and not self._choice.with_children):
                return
            if i.run_number > before.run_number and not before.in_run and commit.time >= since:
                found.append(_Candidate(commit.seq, commit.time, set()))
            if i.run_number > before.run_number and found:
                found[-1].numbers.add(i.run_number)
            grades |= {(g.name, g.run, g.call): g.value for g in grades_in(commit.records)}
        if i and (i.status == "running" or i.active_children):
            del found[-1:]  # it is still at work
        self.scores_seen.update(name for name, _, _ in grades)
        for name, holds in self._choice.scores:
            numbers = {run for (n, run, _), value in grades.items() if n == name and holds(value)}
            found = [each for each in found if each.numbers & numbers]
        rows = ((*address, each.seq, each.time) for each in found)
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?)", rows)
        self.count += len(found)

    async def __aiter__(self) -> AsyncIterator[Tree]:
        """An instance at a time, the one with the newest run first."""
        journal = self._history.journal
        query = """SELECT agent, key, seq FROM runs
            ORDER BY max(time) OVER (PARTITION BY agent, key) DESC, agent, key"""
        for address, rows in groupby(self._database.execute(query), lambda row: row[:2]):
            wanted = {seq for _, _, seq in rows}
            try:
                async for run in recorded_runs(journal, Address(*address)):
                    if run.commits[0].seq in wanted:
                        yield await with_children(journal, run)
            except Unreadable as error:
                self._note(error)

    def close(self) -> None:
        self._database.close()
