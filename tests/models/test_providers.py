"""Each API, through their real SDKs, against a server that refuses what the real ones do."""

import base64
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from support import free_port, until
from support.agents import add, event, on, records
from support.providers import KEY, Chunks, Fail, Say, delta
from wakeloop import Agent, Message, ModelError, Patch, SetupError, Tool, ToolCall, image, run
from wakeloop.models import Anthropic, OpenAICompatible, Price
from wakeloop.testing import Harness

PNG = b"\x89PNG\r\n\x1a\n"
ADD = ("add", {"a": 1, "b": 2})


def room(request):
    return request.get("max_tokens") or request["max_output_tokens"]


@pytest.fixture(params=["anthropic", "openai", "responses", "bedrock", "vertex"])
def kind(request):
    return request.param


@pytest.fixture
def agent(providers, kind):
    def make(*hooks, tools=(add,), **options):
        model = providers.model(kind, **options)
        return Harness(Agent("agent", model=model, system="Be brief.", tools=tools, hooks=hooks))

    return make


async def test_a_tool_round_trip_with_its_usage_and_cost(providers, agent, kind):
    providers.script(Say("Adding.", [ADD, ADD]), Say("It is 3.", cached=1000))
    state = await agent(price=Price(input=10, output=100, cache_read=1)).send("1+2?")

    assert [m.text for m in state.messages] == ["1+2?", "Adding.", "3", "3", "It is 3."]
    usage = state.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (200, 40, 1000)
    assert (usage.usd, state.context_tokens) == (0.007, 1120)
    assert KEY in str(providers.headers[0]) or kind == "bedrock"  # which signs with it


async def test_a_known_model_has_its_list_price_and_an_unknown_one_is_not_free(providers):
    providers.script("a", "b")
    known, unknown = providers.model("anthropic"), providers.model("openai")
    assert (await run("go", model=known)).usage.usd == pytest.approx((100 * 4 + 20 * 20) / 1e6)
    assert (await run("go", model=unknown)).usage.unpriced_tokens == 120
    assert (known.priced, unknown.priced) == (True, False)


async def test_images_reach_the_model_from_users_and_tools(providers, agent):
    providers.script(Say(calls=[("shot", {}), ADD]), "A cat.")
    h = agent(tools=[add, Tool(lambda: image(PNG), name="shot")])
    await h.send(["What is this?", image(PNG), image("https://example.test/cat.png")])
    sent = str(providers.requests[1])
    assert (sent.count(base64.b64encode(PNG).decode()), sent.count("cat.png")) == (2, 1)


@pytest.mark.parametrize("cut", ["eof", "reset", "error", "stall"])
async def test_a_stream_that_breaks_is_tried_again_and_none_of_it_is_used(
    providers, agent, cut, monkeypatch
):
    monkeypatch.setenv("WAKELOOP_MAX_MODEL_SILENCE_SECONDS", "2" if cut == "stall" else "60")
    providers.script(Say("half", [ADD], cut=cut), "whole")
    h = agent()
    assert (await h.send("go")).status == "waiting"
    state = await h.advance(1)
    assert [m.text for m in state.messages] == ["go", "whole"]
    assert state.usage.tokens >= 120 + (cut != "reset")  # a reset may outrun the first events


async def test_an_answer_cut_at_max_tokens_runs_no_tool_and_gets_more_room(providers, agent):
    providers.script(Say(calls=[("add", '{"a": 1, "b": 2')], stop="max_tokens"), "whole")
    state = await agent(max_tokens=5000).send("go")
    assert [m.text for m in state.messages] == ["go", "whole"]
    assert list(map(room, providers.requests)) == [5000, 10_000]
    assert (state.usage.output_tokens, state.result.turns) == (40, 1)


async def test_an_answer_that_never_fits_fails_the_instance(providers, agent):
    providers.script(*[Say("and so on", stop="max_tokens")] * 3)
    state = await agent().send("go")
    assert (state.status, state.error.kind, len(state.messages)) == ("failed", "max_tokens", 1)


