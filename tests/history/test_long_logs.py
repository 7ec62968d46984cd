"""Appending to ext, and reading logs that are long or capped."""

import json

import pytest

from support.agents import call, event, harness, on, records
from support.contents import archived
from support.mail import SECRET, letter, received, smtp_server
from wakeloop import Agent, App, Event, Patch, ToolContext, tool
from wakeloop._core import snapshot
from wakeloop._core.instance import Address
from wakeloop._core.values import encode
from wakeloop._history.backtest import backtest
from wakeloop._history.why import why
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver, loop_breaker
from wakeloop_sources import MailWebhook, Smtp
from wakeloop_sources._replies.tools import Tools

DRAIN = on("event", Patch(ext={"inbox": []}), name="drain")
REMEMBER = on("event", lambda s: Patch(append={"seen": [s.event.id]}), name="remember")


def calling(*calls):
    """Makes these calls, one a turn, after each user's message."""

    def script(request):
        roles = [message.role for message in request.messages]
        made = roles[::-1].index("user") // 2
        return calls[made] if made < len(calls) else "done"

    return script


async def test_an_append_logs_only_its_items_and_keeps_the_size_of_ext_exact():
    items = [["a"], [{"é": [1, None]}, 2.5], [], [None]]
    h = harness(None, on("event", lambda s: Patch(append={"list": s.event.data})))
    for each in items:
        state = await h.push(event(data=each))

    assert state.ext["list"] == ["a", {"é": [1, None]}, 2.5, None]
    assert [x["append"]["list"] for x in await records(h, "patch")] == [x for x in items if x]
    assert h._instance.ext_bytes["list"] == len("list") + len(encode(state.ext["list"]))
    assert snapshot.load(snapshot.dump(h._instance)).ext["list"] == state.ext["list"]
    for part in (state.ext["list"], state.ext["list"][1]["é"]):
        with pytest.raises(TypeError, match="read-only"):
            part.append(1)


async def test_appends_follow_the_same_patchs_ext_and_earlier_hooks():
    first = on("message", Patch(ext={"list": [1]}, append={"list": [2]}), name="first")
    state = await harness(None, first, on("message", {"append": {"list": (3,)}})).send("go")
    assert state.ext["list"] == [1, 2, 3]


async def test_a_resume_after_a_later_hook_failed_appends_once():
    outcomes = iter([{"stop": "wrongly"}, None])
    h = harness(None, REMEMBER, on("event", lambda _: next(outcomes)))
    assert (await h.push(event(id="x"))).status == "failed"
    assert (await h.resume()).ext["seen"] == ["x"]


@pytest.mark.parametrize(
    ("patch", "complaint"),
    [
        (Patch(append=["x"]), "expected a dict"),
        (Patch(append={"list": "abc"}), "Write [item]"),
        (Patch(append={"list": [object()]}), "not JSON"),
        (Patch(append={"inbox": [event()]}), "emit=Send"),
        (Patch(ext={"n": 0}, append={"n": [1]}), "ext['n'] is not a list"),
        (Patch(append={"list": ["y" * 9_000_000]}), "WAKELOOP_MAX_EXT_BYTES"),
    ],
    ids=range(6),
)
async def test_an_invalid_append_fails_the_instance_and_says_why(patch, complaint):
    state = await harness(None, on("message", patch)).send("go")
    assert state.status == "failed"
    assert complaint in state.reason


async def test_tools_that_append_side_by_side_lose_nothing():
    @tool
    async def note(n: int, context: ToolContext):
        context.patch(Patch(append={"notes": [n]}))

    h = harness([[call("note", n=n) for n in range(3)], "done"], tools=[note])
    assert sorted((await h.send("go")).ext["notes"]) == [0, 1, 2]


