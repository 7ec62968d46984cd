import pytest

from support.agents import call, harness
from wakeloop import SetupError, Tool, ToolError
from wakeloop_hooks import read_before_edit


async def ran(calls, names=("read_file", "edit_file", "write_file"), **options):
    done = []

    def recorder(name):
        async def act(path: str, text: str = ""):
            done.append(name)
            if path == "new" and name != names[2]:
                raise ToolError("No such file.")

        return Tool(act, name=name)

    tools = [recorder(name) for name in names]
    state = await harness([*calls, "ok"], read_before_edit(**options), tools=tools).send("go")
    assert state.outcome == "answered"
    return done


async def test_an_edit_of_an_unread_file_becomes_a_read_and_the_next_one_runs():
    edits = [call("edit_file", text="x", path=path) for path in ("a", "./a", "b")]
    assert await ran(edits) == ["read_file", "edit_file", "read_file"]


async def test_writing_a_file_is_as_good_as_reading_it():
    calls = [call("write_file", path="a"), call("edit_file", path="a")]
    assert await ran(calls) == ["write_file", "edit_file"]


async def test_a_read_in_the_same_response_has_not_been_seen_yet():
    together = [call("read_file", path="a"), call("edit_file", path="a")]
    assert await ran([together]) == ["read_file"] * 2


async def test_a_failed_read_does_not_count():
    assert await ran([call("edit_file", path="new")] * 2) == ["read_file"] * 2


async def test_a_guarded_write_can_still_create_a_file():
    options = {"read": "cat", "edit": ["patch", "save"], "write": "save"}
    calls = [call("save", path="new")] * 2
    assert await ran(calls, ("cat", "patch", "save"), **options) == ["cat", "save"]


async def test_an_agent_that_can_edit_but_not_read_is_refused():
    with pytest.raises(SetupError, match="no tool 'cat'"):
        await ran([], read="cat")
