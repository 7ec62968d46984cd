"""Run with `pytest`. The real engine runs in memory, with a scripted model."""

import asyncio
import os

from wakeloop import Event, State, ToolCall
from wakeloop.testing import Harness, Scripted

os.environ.setdefault("WEBHOOK_SECRET", "only-for-tests")

from app import assistant

FAILURE = Event("deploy.failed", text="The deploy of shop failed.")


def test_a_failure_wakes_the_assistant() -> None:
    model = Scripted([ToolCall("owner_of", args={"service": "shop"}), "Ask the storefront team."])

    state = asyncio.run(Harness(assistant, model=model).push(FAILURE))

    assert FAILURE.text in state.messages[0].text
    assert state.messages[2].text == "the storefront team"
    assert state.outcome == "answered"


def test_a_muted_assistant_sleeps_on() -> None:
    model = Scripted([])

    async def scenario() -> State:
        harness = Harness(assistant, model=model)
        await harness.set_ext({"muted": True})
        return await harness.push(FAILURE)

    assert asyncio.run(scenario()).status == "idle"
    assert model.requests == []
