"""A rendering that is kept and added to is the same as one made from nothing."""

import random

import pytest
from msgspec.structs import replace

from wakeloop import Message, ToolCall, ToolSpec, image
from wakeloop._core.messages import result_of
from wakeloop.models import ModelRequest, _rendering
from wakeloop.models._anthropic_format import Conversation
from wakeloop.models._chat_format import Chat
from wakeloop.models._dialects import Dialect
from wakeloop.models._media import fingerprint
from wakeloop.models._rendering import Plan
from wakeloop.models._responses_format import Responses

PICTURE = image(b"\x89PNG\r\n\x1a\n")
REASONED = {"openai": {"model": "small", "reasoning_details": [{"type": "reasoning.text"}]}}


PLAN = Plan("host small", Dialect(takes_user_after_tool=False))


@pytest.fixture(params=[Conversation, Chat, Responses])
def render(request):
    async def as_json(messages, **fields):
        asked = ModelRequest(messages=messages, **fields)
        new = Conversation(PLAN, asked) if request.param is Conversation else request.param(PLAN)
        return [bytes(each) for each in (await new.of(messages)).messages]

    return as_json


async def next_messages(rng, request, n):
    if rng.random() < 0.3:
        return [Message("user", content=rng.choice([f"note {n}", ["look", PICTURE]]))]
    thinking = [{"type": "thinking", "thinking": "hm", "signature": "s"}] * rng.randrange(2)
    calls = [
        {"type": "tool_use", "id": f"call_{k}--{n:020x}", "name": "look", "input": {"n": 1}}
        for k in range(rng.randrange(3))
    ]
    refused = frozenset([fingerprint(PICTURE["data"])] * (rng.random() < 0.03))
    plan = replace(PLAN, without_replay=rng.random() < 0.1, without_media=refused)
    asked = await Conversation(plan, request).of(request.messages)
    answer = asked.answer([*thinking, {"type": "text", "text": f"answer {n}"}, *calls])
    answer = replace(answer, native={**answer.native, **rng.choice([{}, REASONED])})
    answer = plan.recorded_in(answer)
    return [answer, *(result_of(c, rng.choice(["", "ok", [PICTURE]])) for c in answer.tool_calls)]


@pytest.mark.parametrize("seed", range(10))
async def test_growth_and_edits_render_as_they_would_from_nothing(render, seed):
    rng, messages, fields = random.Random(seed), [], {}
    for n in range(60):
        copies = [replace(message) for message in messages]  # which no rendering knows
        messages += await next_messages(rng, ModelRequest(messages=copies, **fields), n)
        at = rng.randrange(len(messages))
        match rng.randrange(25):
            case 0:
                messages[at] = replace(messages[at], content="edited")
            case 1 if messages[at].role != "tool":
                del messages[at:]
            case 2:
                fields = {"system": f"system {n}", "tools": [ToolSpec(f"tool_{n}")]}
        assert await render(messages, **fields) == await render(
            [replace(m) for m in messages], **fields
        )


async def test_an_edit_that_python_takes_for_equal_is_sent(render):
    question = Message("user", content="go")
    for value, sent in ((1, b"1"), (True, b"true")):
        call = ToolCall("set", args={"on": value}, id="c")
        answer = Message("assistant", tool_calls=[call])
        assert b":" + sent + b"}" in (await render([question, answer, result_of(call, "ok")]))[1]


def talk(turns, text="hello"):
    return [Message(role, content=text) for _ in range(turns) for role in ("assistant", "user")]


@pytest.fixture
def encoded(monkeypatch):
    values, encode = [], _rendering.encode
    monkeypatch.setattr(_rendering, "encode", lambda value: values.append(value) or encode(value))
    return values


async def test_only_the_end_of_a_transcript_that_has_grown_is_encoded(render, encoded):
    await render(messages := talk(100))
    encoded.clear()
    await render(messages + talk(1))
    assert len(encoded) == 3


async def test_the_renderings_that_were_used_longest_ago_make_room(render, encoded, monkeypatch):
    monkeypatch.setattr(_rendering, "_kept", _rendering._Cache(50_000))
    first, second, third = (talk(10, "x" * 700) for _ in range(3))
    costs = []
    for messages in (first, second, first, third, first, second):
        encoded.clear()
        await render(messages)
        costs.append(len(encoded))
    assert costs == [21, 21, 1, 21, 1, 21]
