"""Each short name, against a server that enforces its vendor's rules."""

import re
from itertools import pairwise

import pytest
from msgspec.structs import replace

from support.agents import add, on
from support.providers import KEY, Chunks, Fail, Say, delta
from wakeloop import Agent, Message, Patch, SetupError, ToolCall, run
from wakeloop.models import Azure, Gemini, OpenAICompatible
from wakeloop.testing import Harness

SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Add them."}]}


def answers(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def calls(body):
    return [call for answer in answers(body) for call in answer.get("tool_calls", ())]


def gemini(body):
    accepted = (SIGNED, {"google": {"thought_signature": "skip_thought_signature_validator"}})
    firsts = [answer["tool_calls"][0] for answer in answers(body) if "tool_calls" in answer]
    if any(call.get("extra_content") not in accepted for call in firsts):
        message = "Function call is missing a thought_signature in functionCall parts."
        return Fail(400, body=[{"error": {"code": 400, "message": message}}])


def deepseek(body):
    if not all(answer.get("reasoning_content") for answer in answers(body)):
        return Fail(
            400, "The reasoning_content in the thinking mode must be passed back to the API."
        )


def mistral(body):
    roles = [message["role"] for message in body["messages"]]
    if "stream_options" in body:
        detail = [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]
        return Fail(422, body={"object": "error", "message": {"detail": detail}})
    if ("tool", "user") in pairwise(roles):
        return Fail(400, body={"message": "Unexpected role 'user' after role 'tool'"})
    for call in calls(body):
        if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
            return Fail(
                400, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            )


def azure(body):
    if "max_tokens" in body:
        return Fail(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")


def call(id, index=0, **fields):
    function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
    return delta(tool_calls=[{"index": index, "id": id, "function": function, **fields}])


# The rule, a first answer, and what must come back of it.
VENDORS = {
    "gemini": (
        gemini,
        [call("function-call-123456789", extra_content=SIGNED), call("function-call-2", 1)],
        lambda body: [each.get("extra_content") for each in calls(body)[:2]] == [SIGNED, None],
    ),
    "deepseek": (
        deepseek,
        [delta(reasoning_content="Add "), delta(reasoning_content="them."), call("call_00_a")],
        lambda body: answers(body)[0]["reasoning_content"] == "Add them.",
    ),
    "mistral": (
        mistral,
        [
            delta(content=[THOUGHT]),
            delta(content=[{"type": "text", "text": "So."}]),
            call("abcDEF123"),
        ],
        lambda body: (
            (answers(body)[0]["content"], calls(body)[0]["id"])
            == ([THOUGHT, {"type": "text", "text": "So."}], "abcDEF123")
        ),
    ),
    "azure": (azure, [call("call_a")], lambda body: calls(body)[0]["id"] == "call_a"),
}


def interfere(s):
    """Add a call that the model never made, then a user's message straight after its result."""
    if s.change.kind == "tool_result" and s.turn == 1 and not (s.calls or s.running):
        if s.change.call.args["a"] == 1:
            own = ToolCall("add", args={"a": 5, "b": 5})
            return Patch(inject=Message("assistant", tool_calls=[own]))
        return Patch(inject="There is news.")


@pytest.fixture
def environment(providers, monkeypatch):
    for vendor in ("GEMINI", "DEEPSEEK", "MISTRAL"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", f"{providers.url}/v1")
        monkeypatch.setenv(f"{vendor}_API_KEY", f"{KEY}-{vendor.lower()}")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{providers.url}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", f"{KEY}-azure")


@pytest.mark.usefixtures("environment")
@pytest.mark.parametrize("vendor", VENDORS)
async def test_a_short_name_keeps_its_vendors_rules_from_the_first_request(providers, vendor):
    rule, chunks, came_back = VENDORS[vendor]
    providers.rules.append(rule)
    providers.script(Chunks([*chunks, delta("tool_calls")]), Say("cut", stop="max_tokens"), "3")

    result = await run("1+2?", model=f"{vendor}:big", tools=[add], hooks=[interfere])

    assert (result.text, len(providers.requests)) == ("3", 3)
    assert [m.text for m in result.state.messages[-3:]] == ["10", "There is news.", "3"]
    assert came_back(providers.requests[-1])
    assert providers.headers[0]["Authorization"] == f"Bearer {KEY}-{vendor}"


@pytest.mark.parametrize("vendor", VENDORS)
async def test_behind_a_gateway_a_vendors_rules_are_learned_once(providers, vendor):
    rule, chunks, came_back = VENDORS[vendor]
    providers.rules.append(rule)
    model, counts = providers.model("openai", max_tokens=99), []
    for _ in range(2):
        providers.requests.clear()
        providers.script(Chunks([*chunks, delta("tool_calls")]), "3")
        assert (await run("1+2?", model=model, tools=[add], hooks=[interfere])).text == "3"
        assert came_back(providers.requests[-1])
        counts.append(len(providers.requests))
    assert counts[0] > counts[1] == 2
    assert model == providers.model("openai", max_tokens=99)


async def test_ids_that_cannot_be_stored_go_back_as_the_server_gave_them(providers):
    ids = ["functions.add:0", "functions.add:1"]
    providers.script(*(Chunks([call(id), delta("tool_calls")]) for id in ids), "3")
    await run("go", model=providers.model("openai"), tools=[add])
    assert [each["id"] for each in calls(providers.requests[2])] == ids


def thinking_answer():
    own = call("functions.add:0", extra_content=SIGNED)
    return Chunks([delta(reasoning_content="Secret."), delta(content="So."), own, delta("stop")])


@pytest.mark.parametrize("kind", ["openai", "responses", "anthropic"])
async def test_what_one_server_sent_goes_to_no_other(providers, kind):
    providers.script(thinking_answer(), "3")
    switch = on("tool_result", Patch(model=providers.model(kind, "other")))
    await run("go", model=providers.model("openai"), tools=[add], hooks=[switch])
    assert not re.search("Secret|signature|functions.add", str(providers.requests[1]))


async def test_reasoning_does_not_bring_back_an_answer_that_a_hook_redacted(providers):
    providers.script(thinking_answer(), "3")

    def redacted(s):
        return Patch(messages=[replace(m, content="-") for m in s.messages])

    await run(
        "go", model=providers.model("openai"), tools=[add], hooks=[on("tool_result", redacted)]
    )
    assert "Secret" not in str(providers.requests[1])


async def test_reasoning_that_its_own_server_refuses_stays_out(providers):
    providers.script(
        thinking_answer(), Fail(400, "property 'reasoning_content' is unsupported"), "3", "4"
    )
    h = Harness(Agent("agent", model=providers.model("openai"), tools=[add]))
    await h.send("go")
    await h.send("more")
    assert ["Secret" in str(each) for each in providers.requests] == [False, True, False, False]


async def test_reasoning_that_is_counted_only_in_the_total_is_paid_for(providers):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    providers.script(Chunks([delta("stop", content="ok"), {"usage": usage}]))
    assert (await run("go", model=providers.model("openai"))).usage.output_tokens == 105


@pytest.mark.usefixtures("environment")
async def test_azure_takes_a_reasoning_model_through_responses(providers):
    providers.script(Say(calls=[("add", {"a": 1, "b": 2})], thinking=""), "3")
    result = await run("go", model="azure:gpt-5.6-terra", tools=[add])
    assert providers.paths == ["/openai/v1/responses"] * 2
    assert (providers.headers[0]["api-key"], result.usage.unpriced_tokens) == (f"{KEY}-azure", 0)


@pytest.mark.parametrize(
    ("make", "missing"),
    [
        (lambda: Gemini("g"), "GEMINI_API_KEY"),
        (lambda: Azure("d", api_key=KEY), "AZURE_OPENAI_ENDPOINT"),
        (lambda: OpenAICompatible("m", base_url="https://api.mistral.ai/v1"), "MISTRAL_API_KEY"),
    ],
)
def test_a_missing_setting_is_named(make, missing, monkeypatch):
    for name in (missing, "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SetupError, match=missing):
        make().check()
