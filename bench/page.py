"""Put a run's figures into docs/performance.md, between the comments that mark their places."""

import re
from pathlib import Path

from . import report
from .estimate import estimate
from .figures import Run
from .peer_environment import PINS
from .plot import curves_of, plot
from .sizes import Size
from .trial import BenchError

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def write_page(page: Path, run: Run, size: Size, machine: str) -> None:
    picture = page.with_suffix(".svg")
    peers = re.findall(r"^(\S+)==(\S+)", PINS.with_suffix(".in").read_text(), re.MULTILINE)
    versions = ", ".join(f"`{name}` {version}" for name, version in peers)
    table = report.table(report.lines_of(run, size), targets=False)
    parts = {
        "table": f"Measured {machine}.\n\n{table}",
        "peers": f"![The cost of a turn against history]({picture.name})\n\n"
        f"{report.runtimes_table(run)}\n\nThe peers were {versions}.",
        "estimate": estimate(run),
    }
    text = page.read_text()
    for name, part in parts.items():
        start, end = f"<!-- {name}: written by ./dev bench --write -->", f"<!-- end of {name} -->"
        before, _, rest = text.partition(start)
        _, found, after = rest.partition(end)
        if not found:
            raise BenchError(
                f"{page} has no place for its {name}. Add the lines {start} and {end}."
            )
        text = f"{before}{start}\n\n{part}\n\n{end}{after}"
    picture.write_text(plot(curves_of(run["long"]), size.turns))
    page.write_text(text)
