"""Which input is next, and how the commits of a backlog are stored."""

import asyncio

import pytest
from msgspec.structs import replace

from support import until
from support.agents import event, harness, on, records
from wakeloop import Patch
from wakeloop._core import records as r
from wakeloop._core.instance import Address, Instance
from wakeloop._core.values import encode
from wakeloop._engine.queue import InputQueue
from wakeloop._store.base import Input, Lane
from wakeloop_hooks import deliver

A = Address("agent", "test")
RESTING = Instance(*A, "incarnation")
PAUSE, STOP = r.Controlled("pause"), r.Controlled("stop")
RESULT, ORPHAN, SENT = r.ToolDeferred(1, "call"), r.ToolStarted("call", "tool", True), r.Sent("x")
EVENT, TIMER = r.EventReceived(event(id="e"), ("inbox",)), r.TimerFired("t")
STORED = [(Lane.OTHER, EVENT), (Lane.RESULT, RESULT), (Lane.CONTROL, STOP), (Lane.HOLD, PAUSE)]


async def queue_of(inputs, **limits):
    h = harness()
    for n, (lane, record) in enumerate(inputs):
        await h._store.put(A, Input(str(n), lane, encode([record])))
    (claim,) = (await h._store.claim("agent", 1, 60_000)).taken
    return InputQueue(h._engine.services, claim, replace(h._engine.limits, **limits)), h


def drain(queue, i, now, yielding=False, orphans=()):
    taken, orphans = [], list(orphans)
    while True:
        pending, found = queue.take(i, now, yielding, lambda _: orphans and orphans.pop())
        if not found:
            return taken
        taken += found
        queue.applied(pending, False)
        i = replace(i, timers={}) if found == [TIMER] else i


@pytest.mark.parametrize(("timer_is_ms_later", "last"), [(-1, [TIMER, EVENT]), (1, [EVENT, TIMER])])
async def test_the_order_of_inputs(timer_is_ms_later, last):
    queue, h = await queue_of(STORED)
    queue.add_send_outcome([SENT])
    i = replace(RESTING, timers={"t": h._now + timer_is_ms_later})
    assert drain(queue, i, h._now + 5, orphans=[ORPHAN]) == [
        SENT,
        PAUSE,
        STOP,
        RESULT,
        ORPHAN,
        *last,
    ]


async def test_a_paused_instance_takes_only_its_own_lane():
    queue, h = await queue_of(STORED)
    assert drain(queue, replace(RESTING, paused="why"), h._now, orphans=[ORPHAN]) == [PAUSE]


async def test_a_worker_that_gives_way_takes_nothing_from_outside():
    queue, h = await queue_of(STORED)
    assert drain(queue, RESTING, h._now, yielding=True, orphans=[ORPHAN]) == [PAUSE, STOP, RESULT]


async def test_a_full_inbox_holds_events_back_but_not_results():
    queue, h = await queue_of(STORED[:2], inbox_bytes=10)
    full = replace(RESTING, ext_bytes={"inbox": 10})
    assert (drain(queue, full, h._now), queue.last_lane(full)) == ([RESULT], Lane.RESULT)


async def test_only_what_was_stored_before_an_action_fell_due_goes_before_it():
    queue, h = await queue_of(STORED[:1])
    assert not await queue.lets_act(RESTING, None)
    queue.applied(queue.take(RESTING, h._now, False, lambda _: None)[0], action_is_due=True)
    h._now += 1
    await h._store.put(A, Input("later", Lane.OTHER, encode([EVENT])))
    queue.hint()
    assert await queue.lets_act(RESTING, None)


async def backlog(h, count):
    for n in range(count):
        await h._engine.mailbox.event(A, event(id=str(n), text=f"event {n}"))


async def test_a_backlog_is_applied_in_order_with_a_commit_for_each_input():
    h = harness(None, deliver(), on("event", lambda s: Patch(ext={"last": s.event.id})))
    await backlog(h, 30)
    state = await h.settle()
    assert [each["event"]["id"] for each in await records(h, "event")] == list(map(str, range(30)))
    assert (state.seq, state.ext["last"], len(h.model.requests)) == (31, "29", 1)


async def test_earlier_commits_of_a_backlog_do_not_wait_for_a_slow_hook():
    go = asyncio.Event()

    async def slow(s):
        if s.event and s.event.id == "2":
            await go.wait()

    h = harness(None, slow)
    await backlog(h, 4)
    settling = asyncio.create_task(h.settle())
    await until(lambda: h.state.seq == 2)
    go.set()
    assert [each.id for each in (await settling).inbox] == ["0", "1", "2", "3"]


async def test_a_pause_that_comes_during_a_backlog_stops_the_action_and_loses_nothing():
    def pauses(s):
        if s.event and s.event.id == "2":
            h._store._instances[A].lanes[Lane.HOLD]["p"] = pause

    h = harness(None, deliver(), pauses)
    await backlog(h, 3)
    pause = replace(h._store._instances[A].front()[0], id="p", lane=Lane.HOLD, body=encode([PAUSE]))
    state = await h.settle()
    assert (state.status, len(await records(h, "event")), h.model.requests) == ("paused", 3, [])
    assert (await h.resume()).outcome == "answered"
