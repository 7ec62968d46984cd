import anyio
import pytest

from wakeloop import Agent, App, Event, Route, SetupError, ToolCall, run
from wakeloop._agent.compiled import AppSettings, compile_agents
from wakeloop._config import Limits
from wakeloop._history.backtest import backtest
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import deliver, stale_guard, untrusted_guard, wait_for
from wakeloop_sources import Webhook

pytestmark = pytest.mark.anyio

CI = Webhook(name="ci", secret="secret-for-tests")
CHAT = Webhook(name="chat", secret="secret-for-tests")


def wait(**args):
    return ToolCall("wait_for_event", args={"types": ["run.*"], "facts": {"sha": "abc"}, **args})


def finished(text="passed", sha="abc", **more):
    return Event("run.done", source="ci", text=text, facts={"sha": sha}, automated=True, **more)


def agent(script, *hooks, tools=(), **options):
    hooks = [deliver(), wait_for(CI, **options), *hooks]
    return Agent("dev", model=Scripted(script), tools=tools, hooks=hooks)


def results(state):
    return [message.text for message in state.messages if message.role == "tool"]


async def test_a_match_wakes_the_model_and_leaves_nothing_behind():
    h = Harness(dev := agent([wait(), "It passed."]))
    assert (await h.send("Tell me when CI ends.")).status == "waiting"
    assert not h._engine.workers
    assert await h.route(finished(sha="other")) is None

    s = await h.route(finished())

    assert s.result.text == "It passed."
    assert '<event source="ci" type="run.done">\npassed' in results(s)[0]
    assert (s.subscriptions, s.timers, s.inbox) == ({}, {}, [])
    assert len(dev.model.requests) == 2
    assert await h.route(finished()) is None


async def test_every_waiter_hears_a_match():
    h = Harness(agent(lambda request: wait() if len(request.messages) == 1 else "Done."))
    keys = [str(number) for number in range(70)]  # more than are served before the sender's answer
    for key in keys:
        h.select("dev", key)
        await h.send("Wait.")
    await h.route(finished())
    assert {h.select("dev", key).outcome for key in keys} == {"answered"}


@pytest.mark.parametrize(
    ("args", "event", "matches"),
    [
        ({"facts": {"number": "7"}}, {"facts": {"number": 7}}, True),
        ({"facts": {"number": 7.0, "sum": 2}}, {"facts": {"number": 7, "sum": 2.0}}, True),
        ({"facts": {"size": 1e300}}, {"facts": {"size": 1e300}}, True),
        ({"facts": {"labels": "bug"}}, {"facts": {"labels": ["ui", "bug"]}}, True),
        ({"facts": {"order": 7}}, {"data": {"order": 7}}, True),
        ({"facts": {"key": "db 1"}}, {"key": "db 1"}, True),
        ({"facts": {"a": 1, "b": 2}}, {"facts": {"a": 1, "b": None}}, False),
        ({"facts": {}, "types": ["*.done"]}, {}, True),
        ({"facts": {}, "types": ["run.done", "r*"]}, {}, True),
        ({"facts": {}, "types": ["run.s*"]}, {}, False),
        ({"facts": {}, "types": ["run"]}, {}, False),
        ({"facts": None, "types": None}, {}, True),
    ],
)
async def test_what_matches(args, event, matches):
    h = Harness(agent([wait(**args), "Done."]))
    await h.send("Wait.")
    await h.route(Event("run.done", source="ci", **event))
    assert h.state.status == ("idle" if matches else "waiting")


async def test_a_timeout_is_an_ordinary_result():
    h = Harness(agent([wait(timeout_seconds=60), "It is late."]))
    await h.send("Wait.")
    assert (await h.advance(59)).status == "waiting"
    s = await h.advance(1)
    assert (s.messages[2].text, s.messages[2].is_error) == ("No such event came in time.", False)
    assert s.outcome == "answered"
    assert not s.subscriptions


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({"timeout_seconds": 0}, "more than 0"),
        ({"timeout_seconds": 1e9}, "at most 2592000"),
        ({"types": [str(n) for n in range(21)]}, "up to 20 types"),
        ({"facts": {"a": {"b": 1}}}, "Invalid arguments"),
    ],
)
async def test_the_model_is_told_what_is_wrong_with_a_wait(args, complaint):
    s = await Harness(agent([wait(**args), "Sorry."])).send("Wait.")
    assert s.messages[2].is_error
    assert complaint in s.messages[2].text


