"""`wakeloop capture`, from a daemon's log to a test that passes and fails when it should."""

import json
import runpy
import sys

import anyio
import pytest

from support.agents import event
from support.archives import until_archived
from support.daemons import write_app
from wakeloop import SetupError, WakeloopError
from wakeloop._app.loader import load_app
from wakeloop.testing import Replay

APP = '''
import random
import re
from pathlib import Path

from wakeloop import Agent, App, Event, Patch, Send, ToolCall, deps, env, tool
from wakeloop.testing import Scripted
from wakeloop_hooks import budget, compact, deliver, memory, observe, permissions

TOKEN, GREETING, UNUSED = env("SHOP_TOKEN"), env("GREETING", "Hello"), env("UNUSED", "")
MOVES = {
    "money back": ToolCall("orders", args={"task": "Find the order of ann@example.test"}),
    "Find": ToolCall("remember", args={"text": "Ann has a lamp.", "pin": True}),
    "Kept": ToolCall("refund", args={"amount": 500}),
    "Pinned": ToolCall("refund", args={"amount": 500}),
}


@tool
def refund(amount: int):
    """Pay back."""
    Path(__file__).with_name("ledger").open("a").write("refund ")
    return "Paid."


def think(request):
    last = request.messages[-1].text if request.tools else ""  # which is to sum up
    return next((call for words, call in MOVES.items() if words in last), f"Done with {TOKEN}.")


def follow_up(s):
    if s.event:
        return Patch(timers={"silence": 0.01}, ext={"mails": s.ext.get("mails", 0) + 1})
    if s.change.kind == "timer":
        note = f"{GREETING}. " + "Be brief. " * 20 + "Follow up once."
        return Patch(inject=note, emit=Send(Event("chased", data={"token": TOKEN}), agent="audit"))


orders = Agent("orders", tools=[refund], hooks=[memory(), permissions(ask="refund")])
cap = budget(turns=50, per="day", scope=lambda s: "tenant")
shop = Agent("shop", agents=[orders], hooks=[deliver(), follow_up, compact(400), cap])  # redact
app = App([shop, Agent("audit")], model=Scripted(think))
'''
SECRET = "hunter2/hunter2"
ENV = {"SHOP_TOKEN": SECRET, "GREETING": "Servus", "UNUSED": "private"}
REDACTING = APP.replace(")  # redact", r", redact=lambda t: re.sub(r'\w+@[\w.]+', '[mail]', t))")
REDACTING = REDACTING.replace("[memory(),", "[observe(on_tool_call=lambda _: refund(1)), memory(),")


@pytest.fixture
def capture(wakeloop, redis_url, namespace):
    def run(*args, key="k"):
        where = ["--redis", redis_url, "--namespace", namespace]
        return wakeloop("capture", "shop", key, *args, *where, env=ENV)

    return run


@pytest.fixture
async def incident(serve, tmp_path, monkeypatch, raw_redis, namespace):
    """An event, a sub-agent with a note and an approval, a timer, a summary; and then archived."""
    write_app(tmp_path, APP)
    with monkeypatch.context() as patch:
        for name, value in ENV.items():
            patch.setenv(name, value)
        app = load_app(str(tmp_path / "app.py"))
    daemon = await serve(app, archive=str(tmp_path / "archive"), archive_after=0.1)
    mail = event(
        "mail",
        text='I am ann@example.test.\n"""\x1b I want my money back.',
        data={"url": "/?t=hunter2%2Fhunter2"},
    )
    await daemon.client.send_event("shop", "k", mail)
    (kid,) = (await daemon.state_when("shop", "k", lambda s: s.children)).children.values()
    await daemon.state_when("shop", "k", lambda s: not s.timers)
    waiting = await daemon.state_when("orders", kid.key, lambda s: s.status == "waiting")
    await daemon.client.approve("orders", kid.key, waiting.calls[0], by="finance")
    await daemon.rested("shop", "k")
    for _ in range(3):
        await daemon.client.send("shop", "k", "Thanks. " * 60, wait=30)
    await until_archived(raw_redis, namespace, "k", "shop")


