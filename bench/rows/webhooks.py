"""How many signed webhooks a second are accepted, and how many are applied."""

import sys
from collections.abc import Iterator
from typing import Any

import anyio
import msgspec

from wakeloop import App

from .. import deliveries, valkey, wrk
from ..figures import Line, Results, Target
from ..floors.ingress import accepting, applying
from ..ours import events
from ..ours.agents import agent
from ..ours.daemon import PREFIX, Daemon, serving
from ..ours.probe import probe, start_stopwatch
from ..row import OURS, Row, Trial
from ..sizes import Size
from ..trial import Sample, Stage, expect

_INGEST = f"{OURS}, ingest role"
_FLOOR = "a floor that applies them"
_INGEST_FLOOR = "a floor that only accepts"


def app() -> App:
    triage = agent("triage", first=[events.COUNTING])
    return App([triage], routes=[events.from_github(triage), probe(triage, events.events_counted)])


async def in_one_daemon(stage: Stage, seconds: int) -> Sample:
    async with serving(stage, app) as daemon:
        await deliveries.warm_up(daemon.url)
        await daemon.until_idle(deliveries.ISSUES)
        redis_cpu = await valkey.cpu_seconds(daemon.redis)
        await daemon.call(start_stopwatch)
        load = await wrk.load(daemon.url, seconds, stage.folder)
        answered = deliveries.ISSUES + load.answered  # a few more were in flight when wrk stopped
        await events.until_counted(daemon, answered)
        await daemon.until_idle(deliveries.ISSUES)
        elapsed = await daemon.elapsed()
        redis_cpu = await valkey.cpu_seconds(daemon.redis) - redis_cpu
        ids = await _logged_ids(daemon)
    expect("Distinct deliveries in the logs", len(set(ids)), len(ids))
    expect("Deliveries answered but not logged", max(0, answered - len(ids)), 0)
    return load.applied_sample(elapsed, redis_cpu)


async def in_ingest_role(stage: Stage, seconds: int) -> Sample:
    """With no worker, every delivery is still pending at the end."""
    async with serving(stage, app, role="ingest") as daemon:
        await deliveries.warm_up(daemon.url)
        await daemon.call(start_stopwatch)
        load = await wrk.load(daemon.url, seconds, stage.folder)
        elapsed = await daemon.elapsed()
    stored = await _pending_inputs(stage) - deliveries.ISSUES
    expect("Deliveries answered but not stored", max(0, load.answered - stored), 0)
    return load.sample(elapsed.cpu)


async def _pending_inputs(stage: Stage) -> int:
    command = [sys.executable, "-m", "wakeloop", "export", "--redis", stage.redis_url]
    lines = (await anyio.run_process(command)).stdout.splitlines()
    return sum(msgspec.json.decode(line)["type"] == "input" for line in lines)


class _Event(msgspec.Struct):
    id: str


class _Record(msgspec.Struct):
    event: _Event | None = None


async def _logged_ids(daemon: Daemon) -> list[str]:
    ids = []
    for log in {key async for key in daemon.redis.scan_iter(f"{PREFIX}:log:*", count=1000)}:
        entries: Any = await daemon.redis.xrange(log)
        for _, commit in entries:
            change = msgspec.json.decode(commit[b"records"], type=list[_Record])[0]
            ids += [change.event.id] if change.event else []
    return ids


def _trials(size: Size) -> Iterator[Trial]:
    arguments = {"seconds": size.load_seconds}
    yield Trial(OURS, in_one_daemon, arguments)
    yield Trial(_FLOOR, applying, arguments, "baseline")
    yield Trial(_INGEST, in_ingest_role, arguments)
    yield Trial(_INGEST_FLOOR, accepting, arguments, "baseline")


def _lines(results: Results, size: Size) -> Iterator[Line]:
    def line(work: str, sides: tuple[str, str], name: str, target: Target | None = None) -> Line:
        unit = "µs" if name.endswith("_us") else "a second"
        ours, floor = sides
        return Line(
            work, results.figure(ours, name, unit), results.other(floor, name, unit), target
        )

    whole, ingest, half = (OURS, _FLOOR), (_INGEST, _INGEST_FLOOR), Target("at least", 0.5)
    title = f"Signed 10 kB webhooks on {deliveries.CONNECTIONS} connections"
    yield line(f"{title}: applied by one daemon", whole, "applied_per_s", half)
    yield line("… CPU for each, Redis's included", whole, "all_cpu_us")
    yield line("… the daemon's part of that", whole, "cpu_us")
    yield line("… accepted meanwhile", whole, "per_s")
    yield line("… accepted with `--role ingest`", ingest, "per_s", half)
    yield line("… its CPU for each", ingest, "cpu_us")


ROW = Row(_trials, _lines, needs="wrk")
