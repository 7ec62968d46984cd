"""The ways in which OpenAI-compatible servers differ."""

import json

import pytest

from support.agents import add, on
from support.providers import KEY, Chunks, Say, delta
from wakeloop import Message, Patch, Tool, ToolContext, run
from wakeloop.models import OpenAICompatible


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


ONE, TWO = '{"a": 1, "b": 0}', '{"a": 2, "b": 0}'
QUIRKS = {
    "no index": [piece(ONE[:5], "add", id="x"), piece(ONE[5:]), piece(TWO, "add", id="y")],
    "index 0 for all": [piece(ONE, "add", id="x", index=0), piece(TWO, "add", id="y", index=0)],
    "no id": [piece(ONE, "add", index=0), piece(TWO, "add", index=1)],
    "no id and no index": [piece(ONE, "add"), piece(TWO, "add")],
    "one id for all": [
        piece(ONE, "add", id="a.b:0", index=0),
        piece(TWO, "add", id="a.b:0", index=1),
    ],
    "objects": [piece({"a": 1, "b": 0}, "add", index=0), piece({"a": 2, "b": 0}, "add", index=1)],
    "interleaved, with the name repeated": [
        piece(ONE[:5], "add", id="x", index=0),
        piece(TWO[:5], "add", id="y", index=1),
        piece(ONE[5:], "add", id="x", index=0),
        piece(TWO[5:], index=1),
    ],
}


@pytest.mark.parametrize("quirk", QUIRKS)
async def test_calls_are_put_together_however_they_are_streamed(providers, quirk):
    providers.script(Chunks([*QUIRKS[quirk], delta("stop")]), "ok")
    result = await run("go", model=providers.model("openai"), tools=[add])
    assert [m.text for m in result.state.messages if m.role == "tool"] == ["1", "2"]
    assert result.usage.output_tokens > 20  # estimated where the server gave none


async def test_call_ids_are_unique_even_if_the_server_numbers_them_from_zero(providers):
    ids = []

    def note(context: ToolContext):
        ids.append(context.call_id)

    for _ in range(2):
        providers.script(Say(calls=[("note", {})]), Say(calls=[("note", {})]), "ok")
        await run("go", model=providers.model("openai"), tools=[Tool(note)])
    assert len(set(ids)) == 4
    assert providers.requests[1]["messages"][-1]["tool_call_id"] == "call_0"


async def test_openrouter_reports_its_cost_and_gets_its_reasoning_back(providers, monkeypatch):
    monkeypatch.setenv("OPENROUTER_BASE_URL", f"{providers.url}/v1")
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    thought = {"type": "reasoning.text", "index": 0}
    chunks = [
        delta(reasoning_details=[{**thought, **part}])
        for part in ({"text": "a"}, {"text": "b", "signature": "s"})
    ]
    chunks += [piece(ONE, "add", id="x", index=0), delta("tool_calls")]
    providers.script(
        Chunks([*chunks, {"choices": [], "usage": {"prompt_tokens": 5, "cost": 0.25}}]), "ok"
    )

    result = await run("go", model="openrouter:anthropic/small", tools=[add])

    assert result.usage.usd == 0.25
    assert providers.requests[0]["cache_control"] == {"type": "ephemeral"}
    assert providers.requests[1]["messages"][1]["reasoning_details"] == [
        {**thought, "text": "ab", "signature": "s"}
    ]


async def test_ollama_needs_no_key_and_costs_nothing(providers, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", providers.url.removeprefix("http://"))
    providers.script("hello")
    result = await run("go", model="ollama:qwen3:4b")
    assert (providers.requests[0]["model"], result.usage.unpriced_tokens) == ("qwen3:4b", 0)


async def test_openais_key_goes_to_no_other_server(providers, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    providers.script("a", "b")
    await run("go", model=OpenAICompatible("local", base_url=f"{providers.url}/v1"))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{providers.url}/v1")
    await run("go", model="openai:small")
    assert [KEY in headers["authorization"] for headers in providers.headers] == [False, True]


@pytest.mark.parametrize(
    ("raw", "results"),
    [
        (ONE + TWO, ["1", "2"]),
        (f"{ONE}\n{TWO}\n", ["1", "2"]),
        ("{}" + ONE, ["1"]),
        (ONE + ONE, ["1"]),
        (json.dumps(ONE), ["1"]),
    ],
    ids=["two objects", "two lines", "an empty object first", "repeated", "encoded twice"],
)
async def test_each_object_in_one_calls_arguments_runs_once(providers, raw, results):
    providers.script(Say(calls=[("add", raw)]), "ok")
    result = await run("go", model=providers.model("openai"), tools=[add])
    assert [m.text for m in result.state.messages if m.role == "tool"] == results


async def test_a_whole_object_and_a_broken_one_run_nothing(providers):
    providers.script(Say(calls=[("add", ONE + TWO[:5])]), "ok")
    result = await run("go", model=providers.model("openai"), tools=[add])
    assert [m.is_error for m in result.state.messages if m.role == "tool"] == [True]


async def test_reasoning_details_that_the_first_release_stored_go_back(providers):
    details = [{"type": "reasoning.text", "text": "hm"}]
    native = {"openai": {"model": "small", "reasoning_details": details}}
    past = ["a", Message("assistant", content="b", native=native), "c"]
    providers.script("ok")
    await run("c", model=providers.model("openai"), hooks=[on("message", Patch(messages=past))])
    assert providers.requests[0]["messages"][1]["reasoning_details"] == details
