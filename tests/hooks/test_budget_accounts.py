"""`budget(scope=function)`: one cap for a tenant, and its spend for billing."""

import asyncio
import io
import json
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from support import until
from support.agents import add, call
from support.changing import calling
from support.daemons import write_app
from wakeloop import Agent, ApiError, App, Client, SetupError, Usage, complete
from wakeloop._server import accounts
from wakeloop._store.export.reading import Export
from wakeloop._store.redis import exporting, importing
from wakeloop.models import Price
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import budget

PRICE = Price(input=1000, output=1000)


def tenant(s):
    return s.key.partition(":")[0]


def desk(*hooks, name="desk", **options):
    return Agent(name, **{"model": Scripted(lambda _: "ok", price=PRICE), **options}, hooks=hooks)


async def ask(h, key, agent="desk"):
    h.select(agent, key)
    return await h.send("go")


async def test_one_cap_holds_for_a_tenant_across_agents_and_for_no_other_tenant():
    cap = budget(turns=2, per="day", scope=tenant)
    h = Harness(App([desk(cap), desk(cap, name="sales")]), start="2026-03-27T09:00Z")
    assert (await ask(h, "acme:1")).outcome == (await ask(h, "acme:2", "sales")).outcome
    assert (await ask(h, "zeta:1")).outcome == "answered"
    assert (await ask(h, "acme:3")).status == "waiting"
    assert (await h.advance(15 * 3600)).outcome == "answered"


async def test_sub_agents_share_the_cap_and_are_counted_once():
    deep = Agent("deep", model=Scripted(lambda _: call(a=1, b=1), price=PRICE), tools=[add])
    middle = Agent("middle", model=calling("deep"), agents=[deep])
    calls = [call("middle", task="go")] * 3
    cap = budget(turns=12, per="lifetime", scope=lambda s: s.ext["customer"])
    h = Harness(desk(cap, model=Scripted([calls]), agents=[middle]))
    await h.set_ext({"other": "it has no customer yet"})
    await h.set_ext({"customer": 7})
    state = await h.send("go")
    assert (state.reason, state.accounts) == ("the budget of 12 turns is spent", ("7",))
    used = await h._store.account_usage("7", "lifetime")
    assert 12 <= used.turns < 12 + 3
    assert used == state.usage + Usage(turns=used.turns - state.usage.turns)


async def test_a_fork_of_a_sub_agent_stays_on_its_tenant_s_bill(serve):
    cap = budget(turns=9, per="day", scope=tenant)
    daemon = await serve(App([desk(cap, model=calling("child"), agents=[desk(name="child")])]))
    async with daemon.client as client:
        await client.send("desk", "acme:1", "go", wait=30)
        (child,) = [head["key"] async for head in client.instances("child")]
        assert list((await client.fork("child", child, "copy")).accounts) == ["acme"]


async def test_a_hook_s_own_calls_count_and_the_bill_follows_a_new_value():
    async def triage(s):
        if s.change.kind == "message":
            await complete("Is it urgent?")

    h = Harness(desk(triage, budget(usd=9, per="hour", scope=lambda s: s.ext.get("customer"))))
    assert "gave None, so no cap can hold" in (await h.send("go")).error.message
    await h.set_ext({"customer": "a"})
    before = h.state.usage
    first = (await h.resume()).usage
    await h.set_ext({"customer": "b"})
    last = (await h.send("go")).usage
    assert await h._store.account_usage("a", "hour") == first - before
    assert await h._store.account_usage("b", "hour") == last - first


async def test_ext_cannot_name_another_tenant_s_account():
    h = Harness(desk(budget(turns=9, per="day", scope=tenant)), key="acme:1")
    forged = {"accounts": [{"account": "zeta", "per": "day", "caps": {"turns": 9}}]}
    await h.set_ext({"budget": {"boss": forged}})
    await h.send("go")
    assert {r["account"] for r in await h.log() if r["type"] == "reading"} == {"acme"}


async def scope_that_waits(s):
    return "a"


@pytest.mark.parametrize("options", [{"scope": tenant}, {"scope": scope_that_waits, "per": "day"}])
def test_a_scope_that_cannot_work_is_refused(options):
    with pytest.raises(SetupError, match="scope="):
        budget(turns=1, **options)