async def test_an_append_is_in_redis_explained_compared_and_forked(serve, raw_redis, namespace):
    daemon = await serve(App([Agent("a", model=Scripted(["ok"]), hooks=[REMEMBER])]))
    client = daemon.client
    for id in "xy":
        await client.send_event("a", "k", event(id=id))
    await daemon.state_when("a", "k", lambda s: s.seq == 2)

    assert json.loads(await raw_redis.hget(f"{namespace}:{{0}}:ext:a:k", "seen")) == ["x", "y"]
    cause = (await client.why("a", "k", ext="seen"))[0]
    assert (cause["seq"], cause["text"]) == (2, "the hook remember appended to ext.seen")
    [difference] = await client.differences("a", "k", 2)
    assert '+  "y"' in difference["fields"][0]["lines"]
    assert (await client.fork("a", "k", "copy", at=1)).ext["seen"] == ["x"]


@pytest.mark.parametrize(
    ("patch", "warnings"),
    [
        (lambda s: Patch(ext={"big": [*s.ext["big"], s.event.id]}), 1),
        (lambda s: Patch(ext={"big": list(s.ext["big"])}), 0),
        (lambda s: Patch(append={"big": [s.event.id]}), 0),
    ],
    ids=["rewritten", "unchanged", "appended"],
)
async def test_a_hook_that_keeps_rewriting_a_large_key_is_named_once(patch, warnings, caplog):
    h = harness(None, on("event", patch, name="hoarder"), DRAIN)
    await h.set_ext({"big": ["x" * 10_000]})
    for _ in range(45):
        await h.push(event())
    assert caplog.text.count("'hoarder' keeps rewriting ext['big']") == warnings


async def test_loop_breaker_logs_one_digest_for_a_result_and_keeps_a_bounded_list():
    calls = [call(a=n, b=0) for n in range(110)]
    h = harness(calling(*calls), loop_breaker(), max_turns=200)
    state = await h.send("go")
    appended = [x for x in await records(h, "patch") if "append" in x]
    assert (state.outcome, len(appended)) == ("answered", 109)
    assert 50 <= len(state.ext["loop_breaker_results"]) <= 100


@tool
async def ids(context: ToolContext, last: int | None = None):
    return [each.id for each in await context.events(last=last)]


def count_reads(h):
    store, read = h._store, []
    original = store.log

    async def log(*args):
        read.extend(page := await original(*args))
        return page

    store.log = log
    return read


@pytest.mark.parametrize(("last", "expected"), [(0, []), (2, [1, 2]), (9, [0, 1, 2])])
async def test_events_gives_the_last_ones_oldest_first(last, expected):
    h = harness(calling(call("ids", last=last)), DRAIN, tools=[ids])
    for n in range(3):
        await h.push(event(id=str(n)))
    assert json.loads((await h.send("go")).messages[-2].text) == list(map(str, expected))


async def test_the_last_event_and_the_last_cause_cost_a_page_of_a_long_log():
    h = harness(calling(call("ids", last=1), call("ids", last=-1)), DRAIN, tools=[ids])
    for n in range(600):
        await h.push(event(id=str(n)))
    read = count_reads(h)
    state = await h.send("go")
    assert state.messages[2].text == '["599"]'
    assert "events(last=) is a number" in state.messages[4].text
    causes = await why(h._engine.journal, h._address, state.seq)
    assert causes[-1].text == 'a user sent "go"'
    assert len(read) < 100


@pytest.mark.parametrize("max_log", [1, 3, 10])
async def test_a_capped_log_keeps_unread_events_and_the_newest_of_each_kind(max_log):
    keep_unread = on("event", lambda s: Patch(ext={"inbox": [e for e in s.inbox if e.trusted]}))
    h = harness(calling(call("ids")), keep_unread, tools=[ids], max_log=max_log)
    await h.push(event("opened", id="first"))
    await h.push(event(id="unread", trusted=True))
    for n in range(40):
        await h.push(event(id=str(n)))

    found = json.loads((await h.send("go")).messages[-2].text)
    assert found[:2] == ["first", "unread"]
    assert 4 <= len(found[2:]) <= 4 + 2 * max_log
    assert found[2:] == [str(n) for n in range(40)][-len(found[2:]) :]


