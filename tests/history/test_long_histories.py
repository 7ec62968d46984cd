"""Reading a part of an instance: a window of messages, a page of the log, an earlier state."""

import random

import pytest

from support.agents import call, on
from wakeloop import Agent, ApiError, App, Patch
from wakeloop._core.instance import Address
from wakeloop._history import viewer
from wakeloop._store import journal
from wakeloop._store.journal import Journal
from wakeloop.testing import Scripted

A, PATH = Address("agent", "k"), "/v1/agents/agent/k"


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(viewer, "INTERVAL", 4)
    monkeypatch.setattr(journal, "_FIRST_PAGE", 2)
    monkeypatch.setattr(journal, "_LONGEST_PAGE", 3)


async def talk(daemon, turns, word="m"):
    for n in range(turns):
        state = await daemon.client.send(*A, f"{word}{n}", wait=30)
    return state


def app(**options):
    return App([Agent("agent", model=Scripted(lambda r: f"re {r.messages[-1].text}"), **options)])


@pytest.mark.parametrize(
    ("query", "offset", "texts"),
    [
        ("messages=2", 4, ["m2", "re m2"]),
        ("messages=0", 6, []),
        ("messages=2&before=3", 1, ["re m0", "m1"]),
        ("messages=9&before=1", 0, ["m0"]),
        ("messages=1&before=99", 5, ["re m2"]),
    ],
)
async def test_a_window_of_messages_says_where_it_is(serve, query, offset, texts):
    await talk(daemon := await serve(app()), 3)
    state = (await daemon.api("GET", f"{PATH}?{query}")).json
    assert [message["text"] for message in state["messages"]] == texts
    assert (state["message_offset"], state["message_count"]) == (offset, 6)
    assert state["last"]["text"] == "re m2"


async def test_an_action_takes_a_window_and_a_bad_one_stops_it(serve):
    await talk(daemon := await serve(app()), 1)
    assert (await daemon.api("POST", f"{PATH}/pause?messages=-1")).status == 400
    assert (await daemon.client.state(*A)).status == "idle"
    state = (await daemon.api("POST", f"{PATH}/pause?messages=0")).json
    assert (state["status"], state["messages"], state["message_count"]) == ("paused", [], 2)


async def test_a_key_that_no_path_can_carry_goes_in_the_query(serve):
    daemon, path = await serve(app()), "/v1/agents/agent/-/messages?key=..&wait=30"
    assert (await daemon.api("POST", path, json={"content": "hi"})).json["key"] == ".."


@pytest.mark.parametrize(("max_log", "first"), [(None, 1), (4, 9)])
async def test_the_log_reads_backwards_to_the_first_commit_that_it_has(serve, max_log, first):
    await talk(daemon := await serve(app(max_log=max_log)), 7)
    expected, seqs, page = list(range(14, first - 1, -1)), [], {"next": "end"}
    while page["next"]:
        page = (await daemon.api("GET", f"{PATH}/log?limit=3&before={page['next']}")).json
        assert (page["first"], page["last"], bool(page["commits"])) == (first, 14, True)
        seqs += [commit["seq"] for commit in page["commits"]]
    assert seqs == expected
    assert [entry.seq async for entry in daemon.engine.journal.backwards(A)] == expected
    assert [c["seq"] async for c in daemon.client.log(*A, after=11, backwards=True)] == [14, 13, 12]


async def test_checkpoints_give_the_states_that_a_plain_replay_does(serve, monkeypatch):
    await talk(daemon := await serve(app()), 15)
    folded, fold = [], journal.fold
    monkeypatch.setattr(journal, "fold", lambda i, commit: folded.append(1) or fold(i, commit))
    await daemon.client.state(*A, at=30)
    for seq in random.Random(1).sample(range(31), 31):
        folded.clear()
        seen = await daemon.daemon.service.viewer.state(A, seq)
        assert len(folded) <= viewer.INTERVAL
        assert seen == (await Journal(daemon.engine.store).load(A, seq)).instance


async def test_checkpoints_do_not_outlive_their_instance(serve):
    daemon = await serve(app())
    for word in ("old", "new"):
        await talk(daemon, 5, word)
        assert (await daemon.client.state(*A, at=9, messages=1)).last.text == f"{word}4"
        await daemon.client.delete(*A)


async def test_a_checkpoint_of_a_commit_that_a_failover_lost_is_not_used(
    serve, raw_redis, namespace
):
    await talk(daemon := await serve(app()), 4)
    await daemon.client.state(*A, at=8)
    log = f"{namespace}:{{0}}:log:agent:k"
    entries = await daemon.engine.store.log(A, 0, 99)
    await raw_redis.delete(log)
    for e in entries:
        fields = {"time": e.time + 1, "status": e.status, "records": e.records.replace(b"m3", b"x")}
        await raw_redis.xadd(log, fields, f"{e.seq}-0")
    assert (await daemon.client.state(*A, at=8)).last.text == "re x"


async def test_a_trimmed_log_gives_the_states_from_its_snapshot_on(serve):
    await talk(daemon := await serve(app(max_log=4)), 7)
    assert (await daemon.client.state(*A, at=13)).last.text == "m6"
    with pytest.raises(ApiError, match="max_log"):
        await daemon.client.state(*A, at=6)


async def test_a_finished_sub_agent_is_found_by_its_call(serve):
    model = Scripted(lambda r: "ok" if r.messages[-1].role == "tool" else call("child", task="go"))
    child = Agent("child", model=Scripted(lambda _: "done"))
    await talk(daemon := await serve(App([Agent("agent", model=model, agents=[child])])), 2)
    state = (await daemon.api("GET", f"{PATH}?messages=2")).json
    ((id, found),) = state["spawned"].items()
    assert (id, state["children"]) == (state["messages"][0]["tool_call_id"], {})
    assert (await daemon.client.state(**found)).result.text == "done"
    assert len((await daemon.api("GET", PATH)).json["spawned"]) == 2


async def test_a_client_reads_what_a_patch_changed(serve):
    await talk(daemon := await serve(app(hooks=[on("message", Patch(ext={"n": 1}))])), 1)
    assert [patch["hook"] for patch in await daemon.client.differences(*A, 1)] == ["on_message"]
