"""A workspace's tools and options, as an agent meets them."""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from support import until
from support.agents import call
from support.workspaces import Driven, Origin, agent, driven, orders, read, sh, write
from wakeloop import Agent, SetupError, ToolContext, env, tool
from wakeloop.testing import Harness
from wakeloop.tools import Bubblewrap, Deferred, Repository, Workspace


def search(pattern, **options):
    return call("search_files", pattern=pattern, **options)


async def test_all_tools_work_on_the_same_files():
    async with driven() as h:
        *_, printed, found, listed, text = await h.do(
            write("src/a.py", "total = 1\n"),
            call("edit_file", path="/workspace/src/a.py", old_text="1", new_text="2"),
            sh("pwd; cat src/a.py; echo 'Total 3' > b.txt"),
            search(r"total\W+\d", ignore_case=True),
            search("", path="*.py"),
            read("b.txt"),
        )
    assert printed == "/workspace\ntotal = 2\n"
    assert found == "b.txt:1:Total 3\nsrc/a.py:1:total = 2\n"
    assert (listed, text) == ("src/a.py\n", "Total 3\n")


async def test_a_folder_is_made_at_first_use_and_a_temporary_one_goes_with_the_engine():
    async with driven() as h:
        assert not list(h.data_dir.iterdir())
        await h.do(sh("mkdir locked && touch locked/a && chmod 500 locked"))
        assert list(h.data_dir.glob("**/files/locked/a"))
    assert not h.data_dir.exists()


async def test_the_calls_of_one_response_run_in_their_order():
    async with driven() as h:
        steps = [sh(f"echo {n} >> log") for n in range(4)]
        assert (await h.do([write("log", ""), *steps, read("log")]))[-1] == "0\n1\n2\n3\n"


async def test_a_failed_search_says_why():
    async with driven() as h:
        bad, outside, nothing = await h.do(search("("), search("a", path="../git"), search("a"))
    assert "missing closing parenthesis" in bad
    assert "outside" in outside
    assert nothing == "[Nothing matches.]"


async def test_time_and_output_are_bounded():
    async with driven(max_output_bytes=100) as h:
        (long,) = await h.do(sh("seq 100000"))
    async with driven(timeout=0.2) as h:
        (slow,) = await h.do(sh("sleep 600"))
    assert (long[:4], long[-7:], "bytes are left out" in long) == ("1\n2\n", "100000\n", True)
    assert "timed out after 0.2 s" in slow


@pytest.mark.parametrize("used_up", ["f_bavail", "f_favail"])
@pytest.mark.parametrize("then", ["sleep 600", "true"])
async def test_a_command_that_fills_the_disk_is_undone(monkeypatch, tmp_path, used_up, then):
    def statvfs(_):
        disk = {"f_frsize": 4096, "f_bavail": 2**30, "f_files": 2**30, "f_favail": 2**30}
        is_full = any(h.data_dir.glob("workspaces/**/home/big"))
        return SimpleNamespace(**disk | {used_up: 0} if is_full else disk)

    monkeypatch.setattr(os, "statvfs", statvfs)
    async with driven(repo=Origin(tmp_path, {"old": "1"}), setup="mkdir .venv") as h:
        fill = f"echo 2 > old; touch new .venv/big ~/big; {then}"
        _, stopped, left = await h.do(
            write("kept", "1"), sh(fill), sh("git status -s; find .venv ~")
        )
    assert "disk is nearly full" in stopped
    assert left == "?? kept\n.venv\n/home/agent\n"


async def test_changes_over_the_limit_are_undone_and_ignored_files_do_not_count():
    async with driven(max_change_bytes=1000) as h:
        _, refused, _, left = await h.do(
            write("kept", "1"),
            sh("echo 2 > kept; seq 1000 > big"),
            sh("mkdir node_modules; seq 1000 > node_modules/big"),
            sh("ls; cat kept"),
        )
    assert "are undone" in refused
    assert "'big'" in refused
    assert left == "kept\nnode_modules\n1"


async def test_an_edit_and_its_checkpoint_keep_a_windows_files_bytes():
    async with driven() as h:
        *_, found, dump = await h.do(
            sh(r"printf '\357\273\277a\r\n\351\r\n' > f"),
            call("edit_file", path="f", old_text="a\n", new_text="b\n"),
            search("b"),
            sh("od -An -tx1 f"),
        )
    assert (found, dump) == ("f:1:\ufeffb\r\n", " ef bb bf 62 0d 0a e9 0d 0a\n")


async def test_a_command_cannot_lock_the_next_one_out():
    async with driven() as h:
        assert (await h.do(sh("touch a; chmod 0 . ~"), sh("ls . ~ | grep -x a")))[1] == "a\n"


