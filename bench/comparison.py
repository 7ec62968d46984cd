"""The working tree against an earlier commit, line by line."""

from collections.abc import Iterable
from typing import NamedTuple

from .figures import TIMES, Figure, Run, rounded
from .report import lines_of, markdown
from .sizes import Size
from .trial import Sample

WORKING_TREE = "the working tree"
_RATES = ("turns/s", "a second")  # in every other unit, less is better


class Compared(NamedTuple):
    work: str
    now: Figure
    before: Figure

    @property
    def gain(self) -> float | None:
        """Above 1 if the working tree does better. None unless both figures are positive."""
        now, before = self.now.median, self.before.median
        if min(now, before) <= 0:
            return None
        return now / before if self.now.unit in _RATES else before / now

    def as_json(self) -> Sample:
        figures = {"now": self.now._asdict(), "before": self.before._asdict()}
        return {"work": self.work, **figures, "gain": self.gain}


def compare(now: Run, before: Run, size: Size) -> list[Compared]:
    pairs = zip(lines_of(now, size), lines_of(before, size), strict=True)
    return [Compared(new.work, new.ours, old.ours) for new, old in pairs]


def table(lines: Iterable[Compared], commit: str) -> str:
    body = [(*line, line.gain and rounded(line.gain) + TIMES) for line in lines]
    return markdown(["work", WORKING_TREE, commit, "gain (above 1 is better)"], body)
