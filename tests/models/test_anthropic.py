import pytest
from msgspec.structs import replace

from support.agents import add, event, on
from support.providers import KEY, Chunks, Fail, Refusal, Say, check_anthropic
from wakeloop import Agent, Message, Patch, run
from wakeloop.models import Price
from wakeloop.testing import Harness

ADD = ("add", {"a": 1, "b": 2})


def harness(providers, *hooks, **options):
    model = providers.model("anthropic", **options)
    return Harness(Agent("agent", model=model, system="Be brief.", tools=[add], hooks=hooks))


def thoughts(request):
    blocks = [block for message in request["messages"] for block in message["content"]]
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


async def test_caching_is_on_unless_turned_off(providers):
    providers.script("a", "b")
    await harness(providers).send("go")
    await harness(providers, cache=False, options={"output_config": {"effort": "low"}}).send("go")
    cached, plain = providers.requests
    assert cached["cache_control"] == cached["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert ("cache_control" in str(plain), plain["output_config"]) == (False, {"effort": "low"})


async def test_thinking_is_replayed_up_to_an_edit_and_dropped_after_it(providers):
    providers.script(*(Say(f"answer {n}", thinking=f"thought {n}") for n in range(5)))
    edit = on("event", lambda s: Patch(messages=[*s.messages[:2], "edited", *s.messages[3:]]))
    h = harness(providers, edit)
    for question in "abc":
        await h.send(question)
    await h.push(event())
    await h.send("d")
    await h.send("e")
    assert thoughts(providers.requests[2]) == ["thought 0", "thought 1"]
    assert thoughts(providers.requests[4]) == ["thought 0", "thought 3"]

    providers.requests[2]["system"][0]["text"] = "edited"  # the stand-in would have noticed
    with pytest.raises(Refusal, match="different conversation"):
        check_anthropic(providers.requests[2])


async def test_an_answer_that_a_hook_redacted_does_not_come_back(providers):
    providers.script(Say("the code is 1234", thinking="it is 1234"), "ok")
    redact = on("event", lambda s: Patch(messages=[s.messages[0], replace(s.last, content="-")]))
    h = harness(providers, redact)
    await h.send("code?")
    await h.push(event())
    await h.send("again")
    assert "1234" not in str(providers.requests[1])


async def test_thinking_that_the_api_refuses_anyway_is_dropped_for_good(providers):
    refusal = Fail(400, "thinking block is bound to a different conversation")
    providers.script(Say("a", thinking="old"), refusal, Say("b", thinking="new"), "c")
    h = harness(providers)
    for question in "123":
        state = await h.send(question)
    assert [thoughts(request) for request in providers.requests] == [[], ["old"], [], ["new"]]
    assert state.result.text == "c"


async def test_a_paused_turn_is_continued_into_one_answer(providers):
    providers.allow_prefill = True
    providers.script(Say("one ", stop="pause_turn"), "two")
    state = await harness(providers).send("go")
    assert providers.requests[1]["messages"][-1]["content"] == [{"type": "text", "text": "one "}]
    assert (state.result.text, state.result.turns, state.usage.output_tokens) == ("one two", 1, 40)


@pytest.mark.parametrize(
    ("stop", "status", "kind"),
    [
        ("stop_sequence", "idle", None),
        ("model_context_window_exceeded", "failed", "context_overflow"),
        ("schema_enforcement_failed", "waiting", None),
        ("a_new_reason", "failed", "a_new_reason"),
    ],
)
async def test_only_a_whole_answer_is_kept(providers, stop, status, kind):
    providers.script(Say("text", stop=stop))
    state = await harness(providers).send("go")
    assert (state.status, state.error and state.error.kind) == (status, kind)
    assert len(state.messages) == (2 if status == "idle" else 1)


@pytest.mark.parametrize("name", ["claude-opus-5-5", "anthropic:claude-opus-5-5"])
async def test_a_name_takes_its_key_and_address_from_the_environment(providers, monkeypatch, name):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", providers.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    providers.script("hello")
    assert (await run("go", model=name)).text == "hello"
    assert providers.requests[0]["model"] == "claude-opus-5-5"
    assert KEY in str(providers.headers[0])


async def test_thinking_stays_out_after_a_reset_that_the_first_release_stored(providers):
    providers.script(Say("a", thinking="old"), "c")
    reset = Message("assistant", content="b", native={"anthropic": {"reset": True}})
    h = harness(providers, on("event", Patch(inject=["2", reset])))
    await h.send("1")
    await h.push(event())
    await h.send("3")
    assert thoughts(providers.requests[1]) == []


def answer_that_used(**usage):
    return Chunks(
        [
            {"type": "message_start", "message": {"usage": usage}},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "text", "text": "ok"},
            },
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        ]
    )


@pytest.mark.parametrize(
    ("price", "usd"), [(None, 0.8 + 0.25), (Price(input=1, output=1, cache_write=1.25), 0.2625)]
)
async def test_the_one_hour_cache_marks_every_block_and_costs_twice_the_input(
    providers, price, usd
):
    written = {"ephemeral_1h_input_tokens": 100_000, "ephemeral_5m_input_tokens": 50_000}
    providers.script(answer_that_used(cache_creation_input_tokens=150_000, cache_creation=written))
    hour = {"type": "ephemeral", "ttl": "1h"}
    state = await harness(providers, options={"cache_control": hour}, price=price).send("go")
    (request,) = providers.requests
    assert request["cache_control"] == request["system"][0]["cache_control"] == hour
    assert (state.usage.usd, state.usage.cache_write_tokens) == (pytest.approx(usd), 150_000)


async def test_web_searches_are_priced(providers):
    providers.script(answer_that_used(server_tool_use={"web_search_requests": 3}))
    assert (await harness(providers).send("go")).usage.usd == pytest.approx(0.03)


async def test_arguments_are_streamed_unless_a_gateway_refuses_that(providers):
    refusal = Fail(400, "tools.0.custom.eager_input_streaming: Extra inputs are not permitted")
    providers.script("a", refusal, "b", "c")
    h = harness(providers)
    for question in "123":
        await h.send(question)
    eager = [request["tools"][0].get("eager_input_streaming") for request in providers.requests]
    assert eager == [True, True, None, None]


async def test_the_last_block_is_marked_where_automatic_caching_is_refused(providers):
    providers.script(Fail(400, "cache_control: Extra inputs are not permitted"), "ok")
    await harness(providers).send("go")
    request = providers.requests[1]
    assert "cache_control" not in request
    assert request["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
