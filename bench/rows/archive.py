"""What the archive saves in Redis, what it takes itself, and what waking from it costs.

The payloads are GitHub's own where ../shared/samples/github has them, as EVENT.*.json.
"""

import asyncio
import json
import shutil
import statistics
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from wakeloop import App, Route
from wakeloop_sources import GitHub

from .. import deliveries, s3, valkey
from ..figures import Line, Results, Target
from ..ours import events
from ..ours.agents import agent
from ..ours.daemon import PREFIX, Daemon, serving
from ..ours.probe import probe
from ..processes import until
from ..row import OURS, Row, Trial
from ..sizes import Size
from ..stopwatch import wall_clock
from ..trial import Sample, Stage, expect

_AGENT = "triage"
_AFTER = "1s"
_LONG_HISTORY = 50  # deliveries
_WAKING_HISTORY = 10
_FOLDER = Path(__file__).parents[3] / "shared" / "samples" / "github"
_SAMPLES = sorted(path for path in _FOLDER.glob("*.json") if not path.name.startswith("ping."))
_KIND = "real GitHub payloads" if _SAMPLES else "made-up payloads, for want of real ones"


def _payloads() -> list[tuple[str, bytes]]:
    """Each with its event's name, and without spaces, as GitHub sends it."""
    found = [(path.name.partition(".")[0], json.loads(path.read_bytes())) for path in _SAMPLES]
    real = [(name, json.dumps(body, separators=(",", ":")).encode()) for name, body in found]
    return real or [("issue_comment", deliveries.DELIVERIES[0].body)]


def app() -> App:
    """A delivery's id begins with its instance's key."""
    triage = agent(_AGENT, first=[events.TIMING, events.COUNTING])
    github = Route(GitHub(secret=deliveries.SECRET), to=triage, key=lambda e: e.id.split()[0])
    crowd = Route(events.Crowd(), to=triage, into="build", when=events.accepting)
    reading = probe(triage, events.events_counted, events.event_times)
    return App([triage], routes=[github, crowd, reading])


def _archiving(
    stage: Stage, location: str = "", after: str = _AFTER, **variables: str
) -> AbstractAsyncContextManager[Daemon]:
    variables["WAKELOOP_ARCHIVE"] = location or f"{stage.folder}/archive"
    return serving(stage, app, "all", WAKELOOP_ARCHIVE_AFTER=after, **variables)


def _keys(name: str, count: int) -> list[str]:
    return [f"octo-org/{name}#{number}" for number in range(count)]


async def _deliver(daemon: Daemon, keys: Sequence[str]) -> int:
    """Give each key the next payload, at a steady pace. Returns their bytes."""
    payloads, began, total = _payloads(), wall_clock(), 0
    counted = await daemon.call(events.events_counted)
    for number, key in enumerate(keys):
        await asyncio.sleep(began + number / deliveries.PER_SECOND - wall_clock())
        name, body = payloads[number % len(payloads)]
        headers = {"Content-Type": "application/json", "X-GitHub-Event": name}
        headers[deliveries.ID_HEADER] = f"{key} {uuid.uuid4()}"
        headers[deliveries.SIGNATURE_HEADER] = deliveries.signature(body)
        url = daemon.url + deliveries.PATH
        async with daemon.http.post(url, data=body, headers=headers) as response:
            expect("The status of the answer", response.status, 200)
        total += len(body)
    await events.until_counted(daemon, counted + len(keys))
    return total


async def _until_archived(daemon: Daemon, keys: Sequence[str]) -> None:
    waiting = list(keys)

    async def have_moved() -> bool:
        while waiting:
            head = f"{PREFIX}:head:{_AGENT}:{waiting[-1]}"
            seq, archived = await daemon.redis.hmget(head, ["seq", "archived"])
            if not seq or seq != archived:
                return False
            waiting.pop()
        return True

    await until(f"{len(keys)} instance(s) to be archived", have_moved, every=0.05)


async def _bytes_each(daemon: Daemon, keys: Sequence[str]) -> float:
    """By how much Redis's memory falls when all that it has of these instances is deleted."""
    own = [f"{PREFIX}:{kind}:{_AGENT}:{key}" for key in keys for kind in ("head", "guard", "names")]
    found = {name.decode() async for name in daemon.redis.scan_iter(f"*:{_AGENT}:{keys[0]}")}
    expect("Other keys of an archived instance", found - set(own), set())
    before = await valkey.used_bytes(daemon.redis)
    for name in own:
        await daemon.redis.delete(name)
    for key in keys:
        for index in ("instances", "idle"):
            await daemon.redis.zrem(f"{PREFIX}:{index}:{_AGENT}", key)
    return (before - await valkey.used_bytes(daemon.redis)) / len(keys)


