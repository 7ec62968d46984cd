"""One run on one deployment: send and strike, let it come to rest, and collect the evidence."""

import asyncio
import logging
import signal
import time
from collections import Counter
from dataclasses import replace
from random import Random
from typing import NamedTuple

import anyio

from chaos.api import Stalled
from chaos.evidence import Evidence, events_applied, gather, progress, survey_archive
from chaos.faults import HUNG_MCP, LANES
from chaos.rig import running
from chaos.stalls import work_goes_on

log = logging.getLogger("chaos")

_WINDING_UP_SECONDS = 300
_STUCK_SECONDS = 60  # without a commit, once nothing is wrong any more
# How long work may be held up. Alone, less than the 30 s after which a hung send times out.
_PATIENCE_ALONE, _PATIENCE_AMID_OTHER_FAULTS = 20, 90


class Plan(NamedTuple):
    """It goes on until it has this many events and faults, and each kind of fault has struck."""

    topology: str
    seed: int
    events: int
    faults: int = 0
    rate: int = 100  # events a second, at most
    calm: int = 100  # about how many events reach Redis between two faults of a lane
    seconds: float = 450  # after which no fault begins


class Outcome(NamedTuple):
    evidence: Evidence
    faults: Counter
    accepted: Counter
    repeats: int
    model_requests: int


async def run(plan, folder, lanes=None):
    lanes, struck = lanes or LANES[plan.topology], Counter()
    deadline = time.monotonic() + plan.seconds

    def is_enough(lane):
        events, every_kind = rig.senders.accepted.total(), all(struck[name] for name in lane)
        has_all = every_kind and events >= plan.events and struck.total() >= plan.faults
        return has_all or time.monotonic() > deadline

    async def strike(lane):
        random = Random(f"{plan.seed} {list(lane)}")
        while True:
            for name in random.sample(list(lane), len(lane)):
                await rig.senders.store(plan.calm * random.uniform(0.5, 1.5), unless=rig.stalls)
                if rig.stalls or is_enough(lane):
                    return
                await _noting_stalls(rig, name, lane[name](rig, random))
                struck[name] += 1
                events = rig.senders.accepted.total()
                log.info("Fault %d, after %d events: %s", struck.total(), events, name)

    patience = _PATIENCE_ALONE if len(lanes) == 1 else _PATIENCE_AMID_OTHER_FAULTS
    options = {"patience": patience, "uses_mcp": any(HUNG_MCP in lane for lane in lanes)}
    async with running(folder, plan.topology, plan.seed, plan.rate, **options) as rig:
        with anyio.fail_after(plan.seconds + _WINDING_UP_SECONDS):
            async with asyncio.TaskGroup() as traffic:
                sending = traffic.create_task(rig.senders.run())
                async with asyncio.TaskGroup() as strikers:
                    for lane in lanes:
                        strikers.create_task(strike(lane))
                if not rig.stalls:
                    await _noting_stalls(rig, "all the faults", work_goes_on(rig))
                if rig.stalls:
                    sending.cancel()
                rig.senders.stopping = True
                (folder / "stop-pulling").touch()
            await _come_to_rest(rig)
        await asyncio.gather(*(daemon.stop(signal.SIGTERM) for daemon in rig.daemons))
        senders, archive = rig.senders, rig.archive and await survey_archive(rig)
        missed = [name for lane in lanes for name in lane if not struck[name]]
        evidence = replace(await gather(rig), archive=archive, missed_faults=missed)
        return Outcome(evidence, struck, senders.accepted, senders.repeats, rig.model.requests)


async def _noting_stalls(rig, name, work):
    try:
        await work
    except* Stalled as stalls:
        rig.stalls.append(f"after {name}: {stalls.exceptions[0]}")


async def _come_to_rest(rig):
    """Wait until all is done, or nothing moves. The checks tell the two apart."""
    last, moved_at = None, time.monotonic()
    while time.monotonic() - moved_at < _STUCK_SECONDS and not rig.stalls:
        now = await asyncio.to_thread(progress, rig)
        if now != last:
            last, moved_at = now, time.monotonic()
        elif (
            not (now.due or now.awake) and await events_applied(rig) >= rig.senders.accepted.total()
        ):
            return
        await asyncio.sleep(0.2)