async def test_a_refusal_is_not_tried_again(providers, agent):
    providers.script(Say("I can", stop="refusal"))
    state = await agent().send("go")
    assert (state.error.kind, len(state.messages), len(providers.requests)) == ("refusal", 1, 1)


@pytest.mark.parametrize(
    "raw", ['{"a": 1,', "[1, 2]", "7", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800']
)
async def test_unreadable_arguments_get_an_error_and_do_not_poison_the_history(
    providers, agent, raw
):
    providers.script(Say(calls=[("add", raw), ADD]), "ok")
    state = await agent().send("go")
    assert (state.messages[2].is_error, raw in state.messages[2].text) == (True, True)
    assert (state.messages[3].text, state.outcome) == ("3", "answered")


@pytest.mark.parametrize("status", [429, 500, 529])
async def test_retry_after_is_honoured(providers, agent, status):
    providers.script(Fail(status, headers={"Retry-After": "300"}), "ok")
    h = agent()
    await h.send("go")
    assert ((await h.advance(299)).status, len(providers.requests)) == ("waiting", 1)
    assert (await h.advance(2)).result.text == "ok"


async def test_retry_after_may_be_a_date(providers, agent):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    providers.script(Fail(429, headers={"Retry-After": date}), "ok")
    h = agent()
    await h.send("go")
    assert (await h.advance(3400)).status == "waiting"
    assert (await h.advance(300)).status == "idle"


@pytest.mark.parametrize(
    ("failure", "error_kind"),
    [
        (Fail(401, f"invalid key {KEY}"), "auth"),
        (Fail(402), "billing"),
        (Fail(429, type="insufficient_quota"), "billing"),
        (Fail(400, "prompt is too long: 2000000 tokens"), "context_overflow"),
        (Fail(400, type="exceed_context_size_error"), "context_overflow"),
        (Fail(404), "request"),
        (Fail(200, "bad", "invalid_request_error"), "request"),
    ],
)
async def test_an_error_that_retries_cannot_cure_fails_at_once(
    providers, agent, kind, failure, error_kind, caplog
):
    if (kind, failure.status) == ("bedrock", 200):
        pytest.skip("Bedrock's errors have a status, or come as frames")
    providers.script(failure)
    h = agent()
    state = await h.send("go")
    assert (state.status, state.error.kind, len(providers.requests)) == ("failed", error_kind, 1)
    assert KEY not in str(await h.log()) + caplog.text


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
async def test_a_server_that_is_down_is_named(kind, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_MODEL_RETRIES", "0")
    provider = Anthropic if kind == "anthropic" else OpenAICompatible
    model = provider("m", base_url=f"http://127.0.0.1:{free_port()}", api_key=KEY)
    with pytest.raises(ModelError, match="Check that its server is up"):
        await run("go", model=model)


EDITS = {
    "system": Patch(system="Be thorough."),
    "blank system": Patch(system=" "),
    "section": Patch(sections={"note": "New."}),
    "no tools": Patch(tools=[]),
    "first message": lambda s: Patch(messages=["edited", *s.messages[1:]]),
    "drop the question": lambda s: Patch(messages=s.messages[1:]),
    "drop the call": lambda s: Patch(messages=[s.messages[0], *s.messages[2:]]),
    "drop the result": lambda s: Patch(messages=[*s.messages[:2], *s.messages[3:]]),
    "twice over": lambda s: Patch(messages=[*s.messages, *s.messages]),
    "blank messages": Patch(inject=["", [" "][0], Message("assistant"), "\ud800"]),
    "odd ids": Patch(inject=Message("assistant", tool_calls=[ToolCall("add", id="a:b.c")] * 2)),
}


@pytest.mark.parametrize("edit", EDITS)
async def test_no_edit_by_a_hook_yields_a_request_that_is_refused(providers, agent, edit):
    providers.script(Say(calls=[ADD], thinking="hm"), Say("3", thinking=""))
    providers.script(*[Say("ok", thinking="so")] * 3)
    h = agent(on("event", EDITS[edit]))
    await h.send("1+2?")
    await h.push(event())
    await h.send("And now?")
    assert (await h.send("And after that?")).result.text == "ok"


async def test_the_provider_can_change_in_the_middle_of_a_tool_loop(providers):
    first, second = providers.model("anthropic"), providers.model("openai")
    providers.script(*[Say(calls=[ADD], thinking="hm")] * 4, "done")
    switch = on("tool_result", lambda s: Patch(model=second if s.turn % 2 else first))
    result = await run("go", model=first, tools=[add], hooks=[switch])
    assert ["stream_options" in request for request in providers.requests] == [False, True] * 2 + [
        False
    ]
    assert result.text == "done"


async def test_an_empty_result_is_still_sent(providers, agent):
    providers.script(Say(calls=[("nothing", "")]), "ok")
    assert (
        await agent(tools=[Tool(lambda: None, name="nothing")]).send("go")
    ).outcome == "answered"


async def test_a_cancelled_call_still_counts_what_it_had_used(providers):
    providers.script(Say("half", cut="stall"))
    h = Harness(Agent("agent", model=providers.model("anthropic")))
    await h.send("go", wait=False)
    await until(lambda: h._engine.workers[0]._jobs.unreported_usage(h._instance))
    assert (await h.interrupt()).usage.input_tokens == 100
    assert len(await records(h, "usage")) == 1


async def test_a_hook_may_switch_to_the_same_model_with_more_room(agent, providers, kind):
    providers.script("ok")
    roomier = providers.model(kind, max_tokens=50_000)
    await agent(on("message", Patch(model=roomier)), max_tokens=100).send("go")
    assert room(providers.requests[0]) == 50_000


@pytest.mark.parametrize(
    "options",
    [
        {"price": {"input": 1, "output": 2}},
        {"max_tokens": 0},
        {"max_tokens": "4k"},
        {"options": "fast"},
        {"options": {"tools": "search"}},
    ],
)
async def test_an_option_that_would_fail_every_call_is_refused(providers, kind, options):
    with pytest.raises(SetupError, match=next(iter(options))):
        providers.model(kind, **options)


@pytest.mark.parametrize("raw", ["null", " ", '"{}"', "[]"])
async def test_a_tool_that_needs_no_arguments_runs_however_none_are_written(providers, agent, raw):
    providers.script(Say(calls=[("ping", raw)]), "ok")
    state = await agent(tools=[Tool(lambda: "pong", name="ping")]).send("go")
    assert state.messages[2].text == "pong"


@pytest.mark.parametrize("given", [None, [], [{"type": "search", "name": "search"}]])
async def test_options_add_to_the_agents_tools(providers, agent, kind, given):
    if given and kind == "openai":
        given = [
            {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}
        ]
    providers.script("ok")
    await agent(options={"tools": given}).send("go")
    names = [tool.get("function", tool)["name"] for tool in providers.requests[0]["tools"]]
    assert names == ["add", "search"][: 1 + bool(given)]


ARGUMENTS = '{"a": 1, "b": 2}'
CALL = {"type": "function_call", "call_id": "c", "name": "add", "arguments": ARGUMENTS}
USE = {"type": "tool_use", "id": "c", "name": "add", "input": {}}
PAUSE_IN_A_CALL = {
    "anthropic": [
        {"type": "content_block_start", "index": 0, "content_block": USE},
        1.5,
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": ARGUMENTS},
        },
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ],
    "openai": [
        delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "add"}}]),
        1.5,
        delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS}}]),
    ],
    "responses": [
        {"type": "response.output_item.added", "item": CALL},
        1.5,
        {"type": "response.completed", "response": {"output": [CALL]}},
    ],
}


@pytest.mark.parametrize("kind", PAUSE_IN_A_CALL)
async def test_a_pause_in_a_calls_arguments_is_not_silence(providers, agent, kind, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_MODEL_SILENCE_SECONDS", "1")
    providers.script(Chunks(PAUSE_IN_A_CALL[kind]), "ok")
    assert [m.text for m in (await agent().send("go")).messages] == ["go", "", "3", "ok"]
