import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest

from support import ROOT, free_port, until
from support.agents import call, harness
from support.processes import is_running
from wakeloop import SetupError, ToolError
from wakeloop.tools import MCP

# -P, or the other modules of that folder could shadow the server's imports.
SERVER = [sys.executable, "-P", str(ROOT / "tests/support/mcp_server.py")]


@asynccontextmanager
async def connected(toolset):
    async with toolset.connect() as tools:
        yield {tool.name: tool for tool in tools}


@pytest.fixture
def http_server():
    port, started = free_port(), []

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async def start():
        started.append(subprocess.Popen([*SERVER, str(port)]))
        await until(is_listening)
        return f"http://127.0.0.1:{port}/mcp"

    yield start
    for process in started:
        process.kill()
        process.wait()


async def kill(pid):
    os.kill(int(pid), signal.SIGKILL)
    await until(lambda: not is_running(pid))


async def kill_during_a_call(tools, note):
    pid = await tools["mcp_pid"]()
    hanging = asyncio.create_task(tools["mcp_hang"](note=str(note)))
    await until(lambda: note.exists() and note.read_text())
    await kill(pid)
    with pytest.raises(ToolError, match=r"went away during this call. Its outcome is unknown"):
        await hanging
    return pid


async def test_an_agent_uses_a_servers_tools_from_every_page(monkeypatch, caplog):
    monkeypatch.setenv("DAEMON_TOKEN", "not for servers")
    calls = [
        call("mcp_picture"),
        call("mcp_fail"),
        call("mcp_data"),
        call("mcp_getenv", variable="DAEMON_TOKEN"),
        call("mcp_getenv", variable="GIVEN"),
    ]
    async with harness([calls, "ok"], tools=[MCP(command=SERVER, env={"GIVEN": "yes"})]) as h:
        state = await h.send("go")

    results = {message.tool_call_id: message for message in state.messages}
    picture, failure, *rest = (results[each.id] for each in state.messages[1].tool_calls)
    assert [part["type"] for part in picture.content] == ["text", "image", "text"]
    assert "audio/wav is left out" in picture.text
    assert (failure.is_error, failure.text) == (True, "No such ticket.")
    assert [message.text for message in rest] == ['{"n":1}', "unset", "yes"]
    assert len(state.tools) == 10
    assert "the tool 'broken' is left out" in caplog.text


async def test_a_stdio_server_is_started_again_after_it_dies_busy_or_idle(tmp_path):
    async with connected(MCP(command=SERVER)) as tools:
        first = await kill_during_a_call(tools, tmp_path / "note")
        second, again = await asyncio.gather(tools["mcp_pid"](), tools["mcp_pid"]())
        assert first != second == again
        await kill(second)
        third = await tools["mcp_pid"]()
        assert is_running(third)
    assert not is_running(third)
    assert (tmp_path / "note").read_text() == "started\n"


async def test_a_stdio_server_that_hangs_is_killed_and_started_again():
    wrapped = ["sh", "-c", 'echo "A banner, not JSON"; "$@"; true', "sh", *SERVER]  # as npx does
    async with connected(MCP(command=wrapped, timeout=2)) as tools:
        first = await tools["mcp_pid"]()
        os.kill(int(first), signal.SIGSTOP)
        with anyio.move_on_after(0.1):  # the restart does not depend on a caller's patience
            await tools["mcp_pid"]()
        await until(lambda: not is_running(first))
        assert await tools["mcp_pid"]() != first


async def test_an_http_server_is_reached_again_after_it_dies(http_server, tmp_path):
    async with connected(MCP(url=await http_server(), headers={"X-Team": "ci"})) as tools:
        assert await tools["mcp_header"](name="x-team") == "ci"
        first = await kill_during_a_call(tools, tmp_path / "note")
        with pytest.raises(ToolError, match=r"is down .* this call did not run"):
            await tools["mcp_pid"]()
        await http_server()
        assert await tools["mcp_pid"]() != first


async def test_names_are_made_acceptable_and_stay_distinct(http_server):
    async with connected(MCP(url=await http_server(), prefix="t_")) as tools:
        odd = {name: await tool() for name, tool in tools.items() if name[2] in "ax"}
    assert odd.pop("t_a_b") == "I am a_b"
    assert sorted(odd.values()) == ["I am a.b", "I am " + "x" * 100]


async def test_two_agents_connect_at_once_and_other_tasks_disconnect_them():
    toolset, stacks = MCP(command=SERVER), [AsyncExitStack(), AsyncExitStack()]
    both = await asyncio.gather(*(s.enter_async_context(connected(toolset)) for s in stacks))
    pids = [await tools["mcp_pid"]() for tools in both]
    await asyncio.create_task(stacks[0].aclose())
    assert await both[1]["mcp_pid"]() == pids[1]
    await asyncio.create_task(stacks[1].aclose())
    assert not any(map(is_running, pids))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"command": ["/no/such/server", "hunter2"]}, "No such file.*by hand"),
        ({"command": ["true", "hunter2"]}, "'true'.*by hand"),
        ({"command": ["sh", "-c", "cat >/dev/null"], "connect_timeout": 0.1}, "within 0.1 s"),
    ],
)
async def test_a_command_that_is_no_server_is_a_setup_error(options, complaint):
    with pytest.raises(SetupError, match=complaint) as raised:
        await AsyncExitStack().enter_async_context(MCP(**options).connect())
    assert "hunter2" not in str(raised.value)


async def test_a_url_that_does_not_answer_is_a_setup_error_without_its_secrets():
    toolset = MCP(url=f"http://me:hunter2@127.0.0.1:{free_port()}/hunter2?key=hunter2")
    with pytest.raises(SetupError, match="Check that it is running") as raised:
        await AsyncExitStack().enter_async_context(toolset.connect())
    assert "hunter2" not in str(raised.value)


async def test_without_the_package_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(SetupError, match="pip install mcp"):
        await AsyncExitStack().enter_async_context(MCP(command=SERVER).connect())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "either"),
        ({"command": "python server.py"}, "as a list"),
        ({"url": "localhost/mcp"}, "not an http"),
        ({"command": ["x"], "headers": {"a": "b"}}, "headers= with url="),
        ({"command": ["x"], "prefix": "a."}, "prefix"),
        ({"command": ["x"], "include": [1]}, "list of names"),
    ],
)
def test_wrong_options_are_refused_at_once(options, complaint):
    with pytest.raises(SetupError, match=complaint):
        MCP(**options)


def test_importing_the_tools_loads_no_heavy_library():
    code = "import sys, wakeloop.tools; print({'mcp', 'inscriptis', 'httpx2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