async def test_events_are_kept_from_a_backlog_that_is_stored_in_one_write(serve):
    model = Scripted(calling(call("ids")))
    app = App([Agent("a", model=model, tools=[ids], hooks=[DRAIN], max_log=2)])
    ingest = await serve(app, role="ingest")
    for n in range(9):
        await ingest.client.send_event("a", "k", event(f"kind{n}", id=str(n)))
    daemon = await serve(app)
    state = await daemon.client.send("a", "k", "go", wait=30)
    assert json.loads(state.messages[-2].text) == list("012345678")


async def test_each_commit_that_a_capped_log_lists_is_explained_and_compared(serve):
    hooks = [deliver(), REMEMBER]
    daemon = await serve(App([Agent("a", model=Scripted(lambda _: "ok"), hooks=hooks, max_log=4)]))
    client = daemon.client
    for run in range(1, 10):
        await client.send_event("a", "k", event())
        await daemon.rested("a", "k", run)

    commits = [commit async for commit in client.log("a", "k")]
    assert commits[0]["seq"] > 1
    for commit in commits:
        patches = [x["hook"] for x in commit["records"] if x["type"] == "patch"]
        assert [x["hook"] for x in await client.differences("a", "k", commit["seq"])] == patches
        assert (await client.why("a", "k", commit["seq"]))[0]["seq"] == commit["seq"]
        if patches:
            cause = (await client.why("a", "k", commit["seq"], ext="inbox"))[0]
            assert cause["text"] == "the hook deliver injected a message for 1 event(s)"


async def test_the_past_is_read_through_the_archive_without_waking_the_instance(serve, tmp_path):
    agent = Agent(
        "a", model=Scripted(calling(call("ids"))), tools=[ids], hooks=[deliver(), REMEMBER]
    )
    daemon = await serve(App([agent]), archive=str(tmp_path / "archive"), archive_after=0.1)
    client, engine, address = daemon.client, daemon.engine, Address("a", "k")
    await client.send_event("a", "k", event(id="e", source="s", data="x" * 100_000))
    state = await daemon.rested("a", "k")
    await archived(daemon)

    assert (await client.why("a", "k"))[-1]["text"] == "s delivered ping (id e)"
    assert [x["hook"] for x in await client.differences("a", "k", 1)] == ["deliver", "remember"]
    tested = await backtest(engine.agents["a"], engine.journal, address)
    assert (tested.commits, tested.differences) == (state.seq, [])
    assert (await client.fork("a", "k", "copy")).ext["seen"] == ["e"]
    assert (await engine.store.origin(address)).is_archived
    assert (await client.send("a", "k", "go", wait=30)).messages[-2].text == '["e"]'


async def test_a_mail_is_answered_after_max_log_has_dropped_its_commit():
    with smtp_server() as outbox:
        smtp = Smtp("127.0.0.1", port=outbox.port, tls="off")
        mail = MailWebhook(SECRET, smtp=smtp, address="help@example.test")
        calls = [*[call("ids")] * 10, call(mail.reply.name, text="Hello")]
        h = harness(calling(*calls), deliver(), tools=[ids, mail.reply], max_log=3)
        state = await h.push(await received(letter()))
    assert state.messages[-2].text == "Sent to customer@example.test."


@pytest.mark.parametrize("max_log", [None, 5])
async def test_a_reply_tool_finds_its_target_behind_many_other_events(max_log):
    tools = Tools.__new__(Tools)
    tools.source = "host"

    @tool
    async def targets(context: ToolContext):
        return [each.id for each in await tools.events(context)]

    h = harness(calling(call("targets")), DRAIN, tools=[targets], max_log=max_log)
    await h.push(Event("opened", id="pr", source="host", facts={"number": 7}))
    await h.push(Event("run", id="red", source="host", facts={"ci": "failed"}))
    for n in range(120):
        await h.push(Event("push", id=str(n), source="host"))

    found = json.loads((await h.send("go")).messages[-2].text)
    assert (found[0], found[-2:]) == ("119", ["red", "pr"])
    assert len(found) <= 52
