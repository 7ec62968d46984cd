"""OpenAI's Responses API, and the choice between it and Chat Completions."""

import pytest

from support.agents import add, on
from support.providers import KEY, Chunks, Fail, Say, delta
from wakeloop import Agent, ModelError, Patch, SetupError, run
from wakeloop.models import OpenAICompatible
from wakeloop.testing import Harness

ADD = ("add", {"a": 1, "b": 2})
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
USE_RESPONSES = Fail(
    400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses."
)


@pytest.fixture(autouse=True)
def environment(providers, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{providers.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def types(request):
    return [item.get("type") or item["role"] for item in request["input"]]


async def test_reasoning_is_carried_through_a_tool_loop(providers):
    providers.script(Say("Adding.", [ADD], thinking=""), Say(calls=[ADD], thinking=""), "3")
    result = await run("go", model="openai:gpt-6.1-sol", system="Be brief.", tools=[add])
    request = providers.requests[2]
    assert (providers.paths, request["instructions"]) == ([RESPONSES] * 3, "Be brief.")
    call = ["function_call", "function_call_output"]
    assert types(request) == ["user", "reasoning", "message", *call, "reasoning", *call]
    assert (result.text, result.usage.unpriced_tokens) == ("3", 0)


async def test_reasoning_that_cannot_be_decrypted_is_left_out_from_then_on(providers):
    refusal = Fail(400, "The encrypted content could not be verified.")
    providers.script(Say("a", thinking=""), refusal, Say("b", thinking=""), "c")
    h = Harness(Agent("agent", model="openai:gpt-6.1-sol"))
    for question in "123":
        await h.send(question)
    assert [types(each).count("reasoning") for each in providers.requests] == [0, 1, 0, 1]


async def test_reasoning_that_came_without_its_content_is_not_referred_to(providers):
    providers.script(Fail(400, "Encrypted content is not supported with this model."))
    providers.script(Say(calls=[ADD], thinking=""), "3")
    await run("go", model=providers.model("responses"), tools=[add])
    assert types(providers.requests[2]) == ["user", "function_call", "function_call_output"]


async def test_another_model_gets_no_reasoning(providers):
    providers.script(Say(calls=[ADD], thinking=""), "3")
    switch = on("tool_result", Patch(model="openai:gpt-6-luna"))
    await run("go", model="openai:gpt-6.1-sol", tools=[add], hooks=[switch])
    assert "reasoning" not in types(providers.requests[1])


def completed(*items):
    return Chunks([{"type": "response.completed", "response": {"output": items}}])


def message(part, **fields):
    return {"type": "message", "role": "assistant", "content": [part], **fields}


async def test_remarks_before_the_final_answer_go_back_but_are_not_the_answer(providers):
    remark = message({"type": "output_text", "text": "Let me see."}, phase="commentary")
    final = message({"type": "output_text", "text": "No."}, phase="final_answer")
    providers.script(completed(remark, final), "ok")
    h = Harness(Agent("agent", model="openai:gpt-6.1-sol"))
    assert (await h.send("Refund?")).result.text == "No."
    await h.send("Why?")
    assert providers.requests[1]["input"][1:3] == [remark, final]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (completed(message({"type": "refusal", "refusal": "No."})), "refusal"),
        (Chunks([{"type": "error", "code": "insufficient_quota", "message": "No."}]), "billing"),
        (
            Chunks(
                [
                    {
                        "type": "response.failed",
                        "response": {"error": {"code": "context_length_exceeded"}},
                    }
                ]
            ),
            "context_overflow",
        ),
    ],
)
async def test_a_failure_inside_the_stream_has_its_kind(providers, answer, kind):
    providers.script(answer)
    state = await Harness(Agent("agent", model="openai:gpt-6.1-sol")).send("go")
    assert state.error.kind == kind


@pytest.mark.parametrize(
    "failure",
    [Fail(404), Fail(405), Fail(400), Fail(403), Fail(500), Chunks([delta("stop", content="?")])],
    ids=["404", "405", "400", "403", "500", "chat on every path"],
)
async def test_a_server_with_only_chat_completions_is_asked_for_responses_once(providers, failure):
    providers.rules.append(lambda body: "input" in body and failure)
    providers.script(Say(calls=[ADD]), "3")
    assert (await run("go", model="openai:gpt-5.6-terra", tools=[add])).text == "3"
    assert providers.paths == [RESPONSES, CHAT, CHAT]


async def test_a_server_that_asks_for_responses_gets_them_with_the_options_moved(providers):
    providers.rules.append(lambda body: "messages" in body and USE_RESPONSES)
    providers.script(Say(calls=[ADD]), "3")
    options = {
        "reasoning_effort": "low",
        "verbosity": "low",
        "response_format": {"type": "json_object"},
    }
    await run("go", model=providers.model("openai", options=options), tools=[add])
    assert providers.paths == [CHAT, RESPONSES, RESPONSES]
    request = providers.requests[2]
    assert request["reasoning"] == {"effort": "low"}
    assert request["text"] == {"verbosity": "low", "format": {"type": "json_object"}}


@pytest.mark.parametrize(
    "script",
    [[Fail(404), Fail(400, "Bad temperature")], [Fail(400, "Bad temperature"), USE_RESPONSES]],
)
async def test_the_error_is_that_of_the_api_which_the_server_has(providers, script):
    providers.script(*script)
    with pytest.raises(ModelError, match="Bad temperature"):
        await run("go", model="openai:gpt-6.1-sol")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("gpt-4o", {}), ("gpt-5", {"api": "chat"}), ("gpt-5", {"options": {"seed": 1}})],
)
async def test_what_needs_chat_completions_starts_there(providers, name, arguments):
    providers.script("ok")
    await run("go", model=OpenAICompatible(name, **arguments))
    assert providers.paths == [CHAT]


async def test_an_unknown_api_is_refused():
    with pytest.raises(SetupError, match="'chat' or 'responses'"):
        OpenAICompatible("gpt-5", api="completions")
