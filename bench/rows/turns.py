"""The cost of a turn: for one agent as its history grows, and for many agents at once."""

from collections.abc import Iterator

from ..figures import Figure, Line, Results, Target
from ..row import OURS, Row, Trial
from ..sizes import Size
from ..workload import RESULT_BYTES, measure

_RUNTIME = "bench.ours.turns:runtime"
_FLAT_PEERS = {
    "DBOS": "bench.peers.dbos:runtime",
    "LangGraph, DeltaChannel": "bench.peers.langgraph:with_deltas",
}
_SLOWING_PEERS = {
    "OpenAI Agents SDK": "bench.peers.openai_agents:runtime",
    "Pydantic AI": "bench.peers.pydantic_ai:runtime",
}
_DEFAULT_LANGGRAPH = {"LangGraph, default": "bench.peers.langgraph:by_default"}
PEERS = _FLAT_PEERS | _SLOWING_PEERS | _DEFAULT_LANGGRAPH

_LONGER = f"{OURS}, ten times as long"
_TURNS_OF_MANY = 10
_NO_HURRY = 300


def _work(runtime: str, agents: int, turns: int, seconds: float = _NO_HURRY) -> dict[str, object]:
    return {"runtime": runtime, "agents": agents, "turns": turns, "seconds": seconds}


def _long_trials(size: Size) -> Iterator[Trial]:
    yield Trial(OURS, measure, _work(_RUNTIME, 1, size.turns))
    for name, runtime in _FLAT_PEERS.items():
        yield Trial(name, measure, _work(runtime, 1, size.turns), "peer")
    for name, runtime in (_SLOWING_PEERS | _DEFAULT_LANGGRAPH).items():
        yield Trial(name, measure, _work(runtime, 1, size.turns, size.slow_seconds), "peer", most=1)


def _cpu_lines(results: Results) -> Iterator[Line]:
    yield Line(
        "… CPU a turn, Redis's included",
        Figure.of((each["cpu_ms"] + each["redis_cpu_ms"] for each in results[OURS]), "ms"),
        results.lowest(PEERS, "cpu_ms", "ms"),
        inverse=True,
    )
    yield Line("… the daemon's part of that", results.figure(OURS, "cpu_ms", "ms"))


def _long_lines(results: Results, size: Size) -> Iterator[Line]:
    yield Line(
        f"One agent, {size.turns:,} turns: time a turn",
        results.figure(OURS, "wall_ms", "ms"),
        results.lowest(PEERS, "wall_ms", "ms"),
        Target("at least", 5),
        inverse=True,
    )
    yield from _cpu_lines(results)
    yield Line(
        "… the last tenth of the turns",
        results.figure(OURS, "last_tenth_ms", "ms"),
        results.figure(OURS, "first_tenth_ms", "ms", "the first"),
        Target("at most", 1.25),
    )
    stored = Figure.of((each["stored_bytes"] / 1e6 for each in results[OURS]), "MB")
    yield Line(
        f"Stored for {size.turns:,} turns, the feed aside",
        stored,
        Figure.of([size.turns * RESULT_BYTES / 1e6], "MB", "the payload"),
        Target("at most", 1.75),
    )
    yield Line(
        "… in the feed, which is capped",
        Figure.of((each["feed_bytes"] / 1e6 for each in results[OURS]), "MB"),
    )


def _longer_trials(size: Size) -> Iterator[Trial]:
    yield Trial(OURS, measure, _work(_RUNTIME, 1, size.turns))
    yield Trial(_LONGER, measure, _work(_RUNTIME, 1, 10 * size.turns))


def _longer_lines(results: Results, size: Size) -> Iterator[Line]:
    shorter = f"over {size.turns:,}"
    yield Line(
        f"One agent, {10 * size.turns:,} turns: time a turn",
        results.figure(_LONGER, "wall_ms", "ms"),
        results.figure(OURS, "wall_ms", "ms", shorter),
        Target("at most", 1.5),
    )
    yield Line(
        "… the daemon's CPU a turn",
        results.figure(_LONGER, "cpu_ms", "ms"),
        results.figure(OURS, "cpu_ms", "ms", shorter),
    )


def _many_trials(size: Size) -> Iterator[Trial]:
    yield Trial(OURS, measure, _work(_RUNTIME, size.agents, _TURNS_OF_MANY))
    for name, runtime in (_FLAT_PEERS | _SLOWING_PEERS).items():
        yield Trial(name, measure, _work(runtime, size.agents, _TURNS_OF_MANY), "peer", most=2)


def _many_lines(results: Results, size: Size) -> Iterator[Line]:
    yield Line(
        f"{size.agents} agents, {_TURNS_OF_MANY} turns each, one process",
        results.figure(OURS, "turns_per_s", "turns/s"),
        results.highest(PEERS, "turns_per_s", "turns/s"),
        Target("at least", 10),
    )
    yield from _cpu_lines(results)
    yield Line("… Redis's CPU a commit", results.figure(OURS, "redis_us_per_commit", "µs"))
    yield Line(
        "… Redis's bytes a commit, the feed aside",
        Figure.of((each["stored_bytes"] / each["commits"] for each in results[OURS]), "B"),
    )


LONG = Row(_long_trials, _long_lines)
LONGER = Row(_longer_trials, _longer_lines)
MANY = Row(_many_trials, _many_lines)