async def run_test(file):
    (test,) = [each for name, each in runpy.run_path(file).items() if name.startswith("test_")]
    await test()


async def test_an_incident_becomes_a_test_of_the_hooks(incident, capture, tmp_path):
    write_app(tmp_path, REDACTING)  # which is newer than the log
    done = await capture("--to", "tests/test_refund.py")
    assert (done.returncode, done.stderr) == (0, "")
    test = tmp_path / "tests/test_refund.py"
    source, recording = test.read_text(), test.with_suffix(".jsonl").read_text()
    assert "# [orders] finance says approve: refund(amount=500)" in source
    assert "compact: ask a model" in recording
    assert '"GREETING": "Servus"' in source
    for private in ("hunter2", "ann@", "private"):
        assert private not in source + recording

    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "anyio"]
    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = await anyio.run_process(command, cwd=tmp_path, env=bare, check=False)
    assert b"1 passed" in ran.stdout, ran.stdout.decode()

    for old, new, said in [
        ("up once", "up twice", r"(?s)Follow up once.*\+.*Follow up twice"),
        ('"mails", 0) + 1', '"mails", 0) + 2', r"\+follow_up: set ext.mails to 2"),
        ('ask="refund"', 'deny="refund"', None),
        ('"tenant"', '"other"', "cannot answer"),
        (", follow_up,", ",", None),
        ("compact(400)", "compact(4000)", None),
    ]:
        write_app(tmp_path, REDACTING.replace(old, new))
        with pytest.raises(AssertionError, match=said):
            await run_test(test)
    assert (tmp_path / "ledger").read_text() == "refund "

    test.with_suffix(".jsonl").write_text(recording, "utf-8-sig", newline="\r\n")  # as on Windows
    write_app(tmp_path, REDACTING.replace('"mails", 0) + 1', '"mails", 0) + 2'))
    options = {"env": runpy.run_path(test)["ENV"], "ignore": "*ext.mails*"}
    replay = Replay(tmp_path / "app.py", test.with_suffix(".jsonl"), **options)
    assert (await replay.finish()).ext["mails"] == 2
    with pytest.raises(WakeloopError, match="Step 1 is not ahead"):
        await replay.step(1)
    test.with_suffix(".jsonl").write_text("".join(recording.splitlines(True)[:3]))
    with pytest.raises(SetupError, match="has 2 of its"):
        await run_test(test)

    refused = await capture("--to", test)
    assert (refused.returncode, test.read_text()) == (1, source)
    assert "exists already" in refused.stderr


async def test_a_part_of_a_log_with_an_app_that_has_changed(incident, capture, tmp_path):
    changed = APP.replace("up once", "up twice").replace('"shop",', '"store", formerly="shop",')
    noisy = "lambda s: Patch(ext={'noise': random.random()})"
    write_app(tmp_path, changed.replace("deliver(),", f"deliver(), {noisy},"))
    (tmp_path / "test_x.py").write_text("old")

    done = await capture("--to", "test_x.py", "--first", 2, "--force", "--json")
    assert len(json.loads(done.stdout)["unlike_the_log"]) == 1
    assert "Follow up twice" in done.stderr
    assert "so the test ignores them: <lambda>: *" in done.stderr
    await run_test(tmp_path / "test_x.py")

    with_deps = APP.replace("{GREETING}", "{deps()}")
    write_app(tmp_path, with_deps.replace("model=Scr", "lifespan=lambda: 1 / 0, model=Scr"))
    assert "set its DEPS" in (await capture("--to", "test_deps.py")).stderr
    with pytest.raises(AssertionError):
        await run_test(test := tmp_path / "test_deps.py")
    test.write_text(test.read_text().replace("DEPS = None", "DEPS = 'Servus'"))
    await run_test(test)

    assert "There is no instance" in (await capture("--to", "test_y.py", key="none")).stderr
    assert not list(tmp_path.glob("test_y*"))
