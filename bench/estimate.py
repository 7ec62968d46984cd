"""What one Redis holds and what ten million instances need, worked out from a run."""

import math
import statistics

from .figures import Run, rounded
from .report import markdown
from .row import OURS

# The assumptions, which the text that this writes states.
_INSTANCES = 10_000_000
_GIB_A_PRIMARY = 16
_BUSY_SHARE = 0.5
_COMMITS_AN_HOUR = 10
_HISTORIES = (0, 20, 200)
_SMALLEST_CLUSTER = 3


def estimate(run: Run) -> str:
    def median(row: str, name: str) -> float:
        return float(statistics.median(sample[name] for sample in run[row][OURS]))

    alone, shared = (median(row, "redis_us_per_commit") for row in ("long", "many"))
    commit_bytes = median("long", "stored_bytes") / median("long", "commits")
    turn_bytes = median("long", "stored_bytes") / median("long", "turns")
    rest_bytes = median("rest", "bytes_each")
    archived_bytes = median("archive", "bytes_each")
    load = _INSTANCES * _COMMITS_AN_HOUR / 3600
    rate = _BUSY_SHARE * 1e6 / max(alone, shared)
    for_cpu = math.ceil(load / rate)

    def sized(history: str, each: float) -> list[object]:
        gib = _INSTANCES * each / 2**30
        primaries = max(_SMALLEST_CLUSTER, for_cpu, math.ceil(gib / _GIB_A_PRIMARY))
        held = _GIB_A_PRIMARY * 2**30 / each
        return [history, rounded(each / 1000), rounded(held), rounded(gib), primaries]

    rows = [sized(str(turns), rest_bytes + turns * turn_bytes) for turns in _HISTORIES]
    rows.append(sized("any, once archived", archived_bytes))
    head = ["turns in each instance", "kB each", "instances in one Redis"]
    head += ["GiB for ten million", "primaries for ten million"]
    return "\n".join(
        [
            f"Measured: a commit takes {rounded(alone)} µs of Redis's CPU for one agent alone, and "
            f"{rounded(shared)} µs among many, with its share of every other command.",
            f"It stores {rounded(commit_bytes)} bytes, and an instance at rest "
            f"{rounded(rest_bytes)} to begin with.",
            "",
            f"Assumed: a primary holds {_GIB_A_PRIMARY} GiB, is kept {_BUSY_SHARE:.0%} busy, and "
            f"pays the higher of those two costs. It then takes {rounded(rate)} commits a second.",
            f"Ten million instances that each make {_COMMITS_AN_HOUR} commits an hour need "
            f"{rounded(load)} a second, or the CPU of {for_cpu} such primaries.",
            "",
            markdown(head, rows),
        ]
    )
