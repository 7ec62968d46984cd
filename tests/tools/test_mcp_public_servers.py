"""The protocol's reference servers, as their makers publish them."""

import json
import shutil
import subprocess
import sys

import pytest

from support.agents import call, harness
from wakeloop.tools import MCP


async def results_of(toolset, *calls):
    async with harness([*calls, "ok"], tools=[toolset]) as h:
        state = await h.send("go")
    return state, [message for message in state.messages if message.role == "tool"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_an_agent_commits_through_the_git_server(tmp_path):
    pytest.importorskip("mcp_server_git")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "a.txt").write_text("one")
    command = [sys.executable, "-m", "mcp_server_git", "--repository", tmp_path]
    repo = {"repo_path": str(tmp_path)}
    state, (added, committed, log, refused) = await results_of(
        MCP(command=command, prefix="", exclude=["git_reset"], cwd=tmp_path),
        call("git_add", files=["a.txt"], **repo),
        call("git_commit", message="Add a", **repo),
        call("git_log", max_count=1, start_timestamp=None, **repo),
        call("git_reset", **repo),
    )
    assert (added.is_error, committed.is_error) == (False, False)
    assert "Add a" in log.text
    assert refused.text.startswith("Unknown tool 'git_reset'")
    assert {"git_status", "git_diff"} <= {spec.name for spec in state.tools}


async def test_an_agent_converts_a_time_through_the_time_server():
    pytest.importorskip("mcp_server_time")
    command = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]
    noon = {"source_timezone": "UTC", "time": "12:00"}
    state, (converted, failed) = await results_of(
        MCP(command=command, include=["convert_time"]),
        call("mcp_convert_time", target_timezone="Asia/Tokyo", **noon),
        call("mcp_convert_time", target_timezone="Mars/Olympus", **noon),
    )
    assert json.loads(converted.text)["target"]["datetime"].endswith("T21:00:00+09:00")
    assert (failed.is_error, "Mars/Olympus" in failed.text) == (True, True)
    assert len(state.tools) == 1
