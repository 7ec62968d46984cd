import json
import os
import pty
import select
import socket
import subprocess
import sys

import pytest

from support import free_port, until
from support.agents import Slow, add, call, on
from support.daemons import TOKEN, WAKELOOP, Process, write_app
from support.providers import KEY, Say
from wakeloop import Agent, App, Patch
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver

NASTY = "\x1b[2J\x9b[bold red]x[/]"


@pytest.fixture
async def daemon(serve, monkeypatch):
    def script(request):
        last = request.messages[-1]
        return call(a=1, b=2) if last.text == "add" else f"re: {last.text}"

    hooks = [deliver(), on("ext", Patch(sections={"a": "b"}, reason="noted"), name="noter")]
    daemon = await serve(App([Agent("agent", model=Scripted(script), tools=[add], hooks=hooks)]))
    monkeypatch.setenv("WAKELOOP_URL", daemon.url)
    return daemon


async def test_the_commands_steer_and_show_an_instance(daemon, wakeloop):
    async def out(command, *args, **options):
        done = await wakeloop(command, "agent", "o/r#1", *args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert await out("send", "-", "--wait", 30, input="add") == "re: 3\n"
    await out("send-event", '{"n": 1}', "--type", "ci.failed")
    await daemon.rested("agent", "o/r#1", run=2)
    await out("set-ext", "n=1", "name=text", '{"deep": {"x": [1]}}')
    assert "is paused: later" in await out("pause", "--reason", "later")
    assert json.loads(await out("show", "--json"))["ext"] == {
        "inbox": [],
        "n": 1,
        "name": "text",
        "deep": {"x": [1]},
    }
    assert "o/r#1" in (await wakeloop("ls", "--status", "paused")).stdout
    assert "is idle" in await out("resume", "--reason", "mended")

    log = await out("log")
    assert "add(a=1, b=2)" in log
    assert "noter: (noted) set sections.a" in log
    assert json.loads(await out("restart", "--json"))["messages"] == []
    await out("rm")
    assert json.loads((await wakeloop("ls", "agent", "--json")).stdout) == []


async def test_text_from_outside_stays_text(daemon, wakeloop):
    await daemon.client.send("agent", NASTY, NASTY, wait=30)
    for args in (
        ["show", "agent", NASTY],
        ["log", "agent", NASTY],
        ["ls", "agent"],
        ["show", "agent", NASTY, "--json"],
    ):
        printed = (await wakeloop(*args)).stdout
        assert "\\u001b[2J\\u009b[bold red]x[/]" in printed
        assert not set(printed) & {"\x1b", "\x9b"}


class Terminal:
    def __init__(self, *args):
        self._master, slave = pty.openpty()
        env = {**os.environ, "WAKELOOP_TOKEN": TOKEN, "TERM": "xterm", "COLUMNS": "200"}
        env.pop("NO_COLOR", None)
        self.process = subprocess.Popen(
            [*WAKELOOP, *args], stdin=slave, stdout=slave, stderr=slave, env=env
        )
        self._slave, self.screen = slave, ""

    def type(self, text):
        os.write(self._master, text.encode())

    async def shows(self, text):
        def look():
            while select.select([self._master], [], [], 0)[0]:
                self.screen += os.read(self._master, 65536).decode()
            return text in self.screen

        await until(look)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)


async def test_tail_shows_in_colour_which_hook_did_what(daemon):
    with Terminal("tail") as tail:
        await tail.shows("Following")
        await daemon.client.set_ext("agent", "k", {"x": 1})
        await tail.shows("noter: (noted) set sections.a")
    assert "\x1b[1;35mhook" in tail.screen


async def test_chat_shows_an_answer_before_it_is_whole_and_ctrl_c_interrupts(
    serve, providers, monkeypatch
):
    daemon = await serve(App([Agent("agent", model=providers.model("anthropic"))]))
    monkeypatch.setenv("WAKELOOP_URL", daemon.url)
    providers.script(Say("still writing", cut="stall"), "all done")
    with Terminal("chat", "agent", "me") as chat:
        await chat.shows("> ")
        chat.type("hello\n")
        await chat.shows("still writing")
        chat.process.send_signal(2)
        await chat.shows("[interrupted]")
        assert (await daemon.client.state("agent", "me")).outcome == "stopped"
        chat.type("again\n")
        await chat.shows("all done\r\n")
    assert chat.screen.count("all done") == 1


async def test_chat_reads_lines_from_a_pipe(daemon, wakeloop):
    done = await wakeloop("chat", "agent", input="add\nbye\n")
    assert done.stdout == "[add(a=1, b=2)]\nre: 3\nre: bye\n"


@pytest.mark.parametrize(
    ("args", "env", "complaint"),
    [
        (["show", "agnet", "k"], {}, "Did you mean 'agent'?"),
        (["ls"], {"WAKELOOP_TOKEN": "wrong"}, "token is missing or wrong"),
        (["ls", "--url", "http://127.0.0.1:1"], {}, "wakeloop serve"),
        (["set-ext", "agent", "k", "x={"], {}, "not valid JSON"),
        (["store", "url"], {}, "no embedded store"),
    ],
)
async def test_a_command_that_cannot_work_says_why(daemon, wakeloop, args, env, complaint):
    done = await wakeloop(*args, env=env)
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr


async def test_send_with_wait_fails_if_there_is_no_answer_in_time(serve, wakeloop):
    daemon = await serve(App([Agent("agent", model=Scripted(Slow()))]))
    done = await wakeloop("send", "agent", "k", "hi", "--wait", 0.2, "--url", daemon.url)
    assert (done.returncode, "running" in done.stdout) == (1, True)


