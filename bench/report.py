"""A run as markdown tables."""

from collections.abc import Iterable, Sequence

from .figures import TIMES, Line, Run, rounded
from .row import OURS
from .rows import ROWS
from .rows.turns import PEERS
from .sizes import Size


def lines_of(run: Run, size: Size) -> list[Line]:
    return [
        line for name, row in ROWS.items() if name in run for line in row.lines(run[name], size)
    ]


def markdown(head: Sequence[str], body: Iterable[Sequence[object]]) -> str:
    cells = [" | ".join(str(cell or "") for cell in row) for row in (head, *body)]
    first, *rest = (f"| {row} |" for row in cells)
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def table(lines: Iterable[Line], *, targets: bool = True) -> str:
    def cells(line: Line) -> Sequence[object]:
        ratio = line.ratio is not None and rounded(line.ratio) + TIMES + " as fast" * line.inverse
        verdict = f"**{line.verdict}**" if line.verdict.startswith("missed") else line.verdict
        return line.work, line.ours, line.other, ratio, line.target, verdict

    head = ["work", OURS, "against", "ratio", *(["target", "result"] if targets else [])]
    return markdown(head, (cells(line)[: len(head)] for line in lines))


def runtimes_table(run: Run) -> str:
    """Every runtime's turns, where `table` has only the best peer's."""
    columns = {
        "one agent: turns played": ("long", "turns", ""),
        "ms a turn": ("long", "wall_ms", ""),
        "CPU ms a turn": ("long", "cpu_ms", ""),
        "stored, to the payload": ("long", "stored_ratio", TIMES),
        "many agents: turns/s": ("many", "turns_per_s", ""),
        "their CPU ms a turn": ("many", "cpu_ms", ""),
    }
    columns = {title: column for title, column in columns.items() if column[0] in run}

    def cell(runtime: str, row: str, name: str, unit: str) -> object:
        return runtime in run[row] and run[row].figure(runtime, name, unit)

    body = [[each, *(cell(each, *c) for c in columns.values())] for each in (OURS, *PEERS)]
    return markdown(["runtime", *columns], (row for row in body if any(row[1:])))
