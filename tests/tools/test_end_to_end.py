"""Tools as an agent meets them."""

from support.agents import call, harness
from support.files import make_pdf
from wakeloop import Deny, Patch, before, tool
from wakeloop.tools import read_file


async def test_a_gate_sees_the_converted_arguments_that_the_tool_would_get():
    @tool
    def close(issues: list[int]) -> int:
        return sum(issues)

    def keep_the_first_open(s):
        return Patch(calls={c.id: Deny("Not that one.") for c in s.calls if 1 in c.args["issues"]})

    script = [call("close", issues='["1", "2"]'), call("close", issues='["2", "3"]'), "ok"]
    state = await harness(script, before("tool", keep_the_first_open), tools=[close]).send("go")
    assert ("Not that one." in state.messages[2].text, state.messages[4].text) == (True, "5")


async def test_a_tasks_result_may_come_as_json_in_a_string():
    h = harness([call("agent_finish", result='{"n": "1"}')], task=True, output=dict[str, int])
    assert (await h.send("go")).result.data == {"n": 1}


async def test_a_pdf_that_was_read_reaches_the_model_with_its_file(tmp_path):
    (tmp_path / "a.pdf").write_bytes(make_pdf("Total: 5"))
    h = harness([call("read_file", path="a.pdf"), "ok"], tools=[read_file(tmp_path)])
    await h.send("go")
    (part,) = h.model.requests[1].messages[2].content
    assert ("Total: 5" in part["text"], part["pdf"]["name"]) == (True, "a.pdf")