NEEDY = """
from wakeloop import Agent, App, env
one, two = env("FIRST_SECRET"), env("SECOND_SECRET")
app = App([Agent("agent", model="claude-opus-5-5")])
"""


async def test_check_reports_every_problem_with_its_fix(wakeloop, tmp_path):
    write_app(tmp_path, NEEDY)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        options = ["--port", busy.getsockname()[1], "--redis", f"redis://127.0.0.1:{free_port()}"]
        done = await wakeloop("check", "app.py", *options, "--json")
    errors = [
        each["message"] for each in json.loads(done.stdout)["findings"] if each["level"] == "error"
    ]
    expected = [
        "FIRST_SECRET=",
        "SECOND_SECRET=",
        "ANTHROPIC_API_KEY=",
        "another --port",
        "--redis",
    ]
    assert [fix in error for fix, error in zip(expected, errors, strict=True)] == [True] * 5
    assert done.returncode == 1


async def test_check_passes_with_a_dotenv_as_windows_saves_it(wakeloop, tmp_path, redis_url):
    write_app(tmp_path, NEEDY)
    (tmp_path / ".env").write_bytes(
        b"\xef\xbb\xbfFIRST_SECRET = a \r\nSECOND_SECRET=b\r\nANTHROPIC_API_KEY=c\r\n"
    )
    done = await wakeloop("check", "--port", 0, "--redis", redis_url)
    assert (done.returncode, "Valkey" in done.stdout) == (0, True), done.stdout
    done = await wakeloop("check", tmp_path, "--port", 0, "--redis", redis_url, cwd=tmp_path.parent)
    assert done.returncode == 0, "the .env beside the app is read from elsewhere too"


@pytest.mark.parametrize(
    ("source", "options", "complaint"),
    [
        (None, [], "wakeloop init"),
        ("x = 1", [], "defines no App"),
        ("x = (", [], "SyntaxError"),
        ("\nraise ValueError('oops')", [], 'app.py", line 2'),
        ("from wakeloop_sources import GitHub\nGitHub()", [], "app.py:2: GitHub() has no secret"),
        (NEEDY, [], "SECOND_SECRET is not set"),
        (
            "from wakeloop import App\napp = App([])",
            ["--redis", "redis://127.0.0.1:1"],
            "Cannot reach Redis",
        ),
        ("from wakeloop import App\napp = App([])", ["--redis", "localhost"], "not a Redis URL"),
        ("from wakeloop import App\napp = App([])", ["--data-dir", "app.py/x"], "--data-dir"),
    ],
    ids=lambda value: str(value)[:25],
)
async def test_serve_refuses_to_start_and_says_why(wakeloop, tmp_path, source, options, complaint):
    if source:
        write_app(tmp_path, source)
    done = await wakeloop("serve", "app.py", "--port", 0, *options)
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr


async def test_init_writes_an_app_that_passes_its_test_and_serves(
    wakeloop, tmp_path, providers, redis_url, namespace
):
    assert (await wakeloop("init", "new")).returncode == 0
    assert "already exists" in (await wakeloop("init", "new")).stderr
    folder = tmp_path / "new"
    assert {".env.example", "test_app.py"} < {path.name for path in folder.iterdir()}
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True
    )
    assert "3 passed" in tested.stdout

    providers.script("Hello.")
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": providers.url, "WAKELOOP_TOKEN": ""}
    daemon = Process(folder, "--redis", redis_url, "--namespace", namespace, env=env)
    try:
        await daemon.ready()
        args = ["send", "assistant", "me", "hi", "--wait", 60, "--url", daemon.url]
        assert (await wakeloop(*args, cwd=folder, env=env)).stdout == "Hello.\n"
    finally:
        await daemon.stop()
    token = folder / ".wakeloop" / "token"
    assert (token.stat().st_mode & 0o077, token.read_text().strip() in daemon.output) == (0, False)


async def test_check_and_readyz_show_a_pull_source_that_cannot_connect(wakeloop, spawn, tmp_path):
    write_app(
        tmp_path,
        f"""
        from wakeloop import Agent, App, Route
        from wakeloop_sources import SSE, RedisStream
        agent = Agent("agent", model="ollama:any")
        sources = [SSE("http://127.0.0.1:{free_port()}/"), RedisStream("jobs")]
        app = App([agent], routes=[Route(each, to=agent, into="latest") for each in sources])
        """,
    )
    done = await wakeloop("check", "--port", 0)
    (error,) = [line for line in done.stdout.splitlines() if line.startswith("error")]
    assert (done.returncode, "The source 'sse'" in error) == (1, True)

    daemon = await spawn()

    async def health():
        sources = (await daemon.http("GET", "/readyz")).json["sources"]
        return sources == {"sse": "failing", "redisstream": "ok"}

    await until(health)


async def test_start_reads_a_context_from_stdin(daemon, wakeloop):
    done = await wakeloop("start", "agent", "k", "--context", "-", input="On the pro plan.")
    assert done.returncode == 0, done.stderr
    state = await daemon.client.send("agent", "k", "hi", wait=30)
    assert "On the pro plan." in state.messages[0].text


def test_stdin_that_is_not_text_is_refused_in_a_terminals_words(tmp_path):
    command = [*WAKELOOP, "send", "agent", "k", "-"]
    done = subprocess.run(command, input=b"caf\xe9", capture_output=True, cwd=tmp_path)
    assert b"Standard input is not UTF-8" in done.stderr
