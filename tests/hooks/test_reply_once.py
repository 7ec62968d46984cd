import pytest

from support import assert_valid
from support.agents import Slow, add, call, event, harness
from wakeloop import SetupError, Tool, ToolError
from wakeloop_hooks import deliver, nudge, permissions, reply_once


def replying(script, *hooks):
    def post(text: str, loud: bool = False):
        if text == "rude":
            raise ToolError("It was refused.")
        h.posts.append(text)

    h = harness(script, *hooks, reply_once("post"), tools=[Tool(post), add])
    h.posts = []
    return h


@pytest.mark.parametrize(
    "script",
    [
        pytest.param([call("post", text="Hi.")], id="as it should"),
        pytest.param(["Hi."], id="no call"),
        pytest.param([call(a="?"), "It failed.", call(a=1, b=2), "Hi."], id="giving up too soon"),
        pytest.param([call(a=1, b=2), "Hi."], id="no call after another tool"),
        pytest.param([[call("post", text="Hi."), call("post", text="Hi!")]], id="two at once"),
        pytest.param(
            [call("post", body="Hi."), "Oops.", call("post", text="Hi.")], id="a bad call"
        ),
        pytest.param([[call("post"), call("post", text="Hi.")]], id="a bad call and a good one"),
        pytest.param([call("post", text="rude"), call("post", text="Hi.")], id="a second try"),
    ],
)
async def test_each_question_gets_one_reply_which_is_the_answer(script):
    h = replying(script * 2)
    for count in (1, 2):
        state = await h.send("Hello?")
        assert (h.posts, state.outcome, state.result.text) == (["Hi."] * count, "answered", "Hi.")
    assert not assert_valid(state.messages)
    assert len(h.model.requests) == 2 * len(script)


@pytest.mark.parametrize(
    "script",
    [
        [call("post", text="rude"), "I could not."],
        ["rude", "Oh."],
        [call(a="?"), "It failed.", "It did."],
    ],
)
async def test_nothing_is_sent_after_a_failure(script):
    h = replying(script)
    assert ((await h.send("Hello?")).outcome, h.posts) == ("answered", [])


async def test_nothing_is_sent_for_an_empty_answer():
    h = replying(["", ""])
    assert ((await h.send("Hello?")).outcome, h.posts) == ("stopped", [])


async def test_a_plain_answer_passes_the_gates_and_a_denial_is_final():
    h = replying(["Hi.", "Very well."], permissions(ask="post"))
    assert (await h.send("Hello?")).calls[0].state == "held"
    assert ((await h.deny()).outcome, h.posts) == ("answered", [])


async def test_a_nudge_comes_first_and_earns_no_second_reply():
    h = replying(["Hi.", "Hi, I checked."], nudge("Check."))
    await h.send("Hello?")
    assert h.posts == ["Hi, I checked."]


async def test_the_model_is_told_when_news_kept_its_answer_from_being_sent():
    slow = Slow("Old news.")
    h = replying(lambda request: "New." if len(request.messages) > 1 else slow(request), deliver())
    await h.send("Hello?", wait=False)
    await h.push(event())
    slow.finish()
    await h.settle()

    assert "was not sent" in h.model.requests[1].messages[-1].text
    assert h.posts == ["New."]


def two(text: str, to: str): ...


@pytest.mark.parametrize(
    ("tool", "fix"),
    [("post", "not among"), (add, "to be the text"), (two, "Give it a default"), (7, "one tool")],
)
def test_a_tool_that_cannot_carry_a_reply_is_refused(tool, fix):
    with pytest.raises(SetupError, match=fix):
        harness(None, reply_once(tool), tools=[add, two])
