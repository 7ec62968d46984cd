"""Run with `pytest`. The real engine runs in memory, with a scripted model and no Slack."""

from datetime import timedelta
from pathlib import Path

import pytest

from wakeloop import Event, Patch, ToolContext
from wakeloop.models import Price
from wakeloop.testing import Harness, Scripted

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def start(model):
    posts = []

    def post(text, context: ToolContext):
        posts.append((context.key, text))
        context.patch(Patch(aliases=f"thread of {context.key}"))  # as the real tool does

    app = Path(__file__).with_name("wakeloop.toml")
    return Harness(app, model=model, tools={"slack_reply": post}), posts


def alert(group, status="firing"):
    return Event(f"alert.{status}", source="alertmanager", key=group, text=f"{group} is {status}.")


async def test_a_storm_is_one_wake_up_and_a_mention_reaches_its_incident():
    harness, posts = start(Scripted(["The disks are filling up.", "Start with db1."]))

    for _ in range(50):
        await harness.route(alert("disk"))
    await harness.advance(30)
    await harness.route(Event("app_mention", source="slack", key="thread of disk", text="Which?"))

    assert posts == [("disk", "The disks are filling up."), ("disk", "Start with db1.")]


async def test_all_incidents_share_a_cap_for_the_day():
    dear = Scripted(lambda request: "Looking.", price=Price(input=1_000_000, output=0))
    harness, posts = start(dear)
    await harness.advance(86_400 - harness.state.now.timestamp() % 86_400)  # to midnight

    for group in ("disk", "latency"):
        await harness.route(alert(group))
        await harness.advance(30)
    assert (harness.state.status, posts) == ("waiting", [("disk", "Looking.")])

    await harness.advance(timedelta(days=1))
    assert posts[1:] == [("latency", "Looking.")]


async def test_each_morning_sums_up_the_day_before():
    model = Scripted(["The disks are filling up.", "One incident: disks.", "A quiet day."])
    harness, posts = start(model)
    await harness.route(alert("disk"))
    await harness.advance(30)

    for _ in range(2):
        await harness.route(Event("tick", source="morning", key="morning", text="It is 08:00."))

    assert posts[1:] == [("morning", "One incident: disks."), ("morning", "A quiet day.")]
    assert "filling up" in str(model.requests[1].messages)
    assert "filling up" not in str(model.requests[2].messages)


async def test_an_incident_scores_while_it_is_resolved():
    harness, _ = start(Scripted(lambda request: "Looking."))
    await harness.route(alert("disk"))
    await harness.advance(30)

    assert (await harness.route(alert("disk", "resolved"))).ext["score:resolved"]["value"] == 1
    assert (await harness.route(alert("disk"))).ext["score:resolved"]["value"] == 0
