import asyncio
import contextlib
import dataclasses
import threading
from typing import Annotated, Literal

import pydantic
import pytest

from support.agents import Slow, add, call, event, harness, records
from wakeloop import Deferred, Patch, SetupError, Tool, ToolContext, ToolError, image, tool

PNG = b"\x89PNG\r\n\x1a\n"


async def result_of(function, **args):
    made = function if isinstance(function, Tool) else Tool(function, name="it")
    return (await harness([call(made.name, **args), "ok"], tools=[made]).send("go")).messages[2]


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool(name="find")
    def search(
        query: str,
        context: ToolContext,
        order: Annotated[Literal["new", "old"], "Which first."] = "new",
        tags: list[str] = ("a",),
    ):
        """Search the tickets.

        Args:
            query: Words to look for.
        """

    assert (search.name, search.description) == ("find", "Search the tickets.")
    assert search.schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words to look for."},
            "order": {"enum": ["new", "old"], "description": "Which first.", "default": "new"},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["query"],
        "additionalProperties": False,
    }


async def test_arguments_arrive_as_their_types_and_may_be_changed():
    @dataclasses.dataclass
    class Point:
        x: int

    class Inner(pydantic.BaseModel):
        n: int

    class Outer(pydantic.BaseModel):
        inner: Inner

    @tool
    def it(point: Point, outer: Outer, items: list, tags: tuple = ("default",)):
        items.append(point.x + outer.inner.n)
        return [*items, *tags]

    assert it.schema["$defs"].keys() == {"Point", "Inner"}
    result = await result_of(it, point={"x": 1}, outer={"inner": {"n": 2}}, items=[0])
    assert result.text == '[0,3,"default"]'


async def test_a_raw_schema_is_checked():
    schema = {"properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
    raw = Tool(lambda **args: args["n"] * 2, name="double", description="Twice.", schema=schema)
    assert (await result_of(raw, n=2)).text == "4"
    assert "0 is less than the minimum of 1" in (await result_of(raw, n=0)).text


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        (call(a=1), "missing required field `b`"),
        (call(a="one", b=2), "Expected `int`, got `str` - at `$.a`"),
        (call(a=1, b=2, c=3), "unknown field `c`"),
        (call("ad"), "Unknown tool 'ad'. Did you mean 'add'?"),
    ],
)
async def test_a_wrong_call_gets_an_error_that_the_model_can_act_on(asked, complaint):
    state = await harness([asked, "ok"]).send("go")
    assert (state.messages[2].is_error, state.outcome) == (True, "answered")
    assert complaint in state.messages[2].text


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("bad"), "ValueError: bad"),
        (ToolError("Say it."), "Say it."),
        (SystemExit(), "SystemExit"),
    ],
)
async def test_an_exception_becomes_an_error_result(error, text):
    def fail():
        raise error

    result = await result_of(fail)
    assert (result.is_error, result.text) == (True, text)


async def test_a_tool_times_out_whether_async_or_in_a_thread():
    release = threading.Event()
    for made in (Slow(timeout=0.01).tool, Tool(lambda: release.wait(), name="it", timeout=0.01)):
        assert "timed out after 0.01 s" in (await result_of(made)).text
    release.set()


async def test_one_responses_calls_run_at_once_and_sync_ones_off_the_loop():
    both = threading.Barrier(2, timeout=20)
    meet = Tool(lambda: both.wait() >= 0, name="meet")
    state = await harness([[call("meet"), call("meet")], "ok"], tools=[meet]).send("go")
    assert [m.text for m in state.messages[2:4]] == ["true", "true"]


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, ""), ({"é": (1,)}, '{"é":[1]}'), (b"\xff", "\ufffd"), ("\ud800", "\ufffd"), (1j, "1j")],
)
async def test_any_return_value_becomes_text(value, text):
    assert (await result_of(lambda: value)).text == text


async def test_a_tool_can_return_an_image():
    result = await result_of(lambda: ["Look:", image(PNG)])
    assert [part["type"] for part in result.content] == ["text", "image"]


async def test_a_long_result_is_cut_with_a_marker():
    text = (await result_of(lambda: "x" * 150_000)).text
    assert text == "x" * 100_000 + "\n[Cut: this shows the first 100000 of 150000 characters.]"


async def test_the_context_reads_past_events_and_patches_with_the_result():
    @tool
    async def it(context: ToolContext):
        context.patch(Patch(ext={"id": context.call_id}, stop=True, reason="the tool said so"))
        return [
            context.agent,
            context.key,
            context.state.turn,
            [e.type for e in await context.events()],
        ]

    h = harness([call("it")], tools=[it])
    await h.push(event("one"), into="latest")
    await h.push(event("two"), into="latest")
    state = await h.send("go")

    assert state.last.text == '["agent","test",1,["one","two"]]'
    assert (state.ext["id"], state.reason) == (state.last.tool_call_id, "the tool said so")
    assert (await records(h, "patch"))[0]["hook"] == "tool:it"


async def test_the_result_of_a_cancelled_call_is_logged_and_not_applied():
    @tool
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "finished anyway"

    h = harness([call("stubborn")], tools=[stubborn])
    await h.send("go", wait=False)
    await h.interrupt()
    assert "Cancelled" in (await h.settle()).last.text
    assert (await records(h, "ignored"))[0]["input"]["message"]["content"] == "finished anyway"


async def test_a_deferred_call_holds_no_worker_and_is_answered_later_or_times_out():
    later = Tool(lambda: Deferred(timeout=3600), name="later")
    h = harness([[call("later"), call("later")], "ok"], tools=[later])
    state = await h.send("go")
    assert (state.status, len(state.running), h._engine.workers) == ("waiting", 2, [])

    await h.answer({"late": True})
    state = await h.advance(3600)
    assert state.messages[2].text == '{"late":true}'
    assert "No result came in time" in state.messages[3].text


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Tool(lambda: 1), "Pass a name="),
        (lambda: Tool(add, name="a.b"), "Pass a name="),
        (lambda: Tool(print, schema={"type": "string"}), '"object"'),
        (lambda: Tool(print, schema={"type": "nonsense"}), "not a valid JSON Schema"),
        (lambda: harness(tools=[add, add]), "Two tools"),
    ],
)
def test_a_tool_that_providers_would_refuse_is_refused_at_once(make, complaint):
    with pytest.raises(SetupError, match=complaint):
        make()


def test_a_parameter_with_no_json_form_is_refused_at_once():
    def it(lock: threading.Thread): ...

    with pytest.raises(SetupError, match="Cannot make a tool of 'it'"):
        Tool(it)


async def test_a_tool_that_swallows_its_timeout_is_cancelled_again():
    @tool(timeout=0.01)
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    state = await harness([call("stubborn"), "Oh."], tools=[stubborn]).send("Go.")
    assert "timed out" in state.messages[2].text
