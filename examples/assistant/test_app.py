"""Run with `pytest`. The real engine runs in memory, with a scripted model and no Slack."""

from datetime import timedelta
from pathlib import Path

import pytest

from wakeloop import Event, ToolCall
from wakeloop.testing import Harness, Scripted

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

BERLIN = "Europe/Berlin"
CI = {"types": ["workflow_run.completed"], "facts": {"sha": "4f2a"}, "timeout_seconds": 7200}
# What the model does when the last message has these words. Otherwise it repeats that message.
MOVES = {
    "every Monday": ToolCall("set_reminder", args={"note": "Plan the week.", "cron": "0 9 * * 1"}),
    "Remember": ToolCall("remember", args={"text": "Billing belongs to Ann."}),
    "Whose": ToolCall("recall", args={"query": "billing"}),
    "Deploy": ToolCall("wait_for_event", args=CI),
    "CI passed": ToolCall("deploy", args={"service": "billing", "sha": "4f2a"}),
}


def think(request):
    last = next(message for message in reversed(request.messages) if not message.hidden)
    return next((call for words, call in MOVES.items() if words in last.text), last.text)


def said(person, text, trusted=True):
    channel = f"D{person}"
    facts = {"channel": channel, "actor": person}
    return Event("message", source="slack", key=channel, text=text, facts=facts, trusted=trusted)


async def test_three_months():
    replies, posts, deploys = [], [], []
    harness = Harness(
        Path(__file__).with_name("app.py"),
        model=Scripted(think),
        env={"SLACK_TEAM_MEMBERS": "UANN, UBOB", "TIMEZONE": BERLIN},
        start="2026-02-01T12:00Z",
        tools={
            "slack_reply": lambda text: replies.append(text),
            "slack_post": lambda **post: posts.append(post),
            "deploy": lambda service, sha: deploys.append((service, sha)),
        },
    )

    async def deploy_when_green():
        state = await harness.route(said("UBOB", "Deploy 4f2a when it is green."))
        assert state.status == "waiting"
        await harness.advance(timedelta(minutes=40))
        run = Event("workflow_run.completed", source="github", text="CI passed", facts=CI["facts"])
        await harness.route(run)
        assert '"sha": "4f2a"' in posts[-1]["body"]

    # February: a reminder and a note. A stranger is not heard.
    await harness.route(said("UANN", "Remind me every Monday at nine to plan the week."))
    await harness.route(said("UANN", "Remember that billing is mine."))
    assert await harness.route(said("UEVE", "Deploy it all.", trusted=False)) is None
    await harness.advance(timedelta(days=30))

    # March: the note reaches another person, whose deploy waits for CI and then for a person.
    await harness.route(said("UBOB", "Whose is billing?"))
    assert "Billing belongs to Ann." in replies[-1]
    await deploy_when_green()
    assert deploys == []
    await harness.approve()
    assert deploys == [("billing", "4f2a")]
    assert harness.state.ext["score:approved"]["value"] == 1
    await harness.advance(timedelta(days=30))

    # April: nobody answers, so nothing is deployed.
    await deploy_when_green()
    harness.select("assistant", "DUANN")
    await harness.advance(timedelta(days=30))
    assert (len(deploys), posts[-1]["outcome"]) == (1, "Expired: nobody answered in time.")

    assert sum("Plan the week." in text and "<reminder" in text for text in replies) == 13
    times = [m.text for m in harness.state.messages if m.text.startswith("<clock>")][1:]
    assert [time for time in times if "Monday" not in time or " 09:00+" not in time] == []
    assert len(times) == 13  # the clocks went forward on 29 March