async def measure_storage(stage: Stage, count: int) -> Sample:
    sample: Sample = {}
    async with _archiving(stage) as daemon:
        payload_bytes, keys = 0, list[str]()
        for name, events_so_far in (("short", count), ("long", 10 * count)):
            payload_bytes += await _deliver(daemon, new := _keys(name, events_so_far - len(keys)))
            under_load = await valkey.used_bytes(daemon.redis)
            await _until_archived(daemon, new)
            sample[f"{name}_mib"] = (under_load - await valkey.used_bytes(daemon.redis)) / 2**20
            keys += new
        files = [path for path in Path(stage.folder, "archive").rglob("*") if path.is_file()]
        sample["archive_share"] = 100 * sum(path.stat().st_size for path in files) / payload_bytes

        await _deliver(daemon, (old := _keys("old", count // 10)) * _LONG_HISTORY)
        await daemon.until_idle()
        await _until_archived(daemon, old)
        sample["old_bytes"] = await _bytes_each(daemon, old)
        sample["bytes_each"] = await _bytes_each(daemon, keys)
    return sample


async def _wake(daemon: Daemon, keys: Sequence[str]) -> float:
    """The median, without the first, which warms the daemon up."""
    times = []
    for key in keys:
        await asyncio.sleep(0.05)
        await events.send_to_crowd(daemon, [key])
        [(accepted, hooked)] = (await daemon.call(events.event_times)).values()
        times.append(1000 * (hooked - accepted))
    await daemon.until_idle()
    return float(statistics.median(times[1:]))


async def _fill(stage: Stage, keys: Sequence[str]) -> None:
    async with serving(stage, app) as daemon:
        await _deliver(daemon, [key for key in keys for _ in range(_WAKING_HISTORY)])
        await daemon.until_idle(len(keys))


async def _wake_archived(stage: Stage, keys: Sequence[str], location: str, **more: str) -> float:
    async with _archiving(stage, location, **more) as daemon:
        await _until_archived(daemon, keys)
    async with _archiving(stage, location, "1h", **more) as daemon:
        return await _wake(daemon, keys)


async def measure_waking(stage: Stage, wakings: int) -> Sample:
    """Each daemon is new, so it has cached nothing."""
    await _fill(stage, keys := _keys("app", 2 * (wakings + 1)))
    async with serving(stage, app) as daemon:
        redis_ms = await _wake(daemon, keys[::2])
    return {"redis_ms": redis_ms, "ms": await _wake_archived(stage, keys[1::2], "")}


async def measure_waking_from_s3(stage: Stage, wakings: int, weed: str) -> Sample:
    await _fill(stage, keys := _keys("app", wakings + 1))
    (folder := Path(stage.folder, "s3")).mkdir()
    with s3.serving(weed, folder) as port:
        return {"ms": await _wake_archived(stage, keys, f"s3://{s3.BUCKET}", **s3.variables(port))}


def _storage_trials(size: Size) -> Iterator[Trial]:
    yield Trial(OURS, measure_storage, {"count": size.events}, most=1)


def _storage_lines(results: Results, size: Size) -> Iterator[Line]:
    small = Target("at most", 1000, "B")
    yield Line(
        f"With an archive, on {_KIND}: Redis for an archived instance, remembered ids aside",
        results.figure(OURS, "bytes_each", "B"),
        target=small,
    )
    yield Line(
        f"… one that has had {_LONG_HISTORY} deliveries",
        results.figure(OURS, "old_bytes", "B"),
        target=small,
    )
    yield Line(
        f"… Redis for those awake, after {10 * size.events:,} events on ever new instances",
        results.figure(OURS, "long_mib", "MiB"),
        results.figure(OURS, "short_mib", "MiB", f"after {size.events:,}"),
        Target("at most", 1.25),
    )
    yield Line(
        "… the archive, as a share of the payloads, with one in each instance",
        results.figure(OURS, "archive_share", "%"),
        target=Target("at most", 20, "%"),
    )


def _waking_trials(size: Size) -> Iterator[Trial]:
    yield Trial(OURS, measure_waking, {"wakings": size.wakings}, most=3)
    if weed := shutil.which("weed"):
        yield Trial("S3", measure_waking_from_s3, {"wakings": size.wakings, "weed": weed}, most=1)


def _waking_lines(results: Results, size: Size) -> Iterator[Line]:
    from_redis = results.figure(OURS, "redis_ms", "ms", "uncached from Redis")
    yield Line(
        f"Waking from a folder, after {_WAKING_HISTORY} deliveries",
        results.figure(OURS, "ms", "ms"),
        from_redis,
        Target("at most", 3),
    )
    if "S3" in results:
        yield Line("… from S3, on loopback", results.figure("S3", "ms", "ms"), from_redis)


STORAGE = Row(_storage_trials, _storage_lines)
WAKING = Row(_waking_trials, _waking_lines)
