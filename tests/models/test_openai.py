"""The ways in which OpenAI-compatible servers differ."""

import pytest

from support.agents import add
from support.providers import KEY, Chunks, Say, delta
from wakeloop import Tool, ToolContext, run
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