async def test_an_event_that_came_while_the_model_thought_is_heard_and_an_older_one_is_not():
    thinking = anyio.Event()

    async def script(request):
        await thinking.wait()
        return wait() if len(request.messages) == 1 else "Done."

    h = Harness(agent(script))
    await h.route(finished("too old"))
    await h.send("Wait.", wait=False)
    await h.route(finished("just now"))
    thinking.set()
    assert "just now" in results(await h.settle())[0]


async def test_an_event_that_came_while_the_message_was_pending_is_heard():
    h = Harness(agent(["Hello.", wait(), "Done."]))
    await h.send("Hello.")
    await h.pause()
    await h.send("Wait.")
    await h.route(finished())
    await h.advance(5)
    assert (await h.resume()).result.text == "Done."


async def test_an_event_that_came_while_the_previous_tool_ran_is_heard():
    async def push():
        await h.route(finished(), wait=False)

    h = Harness(agent([ToolCall("push"), wait(), "Done."], tools=[push]))
    assert "passed" in results(await h.send("Push."))[1]


async def test_waits_in_a_row_hear_each_event_of_a_burst_once():
    h = Harness(agent(lambda request: wait()))
    await h.send("Follow CI.")
    await h.pause()
    for number in range(12):
        await h.route(finished(f"number {number}."))
    s = await h.resume()
    assert [text.split("number ")[1].split(".")[0] for text in results(s)] == [
        str(number) for number in range(12)
    ]
    assert s.status == "waiting"


async def test_a_long_series_of_waits_repeats_no_event():
    h = Harness(agent(lambda request: wait()))
    await h.send("Follow CI.")
    for number in range(60):  # more than the hook remembers by id
        await h.route(finished(f"number {number}."))
    assert len(set(results(h.state))) == len(results(h.state)) == 60


async def test_when_bounds_what_the_instance_and_its_other_hooks_hear():
    async def is_ours(state, event):
        return event.key == state.key

    h = Harness(agent([wait(), "Done."], stale_guard("*"), when=is_ours))
    await h.send("Wait.")
    s = await h.route(finished("of another customer", key="other"))
    assert s.status == "waiting"
    assert "another customer" not in repr((s.messages, s.ext))
    assert (await h.route(finished(key="test"))).outcome == "answered"


async def test_a_message_ends_the_wait_and_is_answered():
    h = Harness(agent([wait(), "Still running."]))
    await h.send("Wait.")
    s = await h.send("Any news?")
    assert [m.role for m in s.messages] == ["user", "assistant", "tool", "user", "assistant"]
    assert "ended early" in results(s)[0]
    assert (s.subscriptions, s.timers) == ({}, {})


@pytest.mark.parametrize("in_chat", [False, True])
async def test_a_message_that_came_while_the_model_thought_ends_the_wait(in_chat):
    thinking = anyio.Event()

    async def script(request):
        await thinking.wait()
        return wait() if len(request.messages) == 1 else "Yes?"

    h = Harness(agent(script))
    await h.send("Wait.", wait=False)
    await (h.push(Event(text="Hello")) if in_chat else h.send("Hello"))
    thinking.set()
    assert (await h.settle()).result.text == "Yes?"


async def test_a_person_in_a_chat_ends_the_wait_and_a_bot_does_not():
    dev = agent([wait(), wait(), "Done."])
    h = Harness(App([dev], routes=[Route(CHAT, to=dev, key="test")]))
    await h.send("Wait.")
    assert not results(await h.route(Event(source="chat", text="Beep", automated=True)))
    s = await h.route(Event(source="chat", text="Any news?"))
    assert "Any news?" in dev.model.requests[1].messages[-1].text
    assert (len(results(s)), s.status) == (1, "waiting")


