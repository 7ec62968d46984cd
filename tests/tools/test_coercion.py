"""Arguments as models send them."""

import dataclasses
import datetime as dt
from typing import Any, Literal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wakeloop import Tool


@dataclasses.dataclass
class Filter:
    ids: list[int]
    limit: int = 10


class Strict(pydantic.BaseModel, strict=True):
    n: int


def taking(kind):
    def it(x="default"):
        return x

    it.__annotations__ = {"x": kind}
    return Tool(it)


def passed(made, value):
    return made._bind(made._coerced({"x": value}), None)()


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        (int, "6", 6),
        (int, 6.0, 6),
        (int, '"6"', 6),
        (float, "0.5", 0.5),
        (bool, "false", False),
        (bool, "True", True),
        (str, 6, "6"),
        (Literal[1, 2], "2", 2),
        (list[str], '["a", "b"]', ["a", "b"]),
        (list[str], '["two\nlines"]', ["two\nlines"]),
        (tuple[int, str], ["1", "2"], (1, "2")),
        (dict[str, int], {"a": "1"}, {"a": 1}),
        (Filter, r'"{\"ids\": \"[1]\"}"', Filter([1])),
        (Filter | None, {"ids": ["1"], "limit": None}, Filter([1])),
        (Strict, '{"n": "1"}', Strict(n=1)),
        (int, None, "default"),
        (int | None, None, None),
        (int | None, "null", None),
        (str | None, "null", "null"),
        (int | str, "6", "6"),
        (str, '{"a": 1}', '{"a": 1}'),
        (Any, "6", "6"),
        (dict, {"a": "6", "b": None}, {"a": "6", "b": None}),
        (dt.datetime, "2026-03-02", dt.datetime.fromisoformat("2026-03-02T00:00:00")),
        (dt.datetime, "2026-03-02 10:30Z", dt.datetime(2026, 3, 2, 10, 30, tzinfo=dt.UTC)),
        (dt.date, "2026-03-02T00:00:00Z", dt.date(2026, 3, 2)),
        (dt.time, "10:30", dt.time(10, 30)),
    ],
)
def test_an_argument_is_converted_where_nothing_is_lost(kind, sent, value):
    got = passed(taking(kind), sent)
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (int, "6.5"),
        (int, 6.5),
        (int, "007"),
        (int, True),
        (int, 1e30),
        (int, ""),
        (bool, 1),
        (str, 1.10),
        (float, "NaN"),
        (float | None, "1e999"),
        (list[float | None], "[NaN]"),
        (list[str], "a, b"),
        pytest.param(list, "[" * 100_000, id="deep"),
        (Filter, {"ids": None}),
        (dt.date, "2026-03-02T10:00:00"),
    ],
)
def test_an_argument_that_would_lose_something_is_refused(kind, sent):
    with pytest.raises(ValueError, match=r"\$\.x"):
        passed(taking(kind), sent)


def test_a_raw_schema_is_followed_through_references_and_alternatives():
    schema = {
        "oneOf": [{"properties": {"x": {"$ref": "#/definitions/Ids"}}, "required": ["x"]}],
        "definitions": {"Ids": {"type": ["array", "null"], "items": {"type": "integer"}}},
    }
    assert passed(Tool(lambda x: x, name="it", schema=schema), '["1"]') == [1]


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.sampled_from(["1", "null", "[1]", "{}", "a"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["ids", "limit"]), inner),
    max_leaves=5,
)
TOOLS = [taking(k) for k in (int | str, list[str] | None, Filter, dict[str, Any], list[Filter])]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(TOOLS), JSON)
def test_valid_arguments_are_left_alone_and_a_second_pass_changes_nothing(made, value):
    args = {"x": value}
    once = made._coerced(args)
    assert made._coerced(once) is once
    try:
        made._bind(args, None)
    except ValueError:
        return
    assert once is args