async def test_spend_is_read_for_billing_by_its_owner_and_moves_with_an_export(
    serve, wakeloop, namespace, monkeypatch
):
    monkeypatch.setattr(accounts, "_PAGE", 1)
    app = App([desk(budget(usd=100, per="day", scope=tenant))])
    daemon, today = await serve(app, shards=4), datetime.now(UTC).date()
    days = {"since": today - timedelta(1), "until": today + timedelta(1)}
    async with daemon.client as client:
        keys = [*(f"acme:{n}" for n in range(6)), "zeta:1"]
        *acme, zeta = [(await client.send("desk", key, "go", wait=30)).usage for key in keys]
        await client.erase("desk", prefix="acme:")
        assert await client.account_usage("acme", **days) == sum(acme, Usage())
        assert await client.account_usage("acme", since=today + timedelta(2)) == Usage()
        assert await client.account_usage("acme", until=today - timedelta(1)) == Usage()
        bill = [each async for each in client.accounts()]
        assert [each["account"] for each in bill] == ["acme", "zeta"]
        shown = await wakeloop("accounts", "--since", days["since"], "--json", "--url", daemon.url)
        assert json.loads(shown.stdout) == bill
        with pytest.raises(ApiError, match="Days are kept from"):
            await client.account_usage("acme", since="2001-01-01")

        token = await client.mint_token("desk", prefix="zeta:", role="full")
        async with Client(daemon.url, token=token) as own:
            assert [each["account"] async for each in own.accounts()] == ["zeta"]
            assert await own.account_usage("zeta") == zeta
            for attempt in (own.account_usage("acme"), own.delete_account("zeta")):
                with pytest.raises(ApiError) as refused:
                    await attempt
                assert refused.value.status == 403

        link, copy = daemon.engine.store.space.link, f"{namespace}-copy"
        await exporting.export(link, namespace, file := io.BytesIO(), lambda *_: None)
        export = Export(io.BytesIO(file.getvalue()), "")
        await importing.restore(link, copy, 2, export, lambda *_: None)
        await client.delete_account("acme")
        assert [each async for each in client.accounts()] == bill[1:]
    async with (await serve(app, namespace=copy)).client as client:
        assert [each async for each in client.accounts()] == bill


async def test_two_daemons_pass_the_cap_by_at_most_the_calls_in_flight(serve):
    asked, all_in = [], anyio.Event()

    async def answer(request):
        asked.append(request)
        await all_in.wait()
        return call(a=1, b=1)

    cap = budget(turns=1, per="lifetime", scope=tenant)
    app = App([desk(cap, model=Scripted(answer), tools=[add])])
    first, second = await serve(app), await serve(app)
    async with first.client as client:
        await asyncio.gather(*(client.send("desk", f"acme:{n}", "go") for n in range(4)))
        await until(lambda: len(asked) == 4)
        all_in.set()
        await asyncio.gather(*(second.rested("desk", f"acme:{n}") for n in range(4)))
        assert (await client.send("desk", "acme:late", "go", wait=30)).outcome == "stopped"
        assert (await client.account_usage("acme")).turns == len(asked) == 4


APP = """
    import os
    from wakeloop import Agent, App, ToolCall, complete
    from wakeloop.testing import Scripted
    from wakeloop_hooks import budget

    async def die_once(s):
        if s.change.kind == "response" and not os.path.exists("died"):
            await complete("This answer is lost with the process.")
            open("died", "w").close()
            os.kill(os.getpid(), 9)

    child = Agent("child", model=Scripted(lambda _: "done"), hooks=[die_once])
    model = Scripted(lambda r: "ok" if r.messages[1:] else ToolCall("child", args={"task": "go"}))
    cap = budget(tokens=10**6, per="day", scope=lambda s: "acme")
    app = App([Agent("desk", model=model, agents=[child], hooks=[cap])])
"""


async def test_the_bill_equals_the_logs_after_a_kill(spawn, tmp_path):
    write_app(tmp_path, APP)
    first = await spawn()
    async with first.client as client:
        await client.send("desk", "k", "go")
    await until(lambda: first.process.poll() is not None)
    second = await spawn()
    state = await second.rested("desk", "k")
    async with second.client as client:
        assert await client.account_usage("acme") == state.usage + Usage(turns=1)