async def test_an_event_that_a_route_brings_too_is_shown_once():
    dev = agent([wait(), "Done."])
    h = Harness(App([dev], routes=[Route(CI, to=dev, key="test")]))
    assert (await h.route(finished("first"))).status == "waiting"
    s = await h.route(finished("second"))
    said = " ".join(message.text for message in s.messages)
    assert (said.count("first"), said.count("second"), s.outcome) == (1, 1, "answered")


async def test_parallel_waits_each_get_their_own_event():
    h = Harness(agent([[wait(), wait(facts={"sha": "def"})], "Both."]))
    await h.send("Wait.")
    assert (await h.route(finished(sha="def"))).status == "waiting"
    assert (await h.route(finished())).result.text == "Both."


@pytest.mark.parametrize("control", ["interrupt", "restart", "cancel_tools"])
async def test_a_cancelled_wait_leaves_nothing_behind(control):
    h = Harness(agent([wait(), "Very well."]))
    await h.send("Wait.")
    s = await getattr(h, control)()
    assert (s.subscriptions, s.timers) == ({}, {})


async def test_an_untrusted_event_trips_the_guard():
    def deploy():
        return "Deployed."

    h = Harness(agent([wait(), ToolCall("deploy")], untrusted_guard("deploy"), tools=[deploy]))
    await h.send("Wait.")
    assert (await h.route(finished())).calls[0].state == "held"


async def test_a_sub_agent_can_wait_and_its_parent_s_redact_applies():
    script = [ToolCall("dev", args={"task": "Wait."}), "All done."]
    dev = agent([wait(), "It passed."])
    h = Harness(
        Agent(
            "lead",
            model=Scripted(script),
            agents=[dev],
            redact=lambda text: text.replace("Ada", "NAME"),
        )
    )
    await h.send("Go.")
    assert "for NAME" in results(await h.route(finished("passed for Ada")))[0]
    assert h.select("lead", "test").result.text == "All done."


async def test_run_listens_to_a_pull_source():
    class Builds:
        name = "ci"

        async def listen(self, cursor, send):
            await asked.wait()
            await send([finished()])
            await anyio.sleep_forever()

    def script(request):
        asked.set()
        return wait() if len(request.messages) == 1 else request.messages[-1].text

    asked = anyio.Event()
    result = await run("Wait.", model=Scripted(script), hooks=wait_for(Builds()), timeout=30)
    assert "passed" in result.text


async def test_toml_names_the_source(tmp_path):
    (tmp_path / "wakeloop.toml").write_text("""
        [sources.ci]
        use = "webhook"
        secret = "secret-for-tests"
        [agents.dev]
        model = "claude-opus-5-5"
        hooks = [{use = "wait_for", source = "ci", max_timeout = "1d"}]
    """)
    h = Harness(tmp_path / "wakeloop.toml", model=Scripted([wait(), "Done."]))
    await h.send("Wait.")
    assert (await h.route(finished())).outcome == "answered"


async def test_a_backtest_finds_no_difference():
    dev = agent([wait(), wait(timeout_seconds=5), wait(), "Done."])
    h = Harness(dev)
    await h.send("Wait.")
    await h.route(finished())
    await h.advance(5)
    assert (await h.send("Stop.")).outcome == "answered"
    [compiled] = compile_agents([dev], AppSettings(Limits()))
    tested = await backtest(compiled, h._engine.journal, h._address)
    assert (tested.commits > 10, tested.differences) == (True, [])


def test_bad_options_are_refused():
    with pytest.raises(SetupError, match="is not a source"):
        Harness(Agent("dev", model=Scripted([]), hooks=wait_for("github")))
    with pytest.raises(SetupError, match="wait_for\\(\\) twice"):
        Harness(agent([], wait_for(CHAT)))
    with pytest.raises(SetupError, match="when="):
        wait_for(CI, when="yes")
