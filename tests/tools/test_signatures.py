"""Functions as people write them."""

import collections
import dataclasses
import datetime as dt
import enum
import functools
import itertools
import math
import subprocess
import sys
import typing
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict, Unpack

import annotated_types
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field

from support.agents import call, harness
from wakeloop import SetupError, Tool, ToolContext, run, tool
from wakeloop.testing import Scripted


async def result_of(function, /, **args):
    made = function if isinstance(function, Tool) else Tool(function, name="it")
    return (await harness([call(made.name, **args), "ok"], tools=[made]).send("go")).messages[2]


def taking(kind):
    def it(x):
        return x

    it.__annotations__ = {"x": kind}
    return Tool(it)


def passed(made, /, **args):
    return made._bind(args, None)()


class Card(BaseModel):
    kind: Literal["card"]


class Transfer(BaseModel):
    kind: Literal["transfer"]
    bank: str


class Booking(BaseModel, strict=True):
    day: dt.date
    seats: tuple[int, int]


class Tree(BaseModel):
    children: list["Tree"] = []


class Page(BaseModel, typing.Generic[typing.AnyStr]):
    item: typing.AnyStr


@dataclasses.dataclass
class Point:
    x: int


@dataclasses.dataclass
class Label:
    text: str


@dataclasses.dataclass
class Order:
    count: Annotated[int, Field(le=100)]
    tip: int = Field(1, ge=0)


@pydantic.dataclasses.dataclass
class Even:
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def check(cls, n):
        assert n % 2 == 0
        return n


class Mixed(msgspec.Struct):
    card: Card
    file: Path


class Described(TypedDict):
    query: Annotated[str, Field(description="Words.")]


class Colour(enum.Enum):
    RED = "red"


