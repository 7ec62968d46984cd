"""The overview, and the search for instances."""

import pytest

from support import until
from support.agents import add, call, on
from support.daemons import SECRET
from wakeloop import Agent, App, Client, Event, Route
from wakeloop.testing import Scripted
from wakeloop_hooks import permissions
from wakeloop_sources import Webhook


def plain(name="agent", *hooks):
    return Agent(name, model=Scripted(lambda _: "ok"), hooks=hooks)


def keys(newest):
    return newest["total"], [(head["agent"], head["key"]) for head in newest["instances"]]


async def test_it_lists_what_needs_a_person_until_that_is_seen_to(serve):
    model = Scripted(lambda r: "ok" if r.messages[-1].role == "tool" else call(a=1, b=2))
    asker = Agent("asker", model=model, tools=[add], hooks=[permissions(ask="add")])
    daemon = await serve(App([asker, plain("broken", on("message", lambda s: 1 / 0))]), shards=3)
    client = daemon.client
    for agent, key in [("asker", "a"), ("asker", "b"), ("broken", "c")]:
        await client.send(agent, key, "go")
        await daemon.state_when(agent, key, lambda s: s.status in ("waiting", "failed"))
    await client.pause("asker", "b", reason="lunch")

    overview = await client.overview()
    assert [(a["name"], a["held"], a["instances"]["failed"]) for a in overview["agents"]] == [
        ("asker", 2, 0),
        ("broken", 0, 1),
    ]
    assert keys(overview["held"]) == (2, [("asker", "b"), ("asker", "a")])
    assert "ZeroDivisionError" in overview["failed"]["instances"][0]["reason"]
    assert overview["paused"]["instances"][0]["reason"] == "lunch"
    (held,) = overview["held"]["instances"][1]["held"]
    assert (held["name"], held["args"], held["state"]) == ("add", {"a": 1, "b": 2}, "held")

    answer = {"approve": True, "since": held["since"]}
    await daemon.api("POST", f"/v1/agents/asker/a/calls/{held['id']}", json=answer)
    assert [head["key"] async for head in client.instances("asker", status="held")] == ["b"]
    assert [head["held"] async for head in client.instances("asker", search="a")] == [[]]
    await client.delete("asker", "b")
    assert keys((await client.overview())["held"]) == (0, [])


async def test_it_counts_events_and_spend_by_the_hour_over_all_daemons(serve):
    source, agent = Webhook(SECRET), plain()
    app = App([agent], routes=[Route(source, to=agent, types="wanted")])
    first, second = await serve(app), await serve(app)
    for query, id in [("type=wanted", "1"), ("type=wanted", "1"), ("type=other", "2")]:
        await first.webhook(query, {"Idempotency-Key": id}, data="x")
    await first.webhook("", {"Authorization": "Bearer no", "Idempotency-Key": "3"}, data="x")
    spent = (await first.client.send("agent", "k", "hi", wait=30)).usage

    async def refused():
        overview = await second.client.overview(hours=3)
        return overview["sources"][0]["counts"]["refused"] and overview  # these are read first

    overview = await until(refused)
    (health,) = overview["sources"]
    assert health["counts"] == {
        "stored": 1,
        "duplicate": 1,
        "ignored": 1,
        "spooled": 0,
        "queued": 0,
        "refused": 1,
    }
    assert (health["kind"], bool(health["last_accepted"])) == ("push", True)
    assert [(r["status"], r["id"], r["cause"][:25]) for r in health["refusals"]] == [
        (401, "3", "The bearer token is wrong")
    ]
    hours = overview["hours"]
    sums = [sum(hour[name] for hour in hours) for name in ("events", "refused", "turns", "tokens")]
    assert (len(hours), sums) == (3, [3, 1, 1, spent.tokens])
    assert hours[0]["start"] < hours[1]["start"] < hours[2]["start"] <= overview["time"]


async def test_a_pull_sources_last_error_outlasts_its_recovery_and_has_no_secret(serve):
    class Flaky:
        name, is_down = "flaky", True

        async def listen(self, cursor, send):
            if self.is_down:
                raise OSError(f"no login with {daemon_token}")
            await send([Event(id="1")])

    source, agent, daemon_token = Flaky(), plain(), "token-for-tests"
    client = (await serve(App([agent], routes=[Route(source, to=agent)]))).client

    async def health(failing):
        (found,) = (await client.overview())["sources"]
        return found["failing"] == failing and found

    down = await until(lambda: health(True))
    assert (down["kind"], down["last_accepted"]) == ("pull", None)
    assert down["last_error"]["cause"] == "OSError: no login with ${WAKELOOP_TOKEN}"
    source.is_down = False
    well = await until(lambda: health(False))
    assert (well["counts"]["stored"], well["last_error"]["cause"][:7]) == (1, "OSError")


async def test_a_search_is_paged_and_takes_its_text_literally(serve, wakeloop):
    daemon = await serve(App([plain()]), shards=2)
    for key in ["Octo/app#1", "other", "octo/app#2", "octo*", "OCTO/app#3"]:
        await daemon.client.send("agent", key, "hi", wait=30)
    path = "/v1/agents/agent?search=oCto/&limit=2"
    first = (await daemon.api("GET", path)).json
    last = (await daemon.api("GET", f"{path}&cursor={first['next']}")).json
    found = [head["key"] for head in first["instances"] + last["instances"]]
    assert (found, last["next"]) == (["OCTO/app#3", "octo/app#2", "Octo/app#1"], None)
    listed = await wakeloop("ls", "--search", "o*", "--url", daemon.url)
    assert [line.split()[1] for line in listed.stdout.splitlines()] == ["KEY", "octo*"]


@pytest.mark.parametrize("hours", ["0", "169", "x"])
async def test_hours_beyond_what_is_kept_are_refused(serve, hours):
    answer = await (await serve(App([plain()]))).api("GET", f"/v1/overview?hours={hours}")
    assert (answer.status, "hours" in answer.json["detail"]) == (400, True)


async def test_a_client_can_ask_which_token_it_has(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_REVIEW_TOKEN", "only-to-review")
    daemon = await serve(App([plain()]))
    reviewer = Client(daemon.url, token="only-to-review")
    assert (await daemon.client.role(), await reviewer.role()) == ("full", "review")
