"""Read what the hook `score()` writes: the grades in a log, and an agent's totals."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple, get_args

import msgspec

from .._core import records as r
from .._core.state import moment
from .._core.variant import GROUP, Variant
from .._store.redis.totals import Total

Dimension = Literal["prompt", "model", "version"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

_KEY = "score:"


class Grade(NamedTuple):
    """It is for the work of the run numbered `run`, which may have ended long before."""

    name: str
    value: float
    run: int
    call: str | None


def grades_in(records: Iterable[r.Record]) -> Iterator[Grade]:
    """The grades that a commit gives. Of those with one name, run and call, the last counts."""
    for patch in records:
        if isinstance(patch, r.Patched) and patch.hook.startswith(_KEY) and patch.reason:
            for grade in patch.ext.get(patch.hook, {}).get("grades", [])[-1:]:
                name = patch.hook.removeprefix(_KEY)
                yield Grade(name, grade["value"], grade["run"], grade["call"])


class Score(msgspec.Struct):
    """`usd_per_point` is all of the row's cost, graded or not, divided by `sum`."""

    count: int
    sum: float
    mean: float
    usd_per_point: float | None


class StatsRow(msgspec.Struct):
    """A prompt, model or version is null if rows are not split by it.

    It is "unknown" for work from before the agent had the score, and an app may have no version.
    The row is `current` if the daemon that answers runs the agent with these.
    """

    agent: str
    prompt: str | None
    model: str | None
    version: str | None
    current: bool
    updated: datetime
    instances: int
    runs: int
    usd: float
    unpriced_tokens: int
    scores: dict[str, Score]


def is_row(group: str) -> bool:
    return group.startswith(GROUP) and group.count(" ") >= len(DIMENSIONS)


def rows_of(
    agent: str, totals: Mapping[str, Total], by: Collection[str], current: Variant | None
) -> list[StatsRow]:
    """The current row first, and then by version and by time, the latest first."""

    def labels(variant: Variant) -> tuple[str | None, ...]:
        return tuple(getattr(variant, name) if name in by else None for name in DIMENSIONS)

    merged: dict[tuple[str | None, ...], Total] = {}
    for group in filter(is_row, totals):
        _, prompt, version, model = group.split(" ", 3)
        variant = Variant(prompt=prompt, model=model, version=version)
        merged.setdefault(labels(variant), Total(0, {})).add(totals[group])
    now = current and labels(current)
    rows = [_row(agent, each, each == now, total) for each, total in merged.items()]
    return sorted(rows, key=_newness, reverse=True)


def _row(agent: str, labels: tuple[str | None, ...], current: bool, total: Total) -> StatsRow:
    sums, (prompt, model, version) = total.sums, labels
    usd, scores = round(sums.get("usd", 0), 8), {}
    for field, count in sorted(sums.items()):
        if field.startswith("count:") and count >= 1:
            name = field.removeprefix("count:")
            points = round(sums.get(f"sum:{name}", 0), 8)
            cost = usd / points if points > 0 and "unknown" not in labels else None
            scores[name] = Score(int(count), points, points / count, cost)
    instances, runs, unpriced = (
        int(sums.get(name, 0)) for name in ("instances", "runs", "unpriced_tokens")
    )
    updated = moment(total.updated)
    return StatsRow(
        agent, prompt, model, version, current, updated, instances, runs, usd, unpriced, scores
    )


def _newness(row: StatsRow) -> tuple[object, ...]:
    version = [int(number) for number in (row.version or "").split(".") if number.isdecimal()]
    is_known = "unknown" not in (row.prompt, row.model, row.version)
    return row.current, is_known, version, row.updated