TRANSFER = {"kind": "transfer", "bank": "B"}
Payment = Annotated[Card | Transfer, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "good", "value", "bad"),
    [
        (Annotated[int, Field(le=100)], 100, 100, 5000),
        (Annotated[int, Field(le=100)], 1, 1, True),
        (collections.deque[int], [1], collections.deque([1]), ["a"]),
        (Annotated[int, annotated_types.Le(100)], 100, 100, 5000),
        (Annotated[int, annotated_types.Interval(ge=1, le=3)], 1, 1, 4),
        (Annotated[int, msgspec.Meta(le=100)], 100, 100, 5000),
        (Annotated[int, Field(le=100)] | None, None, None, 5000),
        (list[pydantic.PositiveInt], [1], [1], [0]),
        (pydantic.constr(pattern="^a", to_upper=True), "ab", "AB", "b"),
        (Annotated[int, pydantic.AfterValidator(abs)], -1, 1, "x"),
        (pydantic.HttpUrl, "http://a.test", pydantic.HttpUrl("http://a.test"), "a"),
        (pydantic.SecretStr, "s", pydantic.SecretStr("s"), []),
        (Order, {"count": 1}, Order(1, 1), {"count": 5000}),
        (Even, {"n": 2}, Even(2), {"n": 1}),
        (Payment, TRANSFER, Transfer(**TRANSFER), {"kind": "transfer"}),
        (list[Card | Transfer] | None, [TRANSFER], [Transfer(**TRANSFER)], [{}]),
        (Point | Label, {"text": "a"}, Label("a"), {}),
        (Booking, {"day": "2026-03-02", "seats": [1, 2]}, None, {"day": "2026-03-02"}),
        (Tree, {"children": [{}]}, Tree(children=[Tree()]), {"children": [1]}),
        (Page[str], {"item": "a"}, Page[str](item="a"), {"item": 1}),
        (Mixed, {"card": {"kind": "card"}, "file": "a"}, Mixed(Card(kind="card"), Path("a")), {}),
        (Described, {"query": "a"}, {"query": "a"}, {}),
        (Path, "a/b", Path("a/b"), 1),
        (str | Path, "a", None, 1),
        (list[Path] | None, ["a"], [Path("a")], "a"),
        (IPv4Address, "127.0.0.1", IPv4Address("127.0.0.1"), "a"),
        (dt.date, "2026-03-02", dt.date(2026, 3, 2), "03/02/2026"),
        (dt.timedelta, "PT5M", dt.timedelta(minutes=5), "soon"),
        (dict[int, Colour], {"1": "red"}, {1: Colour.RED}, {"a": "red"}),
        ("list[Point]", [{"x": 1}], [Point(1)], [{}]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_type_is_shown_and_enforced(kind, good, value, bad):
    made = taking(kind)
    jsonschema.validate({"x": good}, dict(made.schema))
    got = passed(made, x=good)
    assert value is None or (got, type(got)) == (value, type(value))
    with pytest.raises(ValueError, match=r"\$\.x"):
        passed(made, x=bad)


async def test_a_field_gives_the_default_the_bounds_and_the_description():
    @tool
    def it(
        page: Annotated[int, Field(default=7)],
        query: str = Field(description="Words."),
        limit: int = Field(3, le=100),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        from_: Annotated[str, Field(alias="from")] = "me",
        model_config: int = Field(1),
        _private: int = Field(2),
    ):
        assert page == 7
        tags.append("new")
        return [query, limit, tags, from_, model_config, _private]

    shown = it.schema["properties"]
    assert shown["query"] == {"type": "string", "description": "Words."}
    assert shown["limit"] == {"type": "integer", "maximum": 100, "default": 3}
    assert it.schema["required"] == ["query"]
    assert passed(it, query="q") == ["q", 3, ["new"], "me", 1, 2]
    assert passed(it, query="q", **{"from": "you"}) == ["q", 3, ["new"], "you", 1, 2]
    assert (await result_of(it, query="q", limit=5000)).text == (
        "Invalid arguments for it: Input should be less than or equal to 100 - at `$.limit`"
    )


def test_two_parameters_of_one_model_keep_their_own_descriptions():
    def it(old: Annotated[Card, "Old."], new: Annotated[Card, "New."], a: Card, b: Card):
        """:param a: First."""

    shown = Tool(it).schema["properties"].values()
    assert [each.get("description") for each in shown] == ["Old.", "New.", "First.", None]


def test_an_infinite_default_is_not_shown_as_null():
    made = Tool(lambda most=math.inf: most, name="it")
    assert (made.schema["properties"], passed(made)) == ({"most": {}}, math.inf)


def test_nested_types_of_one_name_stay_apart():
    def holding(**fields):
        return pydantic.create_model("Holder", inner=pydantic.create_model("Point", **fields))

    def it(a: holding(street=str), b: holding(port=int), c: Point):
        return a.inner.street, b.inner.port, c.x

    good = {"a": {"inner": {"street": "s"}}, "b": {"inner": {"port": 1}}, "c": {"x": 2}}
    validator = jsonschema.Draft202012Validator(dict(Tool(it).schema))
    assert (validator.is_valid(good), passed(Tool(it), **good)) == (True, ("s", 1, 2))
    for name, other in itertools.permutations(good, 2):
        assert not validator.is_valid(good | {name: good[other]})


def test_a_time_says_what_form_it_needs_at_any_depth():
    @dataclasses.dataclass
    class Span:
        ends: list[dt.datetime] | None

    def it(since: dt.datetime, at: dt.time, span: Span | None): ...

    schema = Tool(it).schema
    assert schema["properties"]["since"] == {"type": "string", "format": "date-time"}
    assert schema["properties"]["at"]["format"] == "time"
    assert "date-time" in str(schema["$defs"]["Span"])


async def test_an_output_type_may_be_a_union_of_models():
    model = Scripted(['{"kind": "transfer", "bank": "B"}'])
    assert (await run("Pay", model=model, output=Payment)).data == Transfer(**TRANSFER)


class Shop:
    def __init__(self, lamps):
        self.lamps = lamps

    @tool
    async def count(self, extra: int, context: ToolContext) -> "Shop":
        return self.lamps + extra

    def plain(self):
        return self.lamps

    @staticmethod
    @tool
    def name(of: str):
        return of


async def test_a_method_runs_on_the_object_that_it_was_taken_from():
    one, two = Shop(1).count, Shop(2).count
    assert list(one.schema["properties"]) == ["extra"]
    assert [(await result_of(each, extra=10)).text for each in (one, two)] == ["11", "12"]
    assert (await result_of(Shop(3).plain)).text == "3"
    assert (await result_of(Shop(3).name, of="a")).text == "a"
    assert await one(1, None) == 2


@pytest.mark.parametrize("method", [Shop.count, Shop.plain], ids=["decorated", "plain"])
def test_a_method_without_an_object_is_refused_at_start_up(method):
    with pytest.raises(SetupError, match="Take it from an instance"):
        harness(tools=[method])


def generator():
    yield from "ab"


async def async_generator():
    yield "a"
    yield "b"


async def returns_a_generator():
    return (letter for letter in "ab")


@pytest.mark.parametrize(
    "function",
    [
        generator,
        async_generator,
        returns_a_generator,
        lambda: map(str, "ab"),
        functools.wraps(async_generator)(lambda: async_generator()),
    ],
)
async def test_what_a_generator_yields_is_its_result(function):
    assert (await result_of(function)).text == '["a","b"]'


async def test_a_generator_that_fails_or_never_ends_gives_an_error():
    def failing():
        yield "a"
        raise KeyError("b")

    async def endless():
        while True:
            yield 1

    assert (await result_of(failing)).text == "KeyError: 'b'"
    for function in (endless, lambda: itertools.count()):
        assert "stopped after yielding 100000 items" in (await result_of(function)).text


def test_unpacked_keyword_arguments_are_parameters():
    class Options(TypedDict):
        query: str
        limit: NotRequired[int]

    def it(**options: Unpack[Options]):
        return options

    assert (list(Tool(it).schema["properties"]), Tool(it).schema["required"]) == (
        ["query", "limit"],
        ["query"],
    )
    assert passed(Tool(it), query="q") == {"query": "q"}


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    n (int): The\n        number.\n\n", "Returns:\n    Cents.\n\nNote:\n    Shh."),
        ("Args:\n    n: The number.\n\n", "Never on Sundays."),
        ("Parameters\n----------\nn, m : int\n    The number.\n\n", "Notes\n-----\nShh."),
        (":param n: The number.\n:type n: int\n", ":returns: Cents.\n:raises KeyError: Never."),
    ],
)
def test_the_whole_docstring_reaches_the_model(parameters, rest):
    def it(n: int): ...

    it.__doc__ = f"Look it up.\n\n{parameters}{rest}"
    assert Tool(it).description == f"Look it up.\n\n{rest}"
    assert Tool(it).schema["properties"]["n"]["description"].split() == ["The", "number."]
    assert Tool(it, schema={}).description == it.__doc__


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (typing.Callable[[], int], "no JSON form"),
        (Annotated[int, msgspec.Meta(ge=1), Field(le=3)], "ignores msgspec.Meta"),
        (msgspec.defstruct("S", [("n", pydantic.PositiveInt)]), "no JSON form"),
        (Annotated[str, Field(pattern="(?=a)")], "look-ahead"),
        ("Missing", "Cannot read the annotation of 'x'"),
        ("the city's name", "Cannot read the annotation of 'x'"),
    ],
)
def test_what_cannot_be_checked_is_refused_at_once(kind, complaint):
    with pytest.raises(SetupError, match=f"Cannot make a tool of 'it'.*{complaint}"):
        taking(kind)


def test_a_plain_tool_needs_no_pydantic():
    code = (
        "import sys, datetime, wakeloop\n"
        "def it(a: int, b: list[datetime.datetime] | None = None): ...\n"
        "wakeloop.tool(it); print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
