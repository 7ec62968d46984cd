"""What an event costs while few, and while very many, instances wait for other events."""

import asyncio
from collections.abc import Iterator

from wakeloop import Agent, App, Event, Hook, Request, Route, State, ToolCall
from wakeloop.models import ModelRequest
from wakeloop.testing import Scripted

from .. import valkey
from ..figures import Line, Results, Target
from ..ours import events
from ..ours.daemon import PREFIX, Daemon, serving
from ..ours.probe import probe, start_stopwatch
from ..processes import until
from ..row import OURS, Row, Trial
from ..sizes import Size
from ..trial import Sample, Stage, expect

_FEW, _BATCH, _ROUNDS = 100, 1000, 5
_WITH_FEW = f"one of {_FEW}"
_heard = 0


class Builds:
    name = "builds"

    async def receive(self, request: Request) -> list[Event]:
        facts = {"repo": "acme/shop", "branch": "main", "ci": "passed", "sha": request.json()}
        return [Event("build.done", source=self.name, facts=facts, text="The build has passed.")]


def _wait_for_own_commit(request: ModelRequest) -> ToolCall:
    facts = {"repo": "acme/shop", "sha": request.messages[0].text}
    args = {"types": ["build.done"], "facts": facts, "timeout_seconds": 86_400}
    return ToolCall("wait_for_event", args=args)


def _start(s: State) -> dict[str, object] | None:
    global _heard
    _heard += s.change.kind == "match"
    return {"inject": s.key, "ext": {"inbox": []}} if s.event else None


def heard() -> int:
    return _heard


def app() -> App:
    from wakeloop_hooks import wait_for  # an earlier commit, which other rows run on, lacks it

    hooks = [events.COUNTING, Hook(_start), *wait_for(Builds())]
    dev = Agent("dev", model=Scripted(_wait_for_own_commit), hooks=hooks)
    return App(
        [dev], routes=[Route(events.Crowd(), to=dev), probe(dev, events.events_counted, heard)]
    )


async def _until_waiting(daemon: Daemon, instances: int) -> None:
    async def all_wait() -> bool:
        waiting, leased = await asyncio.gather(
            daemon.redis.zcard(f"{PREFIX}:waiting:dev"), daemon.redis.hlen(f"{PREFIX}:leases:dev")
        )
        return bool(waiting == instances and not leased)

    await until(f"{instances} instances to wait", all_wait, every=0.02)


async def _wake_some(daemon: Daemon, instances: int, builds: int) -> Sample:
    """Each event wakes one instance, whose model then waits again."""
    wanted = await daemon.call(heard) + builds

    async def all_heard() -> bool:
        return bool(await daemon.call(heard) == wanted)

    redis_before = await valkey.cpu_seconds(daemon.redis)
    await daemon.call(start_stopwatch)
    for sha in map(str, range(builds)):
        async with daemon.http.post(f"{daemon.url}/webhooks/builds", json=sha) as response:
            [event] = (await response.json())["events"]
            expect("Who got the event", [each["key"] for each in event["instances"]], [sha])
    await until(f"{builds} events to be heard", all_heard, every=0.02)
    await _until_waiting(daemon, instances)
    daemon_cpu = (await daemon.elapsed()).cpu
    redis_cpu = await valkey.cpu_seconds(daemon.redis) - redis_before
    return {
        "cpu_ms": 1000 * (daemon_cpu + redis_cpu) / builds,
        "redis_ms": 1000 * redis_cpu / builds,
    }


async def measure(stage: Stage, instances: int, builds: int) -> list[Sample]:
    async with serving(stage, app) as daemon:
        for start in range(0, instances, _BATCH):
            keys = range(start, min(start + _BATCH, instances))
            await events.send_to_crowd(daemon, [str(key) for key in keys])
            await _until_waiting(daemon, keys.stop)
        return [await _wake_some(daemon, instances, builds) for _ in range(_ROUNDS)]


def _trials(size: Size) -> Iterator[Trial]:
    builds = min(size.events, _FEW)
    yield Trial(OURS, measure, {"instances": size.instances, "builds": builds}, most=1)
    yield Trial(_WITH_FEW, measure, {"instances": _FEW, "builds": builds}, "baseline", most=1)


def _lines(results: Results, size: Size) -> Iterator[Line]:
    yield Line(
        f"An event that wakes one of {size.instances:,} waiting instances: CPU, Redis's included",
        results.figure(OURS, "cpu_ms", "ms"),
        results.other(_WITH_FEW, "cpu_ms", "ms"),
        Target("at most", 1.5),
    )
    yield Line(
        "… Redis's alone",
        results.figure(OURS, "redis_ms", "ms"),
        results.other(_WITH_FEW, "redis_ms", "ms"),
    )


ROW = Row(_trials, _lines)
