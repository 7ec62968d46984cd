"""How results reach the log: saved first, or in the very commit that applies them."""

import asyncio
import time

import pytest

from support import until
from support.agents import Slow, add, call, event, harness, records
from wakeloop import Tool, run
from wakeloop._core import records as r
from wakeloop._core.values import encode
from wakeloop._store.base import Input, Lane, LeaseLost, Release
from wakeloop._store.memory import MemoryStore
from wakeloop.testing import Scripted


@pytest.fixture
def saved(monkeypatch):
    """The kinds of result that were stored as inputs."""
    kinds, save = [], MemoryStore.save_result

    async def noting(store, lease, id, body):
        kinds.append(type(r.decode(body)[0]).__name__)
        return await save(store, lease, id, body)

    monkeypatch.setattr(MemoryStore, "save_result", noting)
    return kinds


@pytest.mark.parametrize(("idempotent", "saved_first"), [(True, []), (False, ["ToolAnswered"])])
async def test_only_a_result_that_cannot_be_had_again_is_saved_before_quick_hooks(
    idempotent, saved_first, saved
):
    async def quick(_): ...

    tools = [Tool(add.function, idempotent=idempotent)]
    result = await run("Add.", model=Scripted([call(a=1, b=2), "3"]), tools=tools, hooks=[quick])
    assert (result.text, saved) == ("3", saved_first)


async def test_an_answer_is_saved_as_soon_as_a_hook_waits(saved):
    async def waits_for_the_save(s):
        if s.change.kind == "response":
            await until(lambda: saved)

    result = await run("Hi.", model=Scripted(["Hello."]), hooks=[waits_for_the_save])
    assert (result.text, result.usage.turns, saved) == ("Hello.", 1, ["Responded"])


async def test_once_a_hook_has_blocked_the_loop_every_answer_is_saved_first(saved):
    def blocks(s):
        time.sleep(0.11 if s.change.kind == "message" else 0)

    await run("Hi.", model=Scripted(["Hello."]), hooks=[blocks])
    assert saved == ["Responded"]


@pytest.mark.parametrize("waits", [False, True])
async def test_an_event_whose_hint_is_late_still_goes_before_the_action(waits):
    async def hook(_):
        if waits:
            await asyncio.sleep(0)

    async def script(request):
        if len(request.messages) > 1:
            return "3"
        body = encode([r.EventReceived(event(), ("news",))])
        await h._store.put(h._address, Input("late", Lane.OTHER, body))  # a Harness hears no hints
        return call(a=1, b=2)

    h = harness(script, hook)
    await h.send("Add.")
    kinds = [record["type"] for record in await h.log()]
    assert [k for k in kinds if k in ("response", "event", "tool_call")] == [
        *("response", "event", "tool_call", "response")
    ]


@pytest.mark.parametrize("landed", [False, True])
async def test_an_answer_in_hand_outlives_a_lost_lease_and_is_applied_once(landed, saved):
    model = Slow("Hello.")
    h = harness(model)
    await h.send("Hi.", wait=False)
    await until(lambda: model.started)
    commit = h._store.commit

    async def loses(lease, write):
        h._store.commit = commit
        if landed:
            await commit(lease, write)
        await h._store.release(lease, Release(h._store.now()))
        raise LeaseLost

    h._store.commit = loses
    model.finish()
    await until(lambda: not h._engine.workers)
    await h.settle()
    assert (len(await records(h, "response")), await records(h, "ignored")) == (1, [])
    assert (model.started, saved) == (1, [] if landed else ["Responded"])
