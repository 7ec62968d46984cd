"""Changing the app of a daemon that is running."""

import asyncio
import os
import py_compile
import signal
import socket
import tempfile
from contextlib import suppress

from support import until
from support.daemons import write_app

APP = """
import asyncio, contextlib, pathlib
from wakeloop import *
from wakeloop.testing import Scripted
from wakeloop.tools import Toolset
from wakeloop_sources import Webhook
from words import WORD

def note(what):
    with open("ledger", "a") as ledger:
        print(what, WORD, file=ledger)

@tool
async def work():
    note("began")
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)
    note("ended")
    return WORD

class Outside(Toolset):
    name = "outside"

    @contextlib.asynccontextmanager
    async def connect(self):
        if WORD == "bad":
            raise OSError("no such server")
        yield [work]
        note("closed")

    async def listen(self, cursor, send):
        await send([], WORD)
        note(f"after {cursor} listens")
        await asyncio.Event().wait()

def script(request):
    return [ToolCall("work")] if request.messages[-1].text == "work" else WORD

prompt = pathlib.Path(__file__).with_name("prompt.md").read_text()
agent = Agent("agent", system=prompt, model=Scripted(script), tools=[Outside()])
hook = Webhook(insecure=True)
app = App([agent], routes=[Route(hook, to=agent, key=WORD), Route(Outside(), to=agent)])
"""


def write(folder, word="one"):
    write_app(folder, APP)
    (folder / "words.py").write_text(f"WORD = {word!r}")
    (folder / "prompt.md").write_text("Be brief.")


def save(file, text):
    file.with_name("draft").write_text(text)
    file.with_name("draft").replace(file)


async def hang_up(daemon, outcome="Reloaded"):
    before = daemon.output.count(outcome)
    daemon.process.send_signal(signal.SIGHUP)
    await until(lambda: daemon.output.count(outcome) > before)


async def answer(daemon):
    return (await daemon.client.send("agent", "asked", "hi", wait=30)).result.text


async def prompt_becomes(daemon, text):
    async def matches():
        return (await daemon.api("GET", "/v1/agents")).json["agents"][0]["system"] == text

    await until(matches)


async def test_sighup_swaps_the_code_and_work_in_flight_keeps_its_toolset(spawn, tmp_path):
    write(tmp_path)
    words, ledger = tmp_path / "words.py", tmp_path / "ledger"
    ledger.touch()
    py_compile.compile(words)
    compiled_at = words.stat().st_mtime_ns
    daemon = await spawn(lease=10)
    await daemon.client.send("agent", "busy", "work")
    await until(lambda: "began one" in ledger.read_text() and "listens" in ledger.read_text())

    words.write_text("WORD = 'two'")
    os.utime(words, ns=(compiled_at, compiled_at))  # so that the .pyc file looks current
    await hang_up(daemon)
    assert await answer(daemon) == "two"
    assert (await daemon.webhook(data="x")).json["events"][0]["instances"][0]["key"] == "two"
    await until(lambda: "after one listens two" in ledger.read_text())

    (tmp_path / "go").touch()
    state = await daemon.rested("agent", "busy")
    assert [message.text for message in state.messages[2:]] == ["one", "two"]
    await until(lambda: "closed one" in ledger.read_text())
    assert await daemon.stop() == 0
    assert ledger.read_text().splitlines()[-3:] == ["ended one", "closed one", "closed two"]


async def test_no_request_is_dropped_while_the_app_is_reloaded(spawn, tmp_path):
    write(tmp_path)
    daemon = await spawn()
    for _ in range(5):
        *answers, _ = await asyncio.gather(
            *(daemon.webhook(data="x") for _ in range(20)), hang_up(daemon)
        )
        assert {each.status for each in answers} == {200}
    await daemon.state_when("agent", "one", lambda s: len(s.inbox) == 100)


async def test_a_broken_edit_keeps_the_last_good_app_and_says_why(spawn, tmp_path):
    write(tmp_path)
    daemon = await spawn()
    for text, why in {
        "WORD = (": "SyntaxError",
        "raise SystemExit(3)": "SystemExit",
        "raise KeyboardInterrupt": "KeyboardInterrupt",
        "WORD = 'bad'": "no such server",
    }.items():
        (tmp_path / "words.py").write_text(text)
        await hang_up(daemon, why)
        assert await answer(daemon) == "one"
    (tmp_path / "words.py").write_text("WORD = 'two'")
    await hang_up(daemon)
    assert await answer(daemon) == "two"


async def test_reload_follows_atomic_saves_of_what_the_app_reads(spawn, tmp_path):
    write(tmp_path)
    daemon = await spawn("--reload")
    for text in ("Be kind.", "Be bold."):
        (tmp_path / "unrelated.py").write_text(f"# {text}")
        save(tmp_path / "prompt.md", text)
        await prompt_becomes(daemon, text)
    assert "unrelated" not in daemon.output

    save(tmp_path / "words.py", "from later import WORD")
    await until(lambda: "No module named 'later'" in daemon.output)
    save(tmp_path / "later.py", "WORD = 'two'")
    await until(lambda: "Reloaded app.py (later.py)" in daemon.output)
    assert await answer(daemon) == "two"
    assert await daemon.stop() == 0


async def test_reload_follows_a_toml_app_in_a_config_map(spawn, tmp_path):
    def publish(word):
        folder = tmp_path / f"..{word}"
        folder.mkdir()
        (folder / "mine.py").write_text(
            f"from wakeloop.testing import Scripted\nmodel = Scripted(lambda _: {word!r})"
        )
        (folder / "wakeloop.toml").write_text(
            f'[agents.agent]\nsystem = "{word}"\nmodel = {{use = "mine:model"}}'
        )
        (tmp_path / "..next").symlink_to(folder.name)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("one")
    for name in ("wakeloop.toml", "mine.py"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    daemon = await spawn("--reload", app="wakeloop.toml")
    for word in ("two", "three"):
        publish(word)
        await prompt_becomes(daemon, word)
        assert await answer(daemon) == word


async def test_a_sighup_during_start_up_is_kept_for_later(spawn, tmp_path):
    write(tmp_path)
    (tmp_path / "words.py").write_text(
        "import os, signal\nWORD = 'one'\n"
        "if not os.environ.get('SENT'):\n"
        "    os.environ['SENT'] = '1'\n"
        "    os.kill(os.getpid(), signal.SIGHUP)"
    )
    daemon = await spawn()
    await until(lambda: "Reloaded" in daemon.output)


async def test_systemd_hears_of_readiness_reloads_life_and_stopping(spawn, tmp_path):
    write(tmp_path)
    heard = []

    def listen():
        with suppress(BlockingIOError):
            for _ in range(1000):
                heard.append(systemd.recv(100).decode().split()[0])
        return [each for each in heard if each != "WATCHDOG=1"]

    with (
        tempfile.TemporaryDirectory() as folder,  # a socket's path must be short
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{folder}/notify")
        systemd.setblocking(False)
        listening = asyncio.get_running_loop()
        listening.add_reader(systemd, listen)
        daemon = await spawn(env={"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "1500000"})
        await hang_up(daemon)
        await until(lambda: heard.count("WATCHDOG=1") > 1)
        assert await daemon.stop() == 0
        listening.remove_reader(systemd)
        assert listen() == ["READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]