async def test_a_cancelled_call_leaves_no_change():
    async with driven() as h:
        await h.do(write("a", "1"))
        await h.send(orders(sh("echo 2 > a; touch b; sleep 600")), wait=False)
        await until(lambda: list(h.data_dir.glob("**/files/b")))
        await h.cancel_tools()
        assert await h.do(sh("ls; cat a")) == ["a\n1"]


async def test_a_users_tool_reaches_the_files_and_its_changes_are_saved():
    @tool
    async def build(context: ToolContext) -> str:
        files = await context.workspace()
        await files.write("in.txt", "abc")
        result = await files.run("tr a-z A-Z < in.txt > out.txt; exit 3")
        return f"{result.status} {await files.read('out.txt')}"

    @tool
    async def start(context: ToolContext) -> Deferred:
        ((await context.workspace()).path / "job").write_text("started")
        return Deferred()

    async with Driven(agent(tools=[build, start])) as h:
        assert await h.do(call("build")) == ["3 b'ABC'"]
        await h.send(orders(call("start")))
        await h.answer("done")
        shutil.rmtree(next(h.data_dir.glob("**/copy")))
        assert (await h.do(sh("cat out.txt job")))[0].endswith("\nABCstarted")


async def test_a_tool_that_asks_for_a_workspace_where_there_is_none_is_told_the_fix():
    @tool
    async def build(context: ToolContext) -> None:
        await context.workspace()

    async with Driven(Agent("agent", model=agent().model, tools=[build])) as h:
        assert "Pass workspace=" in (await h.do(call("build")))[0]


async def test_a_failed_setup_is_reported_once_and_the_call_goes_on():
    async with driven(setup="echo no such package; exit 4") as h:
        first, second = await h.do(sh("echo 1"), sh("echo 2"))
    assert "failed with status 4: no such package]\n1\n" in first
    assert second == "2\n"


async def test_further_folders_can_be_shown(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/greet").write_text("#!/bin/sh\necho $GREETING")
    (tmp_path / "bin/greet").chmod(0o755)
    async with driven(sandbox=Bubblewrap(read_only=[tmp_path]), env={"GREETING": "hi"}) as h:
        greeted, refused = await h.do(sh("greet"), sh(f"touch {tmp_path}/a"))
    assert (greeted, "Read-only" in refused) == ("hi\n", True)


async def test_a_sandbox_of_ones_own_gets_the_command_and_its_files_are_saved():
    class Elsewhere:
        def check(self):
            pass

        async def run(self, command):
            (command.folder / "ran").write_text(command.script)
            command.write(",".join(command.network).encode())
            return 0

    async with driven(sandbox=Elsewhere(), network=["a.example"]) as h:
        assert await h.do(sh("make"), search("ma")) == ["a.example", "ran:1:make\n"]


@pytest.fixture
def without_namespaces(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


@pytest.mark.usefixtures("without_namespaces")
async def test_start_up_refuses_where_commands_cannot_be_confined():
    confined = agent(Workspace(sandbox=Bubblewrap()))
    with pytest.raises(SetupError, match=r"No permissions\n.*user namespaces.*sandbox=None"):
        Harness(confined)
    async with Driven(confined, tools={"run_command": "faked"}) as h:
        assert await h.do(sh("true")) == ["faked"]
    async with driven(sandbox=None) as h:
        assert await h.do(sh("echo 1 > a"), read("a")) == [
            "[It succeeded, and printed nothing.]",
            "1\n",
        ]


def test_start_up_refuses_on_another_system(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SetupError, match=r"only on Linux.*sandbox=None"):
        Bubblewrap().check()


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Workspace(repo="https://example.com/a.git"), "code-host source"),
        (lambda: Workspace(network="pypi.org"), "as a list"),
        (lambda: Workspace(network=["https://pypi.org"]), "no scheme"),
        (lambda: Workspace(network=["*"]), "not a host"),
        (lambda: Workspace(network=["pypi.org"], sandbox=None), "reach every host"),
        (lambda: Workspace(sandbox=Bubblewrap), r"Bubblewrap\(\)"),
        (lambda: Workspace(sandbox=False), "or None"),
        (lambda: Workspace(setup=["npm", "ci"]), "one shell command"),
        (lambda: Workspace(timeout=0), "above 0"),
        (lambda: Workspace(author="Ann"), "as in"),
        (lambda: Workspace(env={"T": env("DEPLOY_TOKEN")}), "given DEPLOY_TOKEN"),
        (lambda: Repository("https://me:secret@example.com/a.git", "fix"), "as token="),
        (lambda: Repository("https://example.com/a.git", "fix:main"), "does not allow"),
        (lambda: Repository("https://example.com/a.git", "../../x"), "does not allow"),
        (lambda: Repository("origin.git", "fix"), "absolute path"),
        (lambda: Agent("agent", workspace="folder"), r"Workspace\(...\)"),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(make, said, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-token-for-the-workspace-test")
    with pytest.raises(SetupError, match=said):
        make()
