"""Run with `pytest`. The real engine runs in memory, with a scripted model."""

from pathlib import Path

import pytest

from wakeloop import Event, ToolCall
from wakeloop.testing import Harness, Scripted

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

APP = Path(__file__).with_name("app.py")
FAILURE = Event("deploy.failed", source="webhook", key="shop", text="The deploy of shop failed.")


async def test_a_failure_wakes_the_assistant():
    model = Scripted([ToolCall("owner_of", args={"service": "shop"}), "Ask the storefront team."])

    state = await Harness(APP, model=model).route(FAILURE)

    assert FAILURE.text in state.messages[0].text
    assert state.messages[2].text == "the storefront team"
    assert (state.key, state.outcome) == ("shop", "answered")


async def test_a_muted_assistant_sleeps_on():
    model = Scripted([])
    harness = Harness(APP, model=model, key="shop")

    await harness.set_ext({"muted": True})
    state = await harness.route(FAILURE)

    assert (state.status, model.requests) == ("idle", [])


async def test_a_ticket_that_is_reassigned_counts_against_the_advice():
    harness = Harness(APP, model=Scripted(["Ask the payments team.", "Noted."]))
    await harness.route(FAILURE)

    state = await harness.route(Event("ticket.reassigned", source="webhook", key="shop"))

    assert state.ext["score:right_team"]["value"] == 0
