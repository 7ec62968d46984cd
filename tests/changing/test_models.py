"""A run goes on with the very model that it chose, or stops and says why."""

import pytest

from support.changing import calling, parent_of
from support.providers import Say
from wakeloop import Agent, App, ModelError, Patch, SetupError, Tool, complete, run
from wakeloop.models import Anthropic, Azure, OpenAICompatible
from wakeloop.testing import Harness
from wakeloop_hooks import permissions

pytestmark = pytest.mark.anyio


def tenants(used, *keys, ids=False, house="house", name="claude"):
    """An agent that gives the instance of each key that tenant's model."""

    def model(key, name, id=None):
        made = calling("deploy", name=name, id=id)
        script = made._script
        made._script = lambda request: used.append(key) or script(request)
        return made

    models = {key: model(key, name, key if ids else None) for key in keys}

    def choose(s):
        return Patch(model=models[s.key]) if s.change.kind == "message" else None

    return Agent(
        "chat",
        model=model("house", house),
        models=list(models.values()),
        tools=[Tool(lambda: "done", name="deploy")],
        hooks=[choose, permissions(ask="deploy")],
    )


async def across(start, used, before, after):
    ops = await start(before)
    waiting = await ops.ask("chat", "beta", "waiting")
    await ops.deploy(after)
    await ops.approve(waiting)
    state = await ops.daemon.state_when("chat", "beta", lambda s: s.status in ("idle", "failed"))
    assert set(used) == {"beta"}
    return ops, state


async def test_an_id_finds_the_model_whatever_else_is_listed(start, caplog):
    used = []
    before = tenants(used, "acme", "beta", ids=True)
    after = tenants(used, "corp", "beta", "acme", ids=True, name="claude-next")
    _, state = await across(start, used, before, after)
    assert (state.status, len(used), "several models" in caplog.text) == ("idle", 2, False)


@pytest.mark.parametrize(
    ("before", "after", "options", "why"),
    [
        (["acme", "beta"], ["acme", "beta", "corp"], {}, "cannot be told from others"),
        (["beta"], ["beta", "corp"], {}, "no longer means one object"),
        (["beta"], [], {"name": "claude-opus-5-5"}, "no longer means one object"),
        (["beta"], ["acme"], {"ids": True}, "the id 'beta'"),
    ],
)
async def test_a_model_that_cannot_be_found_again_fails_the_run(start, before, after, options, why):
    used = []
    apps = (tenants(used, *keys, **options) for keys in (before, after))
    ops, state = await across(start, used, *apps)
    assert (state.status, why in state.reason) == ("failed", True)
    if before == ["beta"]:
        await ops.deploy(tenants(used, "beta", **options))
        await ops.client.resume("chat", "beta")
        await ops.when("chat", "beta", "idle")
        assert used == ["beta", "beta"]


async def test_the_agents_own_model_does_not_take_over_a_tenants_name(start):
    used = []
    _, state = await across(start, used, tenants(used, "beta"), tenants(used, house="claude"))
    assert state.status == "failed"


async def test_models_that_cannot_be_told_apart_are_reported_at_start_up(start, caplog):
    await start(tenants([], "acme", "beta"))
    assert "Agent 'chat': several models are named 'claude'" in caplog.text


def test_two_models_cannot_share_an_id():
    models = [Anthropic("claude-opus-5-5", api_key=key, id="x") for key in "ab"]
    with pytest.raises(SetupError, match="Two models have the id 'x'"):
        App([Agent("a", model=calling(), models=models)])


@pytest.mark.parametrize("app_model", [None, calling()])
async def test_a_child_without_a_model_uses_the_one_that_its_parent_chose(start, app_model):
    def family():
        tenant = calling(name="tenant", id="acme")
        answer = tenant._script
        tenant._script = lambda q: calling(q.tools[0].name)._script(q) if q.tools else answer(q)
        middle = Agent("middle", agents=[Agent("leaf")])
        choose = lambda s: Patch(model="acme") if s.change.kind == "message" else None  # noqa: E731
        return tenant, parent_of(middle, models=[tenant], hooks=[choose])

    tenant, boss = family()
    ops = await start(boss, model=app_model)
    assert (await ops.ask("boss", "k")).result.text == "work"
    assert (len(tenant.requests), boss.model.requests) == (5, [])


async def test_a_child_of_two_parents_uses_the_model_of_the_one_that_called_it():
    child = Agent("child")
    models = {name: calling(name=name) for name in "ab"}
    for model in models.values():
        model._script = lambda q: calling(*(spec.name for spec in q.tools))._script(q)
    h = Harness(App([parent_of(child, name, model=model) for name, model in models.items()]))
    h.select("b", "k")
    await h.send("go")
    assert (len(models["a"].requests), len(models["b"].requests)) == (0, 3)


@pytest.mark.parametrize(
    ("make", "header"),
    [
        (lambda url, key: Anthropic("claude-opus-5-5", base_url=url, api_key=key), "authorization"),
        (
            lambda url, key: OpenAICompatible("m", base_url=f"{url}/v1", api_key=key),
            "authorization",
        ),
        (lambda url, key: Azure("m", base_url=f"{url}/openai/v1", api_key=key), "api-key"),
    ],
)
async def test_a_key_function_serves_the_instance_its_hooks_and_its_children(
    start, providers, raw_redis, make, header
):
    async def key_of(s):
        return f"secret-of-tenant-{s.ext['tenant']}"

    async def asks(s):
        if s.change.kind == "message":
            await complete("A title, please.")

    ops = await start(parent_of(Agent("child"), model=make(providers.url, key_of), hooks=[asks]))
    for tenant in ("acme", "beta"):
        providers.script("Title", Say(calls=[("child", {"task": "t"})]), "done", "ok")
        await ops.client.set_ext("boss", tenant, {"tenant": tenant})
        assert (await ops.ask("boss", tenant)).result.text == "ok"
        assert "secret-of" not in str(await ops.daemon.records("boss", tenant))
    sent = [headers[header].rpartition("-")[2] for headers in providers.headers]
    assert sent == ["acme"] * 4 + ["beta"] * 4


@pytest.mark.parametrize(
    ("key_of", "why"), [(lambda s: None, "gave no key"), (lambda s: {}[s.key], "raised KeyError")]
)
async def test_without_a_tenants_key_nothing_is_sent(providers, monkeypatch, key_of, why):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-house-key")
    model = Anthropic("claude-opus-5-5", base_url=providers.url, api_key=key_of)
    with pytest.raises(ModelError, match=why):
        await run("go", model=model)
    with pytest.raises(ModelError, match="only an agent"):
        await complete("go", model=model)
    assert providers.requests == []
