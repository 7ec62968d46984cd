"""A value of the wrong type, in anything that users' code hands over, never reaches the log.

It is converted, or the hook, tool or model call fails. Either way the instance can be read again.
"""

from functools import partial

import pytest

from support.agents import add, call, harness, on
from wakeloop import (
    Agent,
    Approve,
    Deferred,
    Deny,
    Event,
    Hold,
    Hook,
    Message,
    ModelError,
    Patch,
    Send,
    SetupError,
    ToolCall,
    ToolSpec,
    Usage,
    complete,
)
from wakeloop._store.journal import Journal
from wakeloop.models import Model, ModelReply
from wakeloop.testing import Harness

WRONG = [None, 1, 12.0, 1.5, float("nan"), 10**30, "text", "\ud800", [1], {"a": 1}, object()]


def variants(kind, **sound):
    """For each field and wrong value, a function that makes one with that value."""
    fields = getattr(kind, "__struct_fields__", ("kind", "retryable", "retry_after", "max_tokens"))
    return [partial(kind, **{**sound, field: value}) for field in fields for value in WRONG]


async def assert_readable(h, made):
    await h.send("go")
    cold = (await Journal(h._store).load(h._address)).instance
    assert cold.view() == h.state, made
    assert not h._store._instances[h._address].pending, made


def asking(tool_call):
    return Message("assistant", tool_calls=[tool_call])


IN_A_PATCH = {
    "patch": (variants(Patch), lambda patch: patch),
    "inject": (variants(Message, role="user", content="x"), lambda m: Patch(inject=m)),
    "messages": (variants(Message, role="user", content="x"), lambda m: Patch(messages=[m])),
    "call": (variants(ToolCall, name="add"), lambda c: Patch(inject=asking(c))),
    "tools": (variants(ToolSpec, name="add"), lambda spec: Patch(tools=[spec])),
    "event": (variants(Event), lambda event: Patch(emit=Send(event, key="other"))),
    "inbox": (variants(Event), lambda event: Patch(ext={"inbox": [event]})),
    "send": (variants(Send, event=Event(), key="other"), lambda send: Patch(emit=send)),
}


@pytest.mark.parametrize(("makers", "patch"), IN_A_PATCH.values(), ids=IN_A_PATCH)
async def test_in_a_hooks_patch(makers, patch):
    for make in makers:

        def hook(s, make=make):
            return patch(make()) if (s.key, s.seq) == ("test", 0) else None

        await assert_readable(harness(None, hook), make)


async def test_in_a_ruling():
    for make in (*variants(Deny), *variants(Hold), *variants(Approve)):
        gate = on("response", lambda s, make=make: Patch(calls={c.id: make() for c in s.calls}))
        await assert_readable(harness([call(a=1, b=2), "ok"], gate), make)


async def test_in_what_a_tool_returns():
    makers = variants(Deferred)

    async def later() -> Deferred:
        """Answer later."""
        return makers.pop()()

    while makers:
        await assert_readable(harness([call("later"), "ok"], tools=[later]), makers[-1])


class Custom(Model):
    """Its first answer is what `first` makes of the stream."""

    name = "custom"

    def __init__(self, first):
        self._answers = [first]

    async def respond(self, request, stream):
        reply = self._answers and self._answers.pop()(stream)
        return reply or ModelReply(Message("assistant", content="ok"))


def reporting(usage, stream):
    stream.usage = usage


def raising(error, stream):
    raise error


OK = Message("assistant", content="ok")
FROM_A_MODEL = {
    "usage": (variants(Usage), reporting),
    "reply": (variants(ModelReply, message=OK), lambda reply, _: reply),
    "message": (variants(Message, role="assistant", content="x"), lambda m, _: ModelReply(m)),
    "call": (variants(ToolCall, name="add"), lambda c, _: ModelReply(asking(c))),
    "error": (variants(partial(ModelError, "no"), retryable=True), raising),
}


@pytest.mark.parametrize(("makers", "answer"), FROM_A_MODEL.values(), ids=FROM_A_MODEL)
async def test_in_a_models_answer(makers, answer):
    for make in makers:
        model = Custom(lambda stream, make=make: answer(make(), stream))
        await assert_readable(Harness(Agent("agent", model=model, tools=[add])), make)


async def test_in_the_usage_of_a_hooks_own_call():
    for make in variants(Usage):
        model = Custom(lambda stream, make=make: reporting(make(), stream))

        async def hook(s, model=model):
            if s.seq == 0:
                await complete("Which?", model=model)

        await assert_readable(harness(None, hook), make)


def test_a_name_that_is_no_text_is_refused_at_set_up():
    with pytest.raises(SetupError, match="name is a string"):
        Hook(lambda s: None, name=3)
    model = Custom(None)
    model.name = None
    with pytest.raises(SetupError, match="needs a `name`"):
        Agent("agent", model=model)


async def test_a_count_that_is_none_fails_the_call_and_says_which():
    h = Harness(Agent("agent", model=Custom(partial(reporting, Usage(input_tokens=None)))))
    await h.send("go")
    assert (h.state.status, h.state.error.kind) == ("failed", "model")
    assert "input_tokens" in h.state.reason
    assert "Use 0 if unknown" in h.state.reason


async def test_flags_and_whole_numbers_are_converted():
    hook = on("message", Patch(inject=Message("user", content="x", hidden=1, is_error=None)))
    model = Custom(partial(reporting, Usage(input_tokens=12.0)))
    h = Harness(Agent("agent", model=model, hooks=[hook]))
    await h.send("go")
    assert h.state.messages[1].hidden is True
    assert h.state.messages[1].is_error is False
    assert repr(h.state.usage.input_tokens) == "12"
