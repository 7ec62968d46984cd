"""Run with `pytest`. The real engine runs in memory, with a scripted model and no mail server."""

from datetime import timedelta
from pathlib import Path

import pytest

from wakeloop import Event, ToolCall
from wakeloop.testing import Harness, Scripted

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def start(*script):
    sent, app = [], Path(__file__).with_name("app.py")
    tools = {"mail_reply": lambda text: sent.append(text)}
    return Harness(app, model=Scripted(script), tools=tools, env={"MAIL_USER": "help@a.test"}), sent


def mail(text, **fields):
    return Event("mail.received", source="mail", key="thread-1", text=text, **fields)


def reply(text):
    return ToolCall("mail_reply", args={"text": text})


async def test_it_looks_things_up_and_sends_only_after_approval():
    harness, sent = start(
        ToolCall("skill", args={"name": "refunds"}),
        ToolCall("orders", args={"task": "Has 1002 shipped?"}),
        ToolCall("find_order", args={"number": 1002}),  # the sub-agent's two turns
        "It has not.",
        reply("You can still cancel."),
        "Done.",
    )

    state = await harness.route(mail("Can I cancel order 1002?"))
    rules, order = (m.text for m in state.messages if m.role == "tool")
    assert "full refund" in rules
    assert (order, state.status, sent) == ("It has not.", "waiting", [])

    await harness.approve()
    assert sent == ["You can still cancel."]


async def test_a_second_mail_makes_it_draft_again():
    harness, sent = start(reply("It is on its way."), reply("It is cancelled."), "Done.")

    await harness.route(mail("Where is my order?"))
    await harness.route(mail("Never mind, cancel it."))
    await harness.approve()

    assert sent == ["It is cancelled."]


async def test_it_follows_up_once_after_three_days_whatever_auto_replies_come():
    harness, sent = start(reply("Which order?"), "Done.", reply("Any news?"), "Done.")
    await harness.route(mail("My lamp is broken."))
    await harness.approve()

    assert await harness.route(mail("I am out of the office.", automated=True)) is None
    assert (await harness.advance(timedelta(days=2, hours=23))).status == "idle"
    await harness.advance(timedelta(hours=1))
    await harness.approve()

    assert (await harness.advance(timedelta(days=30))).status == "idle"
    assert sent == ["Which order?", "Any news?"]


async def test_an_answer_calls_the_follow_up_off():
    harness, _ = start(reply("Does it work now?"), "Done.", "That needs no reply.")
    await harness.route(mail("My lamp is broken."))
    assert "silence" in (await harness.approve()).timers

    assert (await harness.route(mail("It works, thanks."))).timers == {}


async def test_only_a_draft_that_is_sent_unchanged_scores():
    harness, _ = start(reply("No."), reply("Yes."), "Done.", reply("Bye."), "Done.")
    await harness.route(mail("Can I have a refund?"))
    states = [await harness.deny(), await harness.approve()]

    await harness.route(mail("Thanks."))
    states.append(await harness.approve(args={"text": "You are welcome."}))

    assert [state.ext["score:sent_as_drafted"]["value"] for state in states] == [0, 1, 0]
