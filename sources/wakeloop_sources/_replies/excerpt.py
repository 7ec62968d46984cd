"""Find the failing part of a CI log of any size, in bounded memory."""

import re
from collections import deque
from collections.abc import AsyncIterator, Iterable

_LONGEST_LINE = 500
_LONGEST_RAW_LINE = 16_384
_LAST_LINES = 300
_FIRST_ERROR_LINES = 100
_BEFORE, _AFTER = 2, 5

_NOISE = re.compile(
    r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z (?:[0-9a-f]{2}[OE][ +])?"  # the runner's timestamp
    r"|\x1b\[[0-9;?]*[A-Za-z]"
    r"|section_(?:start|end):\d+:\S+"
    r"|##\[(?:end)?group\]"
)
_ERROR = re.compile(
    r"\b(?:FAIL|FAILED|FAILURE|ERROR|FATAL|Traceback|panicked)\b|ERR!"
    r"|(?:[Ee]rror|Exception|fatal|panic)(?::|\[|\]| TS\d)"
)
# What follows the runner's last verdict is only its cleaning up.
_VERDICTS = ("##[error]", "ERROR: Job failed")

Line = tuple[int, str]


async def failing_part(chunks: AsyncIterator[bytes], room: int) -> str:
    """The first errors with the lines around them, and the lines that led to the failure."""
    recent: deque[Line] = deque(maxlen=_LAST_LINES)
    first_errors: dict[int, str] = {}
    ending: list[Line] = []
    number, keep_until = 0, 0
    async for line in _lines(chunks):
        number += 1
        recent.append((number, line))
        if len(first_errors) < _FIRST_ERROR_LINES:
            if _ERROR.search(line):
                first_errors.update(list(recent)[-_BEFORE - 1 :])
                keep_until = number + _AFTER
            elif number <= keep_until:
                first_errors[number] = line
        if line.startswith(_VERDICTS):
            ending, keep_until = list(recent), 0

    start = _fitting(sorted(first_errors.items()), room // 3)
    end = _fitting(reversed(ending or recent), room - sum(map(_cost, start)))
    shown, previous = [], 0
    for number, line in sorted({*start, *end}):
        shown.append(line if number == previous + 1 else f"[…]\n{line}")
        previous = number
    return "\n".join(shown)


def _fitting(lines: Iterable[Line], room: int) -> list[Line]:
    kept = []
    for line in lines:
        if (room := room - _cost(line)) < 0:
            break
        kept.append(line)
    return kept


def _cost(line: Line) -> int:
    return len(line[1]) + len("[…]\n\n")


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[str]:
    rest = b""
    async for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        rest = rest[:_LONGEST_RAW_LINE]
        for raw in whole:
            if line := _as_displayed(raw):
                yield line
    if line := _as_displayed(rest):
        yield line


def _as_displayed(raw: bytes) -> str:
    """Without colours and timestamps, and with only the last state of a progress bar."""
    line = _NOISE.sub("", raw[:_LONGEST_RAW_LINE].decode(errors="replace"))
    line = line.rstrip().rpartition("\r")[2]
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
