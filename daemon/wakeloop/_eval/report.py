"""What an eval found. Comparisons are kept on disk, and only their totals in memory."""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import field

from .._core.usage import Usage
from .._core.values import encode
from .comparison import Comparison, Side

_Z = 1.96  # for 95%


class Totals(msgspec.Struct):
    """Of one side of all the runs that were played."""

    calls: int = 0
    turns: int = 0
    usd: float = 0.0
    unpriced_tokens: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)

    def add(self, side: Side) -> None:
        self.calls += len(side.calls)
        self.turns += side.turns
        self.usd = round(self.usd + side.usd, 10)
        self.unpriced_tokens += side.unpriced_tokens
        self.outcomes[side.outcome] += 1


class Judged(msgspec.Struct):
    """`win_rate` is the wins' share of wins and losses. `interval` is Wilson's, at 95%."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    unjudged: int = 0
    win_rate: float | None = None
    interval: tuple[float, float] | None = None
    model_labelled: list[str] = []  # the models that gave verdicts

    def add(self, pair: Comparison) -> None:
        self.wins += pair.verdict == "win"
        self.losses += pair.verdict == "loss"
        self.ties += pair.verdict == "tie"
        self.unjudged += pair.verdict is None
        if pair.labelled_by and pair.labelled_by not in self.model_labelled:
            self.model_labelled.append(pair.labelled_by)
        if decided := self.wins + self.losses:
            self.win_rate, self.interval = self.wins / decided, wilson(self.wins, decided)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    middle = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    low, high = ((middle + sign * spread) / (trials + _Z**2) for sign in (-1, 1))
    return abs(round(low, 4)), round(high, 4)


class Summary(msgspec.Struct):
    picked: int = 0
    played: int = 0
    passed: int = 0  # with a judge, wins and ties; without, runs that acted alike
    changed: int = 0
    differences: Counter[str] = field(default_factory=Counter)  # runs, by what differs
    stopped_at: Counter[str] = field(default_factory=Counter)  # divergences, by tool
    stood_in: Counter[str] = field(default_factory=Counter)
    stand_in_errors: dict[str, str] = {}  # the first of each
    old: Totals = field(default_factory=Totals)
    new: Totals = field(default_factory=Totals)
    judged: Judged | None = None
    spent: Usage = field(default_factory=Usage)
    reused: Usage = field(default_factory=Usage)
    stopped: str | None = None
    notes: list[str] = []

    @property
    def pass_rate(self) -> float:
        """A run that was picked and not played has not passed."""
        return self.passed / self.picked if self.picked else 0.0


class Report:
    def __init__(self, has_judge: bool) -> None:
        self.summary = Summary(judged=Judged() if has_judge else None)
        self._database = sqlite3.connect("")  # a temporary file
        self._database.execute("CREATE TABLE pairs (rank, time, pair)")
        self._database.execute("CREATE INDEX in_order ON pairs (rank, time DESC)")

    def add(self, pair: Comparison) -> None:
        s = self.summary
        s.played += 1
        s.passed += pair.verdict in ("win", "tie") if s.judged else pair.acts_alike
        s.changed += bool(pair.differences)
        s.differences.update(pair.differences)
        s.stopped_at.update(c.name for c in pair.new.calls if c.divergence == "stopped")
        s.stood_in.update(c.name for c in pair.new.calls if c.divergence == "stand-in")
        for call in pair.new.calls:
            if call.divergence == "stand-in" and call.ran and call.is_error:
                s.stand_in_errors.setdefault(call.name, call.result or "")
        s.old.add(pair.old)
        s.new.add(pair.new)
        if s.judged:
            s.judged.add(pair)
        row = _rank(pair), pair.time.timestamp(), encode(pair)
        self._database.execute("INSERT INTO pairs VALUES (?, ?, ?)", row)

    def __iter__(self) -> Iterator[Comparison]:
        """Losses first, then runs that acted otherwise, then other changes; the newest first."""
        for (pair,) in self._database.execute("SELECT pair FROM pairs ORDER BY rank, time DESC"):
            yield msgspec.json.decode(pair, type=Comparison)

    def close(self) -> None:
        self._database.close()


def _rank(pair: Comparison) -> int:
    if pair.verdict == "loss":
        return 0
    if not pair.acts_alike:
        return 1
    return 2 if pair.differences else 3
