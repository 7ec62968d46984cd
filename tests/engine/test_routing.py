"""Routes that create nothing, wait or reach everyone; subscriptions; and removal by a hook."""

import anyio
import pytest

from wakeloop import Agent, App, Event, Hook, Patch, Route, Send, SetupError, Subscription
from wakeloop._agent.compiled import AppSettings, compile_agents
from wakeloop._config import Limits
from wakeloop._history.backtest import backtest
from wakeloop._ingest.router import RouteError
from wakeloop.testing import Harness, Scripted
from wakeloop_sources import Webhook

pytestmark = pytest.mark.anyio

SOURCE = Webhook(secret="secret-for-tests")


def harness(*routes, hooks=(), **options):
    agent = Agent("dev", model=Scripted(lambda _: "Yes."), hooks=hooks, **options)
    return Harness(App([agent], routes=[Route(SOURCE, to=agent, **each) for each in routes]))


def event(**fields):
    return Event(source="webhook", **fields)


async def start(h, *keys):
    for key in keys:
        h.select("dev", key)
        await h.send("Hello.")


async def test_a_route_that_may_not_create_reaches_only_instances_that_exist():
    h = harness({"create": False})
    await start(h, "old")
    assert await h.route(event(key="new")) is None
    assert len((await h.route(event(key="old"))).inbox) == 1
    assert h.select("dev", "new").seq == 0


@pytest.mark.parametrize("order", [1, -1])
async def test_an_instance_that_another_route_creates_takes_the_event_once(order):
    h = harness(*[{"create": False}, {}][::order])
    assert len((await h.route(event(key="new"))).inbox) == 1


async def test_when_and_key_may_be_async():
    async def is_urgent(event):
        await anyio.lowlevel.checkpoint()
        return event.text == "urgent"

    async def customer(event):
        await anyio.lowlevel.checkpoint()
        return "acme"

    h = harness({"when": is_urgent, "key": customer})
    assert await h.route(event(text="later")) is None
    assert (await h.route(event(text="urgent"))).key == "acme"


async def test_an_async_function_that_fails_or_hangs_refuses_the_event(monkeypatch):
    async def fails(event):
        raise LookupError("no such customer")

    monkeypatch.setenv("WAKELOOP_MAX_HOOK_SECONDS", "0.01")
    with pytest.raises(RouteError, match="LookupError: no such customer"):
        await harness({"key": fails}).route(event())
    with pytest.raises(RouteError, match=r"no answer in 0\.01 s"):
        await harness({"when": lambda _: anyio.sleep_forever()}).route(event())


async def test_a_broadcast_reaches_every_instance_once_and_redacted():
    h = harness({"broadcast": True}, redact=lambda text: text.replace("secret", "…"))
    await start(h, "a", "b")
    for _ in range(2):
        await h.route(event(id="1", key="c", text="A secret"))
    inboxes = [[each.text for each in h.select("dev", key).inbox] for key in "abc"]
    assert inboxes == [["A …"], ["A …"], []]


async def test_a_full_instance_gets_its_broadcasts_later_and_holds_up_no_other(monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_PENDING_INPUTS", "2")
    h = harness({"broadcast": True})
    await start(h, "free", "full")
    await h.pause()
    for text in "123":
        await h.route(event(text=text))
    assert len(h.select("dev", "free").inbox) == 3
    h.select("dev", "full")
    await h.resume()
    assert [each.text for each in (await h.route(event(text="4"))).inbox] == list("1234")


async def test_toml_has_both_options(tmp_path):
    (tmp_path / "wakeloop.toml").write_text("""
        sources.webhook = {secret = "secret-for-tests"}
        agents.dev = {model = "claude-opus-5-5"}
        routes = [
            {source = "webhook", to = "dev", types = "all", broadcast = true},
            {source = "webhook", to = "dev", types = "one", create = false},
        ]
    """)
    h = Harness(tmp_path / "wakeloop.toml", model=Scripted(["Yes."]))
    await h.send("Hello.")
    assert await h.route(event(type="one", key="new")) is None
    assert len((await h.route(event(type="all"))).inbox) == 1


@pytest.mark.parametrize("options", [{"create": "no"}, {"broadcast": True, "key": "a"}])
def test_bad_options_are_refused(options):
    with pytest.raises(SetupError, match=next(iter(options))):
        Route(SOURCE, to="dev", **options)


async def test_a_standing_subscription_is_stored_once_and_hears_each_event():
    def follow(s):
        heard = {"heard": [s.change.event.text]} if s.change.kind == "match" else None
        wanted = Subscription(sources="webhook", facts={"key": "db"})
        return Patch(subscriptions={"db": wanted}, append=heard)

    h = harness(hooks=Hook(follow, sources=[SOURCE]))
    await h.send("Hello.")
    for key, text in (("db", "down"), ("web", "slow"), ("db", "up")):
        await h.advance(1)
        await h.route(event(key=key, text=text))
    assert h.state.ext["heard"] == ["down", "up"]
    assert sum("subscriptions" in record for record in await h.log()) == 1


async def test_an_event_for_subscribers_reaches_them_and_takes_no_route():
    def follow(s):
        return Patch(subscriptions={"all": Subscription(sources="webhook")})

    h = harness({"key": "test"}, hooks=Hook(follow, sources=[SOURCE]))
    await h.send("Hello.")
    s = await h.route(event(for_subscribers=True))
    assert (s.change.kind, s.inbox) == ("match", [])


async def test_a_subscription_to_a_source_that_no_hook_lists_is_refused():
    h = harness(hooks=lambda s: Patch(subscriptions={"a": Subscription(sources="github")}))
    assert "no hook has a source named 'github'" in (await h.send("Hello.")).error.message


def closing(s):
    if s.event and s.event.type == "closed":
        farewell = Send(Event("farewell"), key="log")
        return Patch(remove=True, inject="Say goodbye.", emit=farewell, timers={"later": 60})
    return Patch(remove=False) if s.event and s.event.type == "reopened" else None


async def test_a_hook_removes_its_instance_once_it_has_answered_and_sent_everything():
    h = harness({}, hooks=closing)
    assert (await h.route(event(type="closed", key="7"))).result.text == "Yes."
    [compiled] = compile_agents([h._engine.agents["dev"].agent], AppSettings(Limits()))
    assert not (await backtest(compiled, h._engine.journal, h._address)).differences

    assert (await h.advance(3)).seq == 0
    assert await h.log() == []
    assert len(h.select("dev", "log").inbox) == 1
    assert (await h.route(event(key="7"))).seq == 1


async def test_a_removal_can_be_taken_back_and_waits_for_a_paused_instance():
    h = harness({}, hooks=closing)
    await h.route(event(type="closed"))
    await h.pause()
    await h.route(event(type="reopened"))
    assert (await h.advance(10)).status == "paused"
    await h.resume()
    assert len((await h.advance(10)).inbox) == 2
