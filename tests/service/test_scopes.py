"""Two tenants in one daemon: what a scoped token reaches, route by route."""

import json
import re
from contextlib import asynccontextmanager, nullcontext
from urllib.parse import quote

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from support import texts, until
from support.agents import add, call, event, on
from support.daemons import SECRET
from wakeloop import Agent, ApiError, App, Client, Deferred, Message, Patch, Route, Send, tool
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver, permissions
from wakeloop_sources import Webhook

ROLES = ["chat", "full", "read", "review"]
# To open a route, add it here, and have its handler keep to the caller's scope.
OPEN = {
    "chat full read review": """
        show_token list_agents list_instances show_state show_markdown follow_feed
        run_thread serve_mcp""",
    "full read review": """
        show_overview show_log list_pending explain_commit show_differences show_files
        list_dead_letters list_tables list_entries list_accounts
        explain_event effects_of_event effects_of_commit""",
    "chat full review": "answer_call",
    "chat full": "send_message interrupt",
    "full": """
        start delete send_event set_ext withdraw pause resume restart cancel_tools fork
        resend_dead_letter drop_dead_letter set_entry delete_entry""",
}
BODIES = {
    "send_message": {"content": "hi"},
    "answer_call": {"approve": True},
    "fork": {"to": "acme:copy"},
    "set_entry": {"value": 1},
}


@tool
def later():
    return Deferred()


def answer(request):
    calls = {
        "hold": call(a=1, b=2),
        "defer": call("later"),
        "delegate": call("helper", task="hold"),
        "delegate twice": call("helper", task="dig"),
        "dig": call("digger", task="go"),
    }
    return calls.get(request.messages[-1].text, "ok")


def said(text, patch, name):
    return on("message", lambda s: patch(s) if s.change.message.text == text else None, name)


def make_app(gone="http://127.0.0.1:1", name="support", **options):
    def hide(s):
        aside = Message("user", content="PRIVATE aside", hidden=True)
        return Patch(ext={"plan": "PRIVATE ext", "cart": 1}, inject=aside, reason="PRIVATE reason")

    def fail(s):
        raise ValueError("PRIVATE failure")

    hooks = [
        permissions(ask="add"),
        said("hi", hide, "hide"),
        said("fail", fail, "fail"),
        said("lose", lambda s: Patch(emit=Send(event(), url=gone)), "lose"),
    ]
    helper = Agent("helper", tools=[add], agents=[Agent("digger")])
    support = Agent(
        name,
        system="PRIVATE prompt",
        context="PRIVATE context",
        tools=[add, later],
        hooks=hooks,
        agents=[helper],
        **options,
    )
    audit = Agent("audit", hooks=[permissions(ask="add")], agents=[helper])
    route = Route(Webhook(secret=SECRET), to=support)
    return App([support, audit], routes=[route], model=Scripted(answer))


async def client_for(daemon, role="full", prefix="acme:", agent="support", **options):
    async with daemon.client as client:
        token = await client.mint_token(agent, role=role, prefix=prefix, **options)
    return Client(daemon.url, token=token)


async def bearer(daemon, role):
    async with daemon.client as client:
        token = await client.mint_token("support", role=role, prefix="acme:")
    return {"Authorization": f"Bearer {token}"}


async def keys(client, agent, **options):
    return sorted([head["key"] async for head in client.instances(agent, **options)])


async def settle(daemon, agent, key, text):
    async with daemon.client as client:
        await client.send(agent, key, text)
    return await daemon.state_when(agent, key, lambda s: s.seq and s.status != "running")


async def held_child(daemon, agent, key):
    (child,) = (await settle(daemon, agent, key, "delegate")).children.values()
    return await daemon.state_when("helper", child.key, lambda s: s.status == "waiting")


@asynccontextmanager
async def refused(status=403, match=None):
    with pytest.raises(ApiError, match=match) as caught:
        yield
    assert caught.value.status == status


@pytest.fixture
async def daemon(serve):
    """Each tenant has an instance in every state, a sub-agent, a dead letter and a note."""

    async def gone(_):
        return web.Response(status=410)

    receiver = web.Application()
    receiver.router.add_post("/", gone)
    async with TestServer(receiver, host="127.0.0.1") as server:
        daemon = await serve(make_app(str(server.make_url("/"))), shards=2)
        async with daemon.client as client:
            for tenant in ("acme", "globex"):
                for text in ("hi", "hold", "fail", "lose"):
                    await settle(daemon, "support", f"{tenant}:{text}", text)
                await held_child(daemon, "support", f"{tenant}:parent")
                await client.set_shared("notes", "n", f"of {tenant}", scope=tenant)
            await client.set_shared("notes", "n", "of globex", agent="support")

            async def both_are_lost():
                return len(await client.dead_letters()) == 2

            await until(both_are_lost)
        yield daemon


