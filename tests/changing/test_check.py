"""What start-up, a reload and `wakeloop check` say of an app and the instances that it will get."""

import json
import signal

import pytest

import wakeloop_hooks as hooks
from support import until
from support.changing import calling, parent_of
from wakeloop import Agent, Tool, run
from wakeloop.testing import Harness

pytestmark = pytest.mark.anyio

TOOLS = [Tool(lambda text="": "ok", name="issue_refund")]


@pytest.mark.parametrize(
    "hook",
    [
        hooks.permissions(ask="refund"),
        hooks.permissions(deny="refund(big*)"),
        hooks.permissions(allow=["refund", "issue_refund"]),
        hooks.guardrails(ask="refund"),
        hooks.stale_guard("refund"),
        hooks.untrusted_guard(["issue_refund", "refund"]),
        hooks.read_before_edit(edit="refund"),
    ],
)
async def test_a_rule_that_names_no_tool_is_reported_with_the_nearest(hook, caplog):
    await run("go", model=calling(), tools=TOOLS, hooks=[hook])
    (warning,) = caplog.messages
    assert "a rule for 'refund', which matches no tool. Did you mean 'issue_refund'?" in warning


async def test_a_rule_for_a_sub_agents_tool_a_former_name_or_a_glob_is_sound(caplog):
    child = Agent("child", tools=[Tool(lambda: "ok", name="issue_refund", formerly="refund")])
    rules = hooks.guardrails(ask=["refund", "issue_*", "child"], deny=lambda call: False)
    async with Harness(parent_of(child, hooks=rules)):
        assert caplog.messages == []


CODE = """
from wakeloop import Patch, ToolCall
from wakeloop.testing import Scripted
def refund(): return "refunded"
def script(request): return "ok" if request.messages[-1].role == "tool" else ToolCall("refund")
house, acme = Scripted(script), Scripted(script, id="acme")
def choose(s): return Patch(model="acme") if s.change.kind == "message" else None
def to_cents(ext): return {"cents": ext["dollars"] * 100}
def safely(ext): return {"cents": ext.get("dollars", 0) * 100}
"""
FIRST = """
model = {use = "shop:house"}
[agents.mailer]
[agents.shop]
tools = ["shop:refund"]
models = ["shop:acme"]
hooks = ["shop:choose", {use = "permissions", ask = "refund"}]
"""
CARELESS = """
model = {use = "shop:house"}
[agents.mail]
[agents.shop]
tools = [{use = "shop:refund", name = "issue_refund"}]
migrations = ["shop:to_cents"]
hooks = [{use = "permissions", ask = "refund"}]
"""
CAREFUL = """
model = {use = "shop:house"}
[agents.mail]
formerly = "mailer"
[agents.shop]
tools = [{use = "shop:refund", name = "issue_refund", formerly = "refund"}]
models = ["shop:acme"]
migrations = ["shop:safely"]
hooks = [{use = "permissions", ask = "refund"}]
"""
FINDINGS = [
    "a rule for 'refund', which matches no tool. Did you mean 'issue_refund'?",
    "1 instance(s) of the agent 'mailer', which the app does not have",
    "1 instance(s) such as 'held': The tool 'refund' is still in use",
    "1 instance(s) such as 'held': This run chose the model with the id 'acme'",
    "1 instance(s) such as 'held': Migration 1 (to_cents) raised KeyError: 'dollars'",
]


async def test_check_and_a_reload_find_what_sleeping_instances_need(spawn, wakeloop, tmp_path):
    async def check(text, *flags):
        (tmp_path / "next.toml").write_text(text)
        done = await wakeloop("check", "next.toml", "--port", 0, "--json", *flags)
        findings = json.loads(done.stdout)["findings"]
        return done.returncode, [each["message"] for each in findings if each["level"] != "ok"]

    async def reload(text, number):
        (tmp_path / "wakeloop.toml").write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        await until(lambda: daemon.output.count("Reloaded") == number)

    (tmp_path / "shop.py").write_text(CODE)
    (tmp_path / "wakeloop.toml").write_text(FIRST)
    daemon = await spawn(redis=None, app="wakeloop.toml")
    async with daemon.client as client:
        await client.set_ext("mailer", "k", {"n": 1})
        await client.set_ext("shop", "idle", {"dollars": 1})
        await client.send("shop", "held", "go")
        held = await daemon.state_when("shop", "held", lambda s: s.calls)

        status, warnings = await check(CARELESS, "--strict")
        assert (status, len(warnings)) == (1, len(FINDINGS))
        assert all(map(str.__contains__, warnings, FINDINGS)), warnings
        assert await check(CARELESS) == (0, warnings)
        assert await check(CAREFUL, "--strict") == (0, [])
        await reload(CARELESS, 1)
        await until(lambda: all(each in daemon.output for each in warnings))
        assert (await client.state("shop", "held")).seq == held.seq  # nothing was changed

        await reload(CAREFUL, 2)
        await client.approve("shop", "held", held.calls[0])
        state = await daemon.rested("shop", "held")
        assert (state.ext, state.messages[2].text.endswith("refunded")) == ({"cents": 0}, True)
        assert (await client.state("mail", "k")).ext == {"n": 1}
