"""A profile summed by part of the program, which says more than its flat list of functions."""

import pstats
from collections import defaultdict
from typing import Any

# The first whose mark is in a file's path has it.
_PARTS = {
    "/bench/": "the workload itself",
    "/wakeloop/_core/": "the fold, messages and JSON",
    "/wakeloop/_agent/": "firing hooks",
    "/wakeloop_hooks/": "the three hooks",
    "/wakeloop/_engine/": "workers and their jobs",
    "/wakeloop/_store/": "the store and its link",
    "/telemetry/": "metrics",
    "/wakeloop_sources/": "the GitHub source",
    "/wakeloop/_ingest/": "routing, and the record of deliveries",
    "/wakeloop/_server/": "HTTP",
    "/aiohttp/": "HTTP",
    "/asyncio/": "asyncio and anyio",
    "/anyio/": "asyncio and anyio",
    "/wakeloop/_tasks.py": "asyncio and anyio",
}
_OTHER = "the rest"


def _part_of(path: str) -> str:
    return next((part for mark, part in _PARTS.items() if mark in path), _OTHER)


def shares(profile: str) -> str:
    """A line for each part. The time in a function that is written in C goes to its callers."""
    functions: dict[tuple[str, int, str], Any] = vars(pstats.Stats(profile))["stats"]
    seconds: defaultdict[str, float] = defaultdict(float)
    for (path, _, _), (_, _, own, _, callers) in functions.items():
        if path != "~":
            seconds[_part_of(path)] += own
        for (caller, _, _), (_, _, spent, _) in callers.items() if path == "~" else ():
            seconds[_part_of(caller)] += spent
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    return "\n".join(f"{spent / sum(seconds.values()):6.0%}  {part}" for part, spent in ranked)