async def operations(daemon):
    paths = (await daemon.http("GET", "/openapi.json")).json["paths"]
    return [
        (method.upper(), path, operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
        if operation["security"]
    ]


def filled(path, key, agent="support"):
    values = {"agent": agent, "key": quote(key, safe=""), "table": "notes"}
    query = f"?scope={key.partition(':')[0]}&key=n" if "{table}" in path else ""
    query += "?id=1" * path.startswith("/v1/events/")
    return re.sub(r"{(\w+)}", lambda found: values.get(found[1], "1"), path) + query


async def test_every_route_is_closed_unless_it_says_otherwise(serve):
    daemon = await serve(make_app())
    expected = {name: roles.split() for roles, names in OPEN.items() for name in names.split()}
    described = await operations(daemon)
    opened = {each["operationId"]: each["x-scoped-roles"] for _, _, each in described}
    assert {name: roles for name, roles in opened.items() if roles} == expected

    for role in ROLES:
        headers = await bearer(daemon, role)
        for method, path, operation in described:
            if role not in operation["x-scoped-roles"]:
                reply = await daemon.http(method, filled(path, "acme:1"), headers, json={})
                assert reply.status == 403, (role, method, path)
                assert f"has the role {role}" in reply.json["detail"]

    # Whatever else is served takes no token, and is known to hold nothing of a tenant's.
    paths = (await daemon.http("GET", "/openapi.json")).json["paths"]
    public = paths.keys() - {path for _, path, _ in described}
    assert public == {"/webhooks/{source}", "/healthz", "/readyz", "/metrics"}


async def test_no_open_route_shows_or_touches_another_tenant(daemon):
    async with daemon.client as client:
        before = [head async for head in client.instances("support", search="globex")]
        (child,) = (await client.state("support", "globex:parent")).children.values()
    for role in ROLES:
        headers = await bearer(daemon, role)
        for method, path, operation in await operations(daemon):
            name = operation["operationId"]
            if role not in operation["x-scoped-roles"] or name == "follow_feed":
                continue

            async def ask(target, method=method, name=name, headers=headers):
                reply = await daemon.http(method, target, headers, json=BODIES.get(name, {}))
                return reply.status, reply.body

            if "{key}" in path or "{table}" in path:
                targets = [filled(path, "globex:hold"), filled(path, "nobody:1")]
                if "{key}" in path:
                    targets += [filled(path, "acme:hi") + "?key=globex:hold"]
                    targets += [filled(path, child.key, "helper"), filled(path, "acme:1", "audit")]
                    targets += [filled(path, "acme:1", "audi"), filled(path, "acme:1/2", "helper")]
                ((status, _),) = {await ask(each) for each in targets}  # the very same reply
                assert status == 403, (role, name)
            if method == "GET":
                status, body = await ask(filled(path, "acme:hi"))
                assert status == 200, (role, name, body)
                assert b"globex" not in body, (role, name)
                assert b"audit" not in body, (role, name)
                assert role != "chat" or b"PRIVATE" not in body, name
    async with daemon.client as client:
        assert [head async for head in client.instances("support", search="globex")] == before


async def test_lists_counts_letters_and_notes_are_the_tenants_own(daemon):
    await held_child(daemon, "audit", "acme:parent")  # the same key, and the same sub-agent
    async with await client_for(daemon) as acme, daemon.client as operator:
        assert len(await keys(acme, "support")) == 5
        assert await keys(acme, "support", search="globex") == []
        (child,) = (await acme.state("support", "acme:parent")).children.values()
        assert (
            await keys(acme, "helper") == await keys(acme, "helper", status="held") == [child.key]
        )

        overview = await acme.overview()
        counts = {a["name"]: (sum(a["instances"].values()), a["held"]) for a in overview["agents"]}
        assert counts == {"support": (5, 1), "helper": (1, 1), "digger": (0, 0)}
        totals = [overview[part]["total"] for part in ("held", "failed", "dead_letters")]
        assert (totals, overview["hours"], overview["sources"]) == ([2, 1, 1], [], [])

        letters = {each["key"]: each["id"] for each in await operator.dead_letters()}
        assert [each["key"] for each in await acme.dead_letters()] == ["acme:lose"]
        for act in (acme.drop_dead_letter, acme.resend_dead_letter):
            async with refused(404, "There is no dead letter"):
                await act(letters["globex:lose"])
        await acme.drop_dead_letter(letters["acme:lose"])
        assert await acme.dead_letters() == []
        assert [each["key"] for each in await operator.dead_letters()] == ["globex:lose"]

        assert [table["scope"] for table in await acme.shared_tables()] == ["acme"]
        await acme.set_shared("notes", "n", "new", scope="acme")
        assert [entry["value"] for entry in await acme.shared("notes", scope="acme")] == ["new"]
        for table in ({"agent": "support"}, {"scope": "acme2"}, {"scope": "acm"}):
            async with refused():
                await acme.shared("notes", **table)


async def test_the_feed_and_its_tokens_are_the_tenants_own(daemon):
    acme = await client_for(daemon, "read")
    async with acme, acme.feed(after="0", tokens=True) as feed:
        await held_child(daemon, "audit", "acme:parent")
        for agent, key in ("support", "globex:new"), ("audit", "acme:new"), ("support", "acme:new"):
            await settle(daemon, agent, key, "hi")
        seen, ends = set(), set()
        while ends != {"token", "idle"}:
            item = await anext(feed)
            seen.add((item["agent"], item["key"]))
            if item["key"] == "acme:new":
                ends |= {item["kind"], item.get("status")} & {"token", "idle"}
        assert {key for agent, key in seen if agent == "helper"} <= set(await keys(acme, "helper"))
        assert all(agent != "audit" and key.startswith("acme:") for agent, key in seen)
        for wanted in ({"key": "globex:hi"}, {"agent": "audit"}):
            async with refused(), acme.feed(**wanted):
                pass


async def test_a_sub_agent_belongs_to_the_scope_of_its_root(serve):
    daemon = await serve(make_app())
    long = "acme/" + "x" * 507
    for key in ("acme/1", "acme", long):  # the children of "acme" have keys that start "acme/"
        await daemon.client.send("support", key, "delegate twice", wait=30)
    theirs = await held_child(daemon, "audit", "acme/1")
    ours = await held_child(daemon, "support", "acme/2")
    await daemon.client.send("helper", "acme/1/made-by-hand", "hi", wait=30)

    async with await client_for(daemon, prefix="acme/") as acme:
        for agent, count in ("helper", 3), ("digger", 2):
            listed = await keys(acme, agent)
            parents = [(await acme.state(agent, key)).parent.key for key in listed]
            assert len(listed) == count
            assert "acme" not in parents
            for key in set(await keys(daemon.client, agent)) - set(listed):
                async with refused():
                    await acme.state(agent, key)
        async with refused():
            await acme.approve("helper", theirs.key, theirs.calls[0])
        async with refused(match="Use its parent"):
            await acme.send("helper", ours.key, "hi")
        await acme.approve("helper", ours.key, ours.calls[0])
        await daemon.rested("support", "acme/2")
    async with await client_for(daemon, prefix="acme/", agent=["support", "helper"]) as both:
        parents = [(await both.state("helper", key)).parent for key in await keys(both, "helper")]
        assert len(parents) == 5
        assert "acme" not in [each.key for each in parents if each]


async def test_a_full_token_cannot_reach_out_of_its_scope(serve):
    daemon = await serve(make_app(models=[Scripted(answer, id="of-globex")]))
    async with await client_for(daemon) as acme, daemon.client as operator:
        for client, key in (operator, "globex:1"), (acme, "acme:1"):
            state = await client.send("support", key, f"I am {key}", idempotency_key="k", wait=30)
            assert ("user", f"I am {key}") in texts(state)
            assert await client.send_event("support", key, event(id="same", aliases=[f"{key}!"]))

        for fields in ({"aliases": ["globex:1"]}, {"key": "globex:1"}, {"source": "webhook"}):
            async with refused():
                await acme.send_event("support", "acme:1", event(**fields))
            async with refused():
                await acme.set_ext("support", "acme:1", {"inbox": [fields]})
        for option in ({"notify": daemon.url}, {"model": "id:of-globex"}):
            async with refused():
                await acme.start("support", "acme:1", **option)
        for target in ("globex:1", "globex:free"):
            async with refused():
                await acme.fork("support", "acme:1", target)
        assert await keys(operator, "support") == ["acme:1", "globex:1"]

        await operator.fork("support", "globex:1", "acme:given")
        assert {each["key"] for each in await acme.why("support", "acme:given", 1)} == {
            "acme:given"
        }
        assert "globex:1" in {
            each["key"] for each in await operator.why("support", "acme:given", 1)
        }


async def test_an_events_causes_and_effects_end_at_the_scope(serve):
    def pass_on(s):
        if s.key == "acme:1":
            return Patch(emit=Send(event(id="passed"), agent="support", key="globex:1"))
        return None

    support = Agent("support", hooks=[on("event", pass_on), deliver()])
    model = Scripted(lambda request: "ok")
    daemon = await serve(App([support], model=model))
    async with daemon.client as operator, await client_for(daemon, "read") as acme:
        for key, id in ("acme:1", "both"), ("globex:2", "both"), ("globex:3", "theirs"):
            await operator.send_event("support", key, event(id=id))
            await daemon.rested("support", key)
        await daemon.rested("support", "globex:1")
        await operator.fork("support", "acme:1", "globex:copy")

        touched = {each["key"] for each in (await operator.event_effects("both"))["effects"]}
        assert touched == {"acme:1", "globex:1", "globex:2", "globex:copy"}
        found = await acme.why_event("both")
        assert [each["key"] for each in found["findings"]] == ["acme:1"]
        assert "other" not in found["summary"]
        for led_to in (
            await acme.event_effects("both"),
            await acme.effects("support", "acme:1", 1),
        ):
            assert {each["key"] for each in led_to["effects"]} == {"acme:1"}
            assert led_to["gaps"] == ["The search ends where it leaves this token's scope."]

        for ask in (acme.why_event, acme.event_effects):
            assert {**await ask("theirs"), "id": ""} == {**await ask("never"), "id": ""}
            for key in ("globex:3", "globex:never"):
                async with refused():
                    await ask("theirs", agent="support", key=key)
    async with await client_for(daemon, "read", prefix="globex:") as globex:
        (finding,) = (await globex.why_event("passed", agent="support", key="globex:1"))["findings"]
        assert {each["key"] for each in finding["causes"]} == {"globex:1"}


async def test_a_prefix_is_plain_text(serve):
    daemon = await serve(make_app())
    prefixes = [
        "a*:",
        "a?:",
        "a%:",
        "[ab]:",
        "ab:",
        "AB:",
        "abc:",
        "é:",
        "e\u0301:",
        "{0}:",
        "a\0:",
    ]
    for prefix in prefixes:
        await daemon.client.send("support", f"{prefix}1", "x", wait=30)
    for prefix in prefixes:
        async with await client_for(daemon, prefix=prefix) as client:
            assert await keys(client, "support") == [f"{prefix}1"]
            assert (await client.agents())[0]["instances"]["idle"] == 1


async def test_a_scope_holds_in_the_archive(serve, tmp_path):
    daemon = await serve(make_app(), archive=str(tmp_path / "archive"), archive_after=0.1)
    ours = await held_child(daemon, "support", "acme:1")
    theirs = await held_child(daemon, "audit", "acme:1")

    async def archived():
        return all([head["archived"] async for head in daemon.client.instances("helper")])

    await until(archived)
    async with await client_for(daemon, "review") as acme:
        assert await keys(acme, "helper", status="held") == [ours.key]
        assert (await acme.overview())["held"]["total"] == 1
        async with refused():
            await acme.state("helper", theirs.key)
        await acme.approve("helper", ours.key, ours.calls[0])
    await daemon.rested("support", "acme:1")


async def test_a_token_follows_its_agents_rename(serve):
    old = await serve(make_app())
    await old.client.send("support", "acme:1", "hi", wait=30)
    await old.client.send("support", "globex:1", "hi", wait=30)
    minted_before = await old.client.mint_token("support", role="read", prefix="acme:")
    new = await serve(make_app(name="desk", formerly="support"))
    for client in Client(new.url, token=minted_before), await client_for(new, agent="desk"):
        assert (await client.token_info())["scope"] == {"agents": ["desk"], "prefix": "acme:"}
        for name in ("support", "desk"):
            assert await keys(client, name) == ["acme:1"]
            assert (await client.state(name, "acme:1")).agent == "desk"
            async with refused():
                await client.state(name, "globex:1")


async def test_the_log_names_who_acted(serve, caplog):
    daemon = await serve(make_app())
    caplog.set_level("INFO", "wakeloop")
    async with await client_for(daemon, name="ada") as ada:
        await ada.start("support", "acme:1", system="Be brief.")
        await ada.send("support", "acme:1", "hold")
        (held,) = (await daemon.state_when("support", "acme:1", lambda s: s.calls)).calls
        await ada.approve("support", "acme:1", held, by="the boss")
        await ada.send("support", "acme:1", "defer")
        state = await daemon.state_when(
            "support", "acme:1", lambda s: [c.name for c in s.running] == ["later"]
        )
        await ada.answer("support", "acme:1", state.running[0], "done")
        await ada.send_event("support", "acme:1", event())
        await ada.set_ext("support", "acme:1", {"a": 1})
        await ada.pause("support", "acme:1")
        await ada.fork("support", "acme:1", "acme:2")
        await daemon.client.resume("support", "acme:1")

        records = await daemon.records("support", "acme:1") + await daemon.records(
            "support", "acme:2"
        )
        assert [(r.get("name", r["type"]), r["by"]) for r in records if "by" in r] == [
            ("start", "ada"),
            ("message", "ada"),
            ("approve", "ada (as the boss)"),
            *(
                (each, "ada")
                for each in ("message", "tool_result", "event", "ext", "pause", "fork")
            ),
        ]
        await ada.delete("support", "acme:2")
    assert "'ada' deleted support 'acme:2'." in caplog.messages


@pytest.mark.parametrize("globs", [["ad?"], ["refund"]])
async def test_chat_answers_only_the_calls_that_its_agent_lists(serve, globs):
    daemon = await serve(make_app(chat_approves=globs))
    child = await held_child(daemon, "support", "acme:1")
    (deferred,) = (await settle(daemon, "support", "acme:2", "defer")).running
    path = f"/v1/agents/helper/{quote(child.key, safe='')}"
    for role, may in ("chat", globs == ["ad?"]), ("read", False), ("review", True):
        reply = await daemon.http("GET", path, await bearer(daemon, role))
        assert reply.json["approvable"] == [child.calls[0].id] * may
    async with await client_for(daemon, "chat") as chat:
        async with refused():
            await chat.approve("helper", child.key, child.calls[0], args={"a": 5, "b": 5})
        async with refused():
            await chat.answer("support", "acme:2", deferred, "forged")
        async with refused(match="chat_approves") if globs == ["refund"] else nullcontext():
            await chat.approve("helper", child.key, child.calls[0])
            await daemon.rested("support", "acme:1")


async def test_chat_sees_only_the_visible_conversation(serve):
    def censor(s):
        if s.change.kind == "response" and "PRIVATE" in s.last.text:
            if "crash" in s.last.text:
                raise ValueError("PRIVATE failure")
            return Patch(messages=[*s.messages[:-1], Message("assistant", content="No comment.")])
        return None

    def speak(request):
        last = [m for m in request.messages if not m.hidden][-1].text
        return Message("assistant", content=last.replace("say", "PRIVATE"), native={"x": "PRIVATE"})

    aside = Message("user", content="PRIVATE aside", hidden=True)
    hide = on("message", Patch(ext={"plan": "PRIVATE ext", "cart": 1}, inject=aside))
    options = {"system": "PRIVATE", "context": "PRIVATE", "chat_ext": ["cart"]}
    agent = Agent("support", hooks=[hide, censor], chat_streams=False, **options)
    daemon = await serve(App([agent], model=Scripted(speak)))
    expected = ["hi", "hi", "say it", "No comment.", "say crash"]

    chat = await client_for(daemon, "chat")
    async with chat, chat.feed(tokens=True) as live:
        for text in ("hi", "say it", "say crash"):
            state = await chat.send("support", "acme:1", text, wait=30)
            assert "PRIVATE" not in repr(state)
        assert ([m.text for m in state.messages], state.status, state.ext) == (
            expected,
            "failed",
            {"cart": 1},
        )
        assert texts(await chat.state("support", "acme:1", messages=2)) == texts(state)[-2:]
        async with refused():
            await chat.state("support", "acme:1", at=1)

        async with chat.feed(after="0") as replayed:
            for feed in (live, replayed):
                shown, item = [], {}
                while item.get("status") != "failed":
                    item = await anext(feed)
                    assert item["records"] == []
                    assert "PRIVATE" not in json.dumps(item)
                    if "messages" in item:
                        shown[item["message_offset"] :] = [m["text"] for m in item["messages"]]
                assert shown == expected

    headers = await bearer(daemon, "chat")
    for path in ("", "/acme:1", "/acme:1/markdown"):
        reply = await daemon.http("GET", f"/v1/agents/support{path}", headers)
        assert reply.status == 200
        assert b"PRIVATE" not in reply.body
    assert (await daemon.http("GET", "/v1/agents/support?ext.plan=x", headers)).status == 403
    for body in ({"content": "x", "ext": {"a": 1}}, {"content": [{"hidden": True}]}):
        reply = await daemon.http("POST", "/v1/agents/support/acme:1/messages", headers, json=body)
        assert reply.status == 400
