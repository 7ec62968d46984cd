"""Raw schemas: what a provider is shown, and what is enforced."""

import jsonschema
import pytest

from wakeloop import SetupError, Tool

ID, NAME = {"type": "integer"}, {"type": "string"}
BY_ID = {"properties": {"by": {"const": "id"}, "id": ID}, "required": ["by", "id"]}
BY_NAME = {"properties": {"by": {"const": "name"}, "name": NAME}, "required": ["by", "name"]}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def made(schema):
    return Tool(lambda **args: args, name="it", schema=schema)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"oneOf": [BY_ID, BY_NAME]}, {"by": "name", "name": "a"}, {"by": "id", "name": "a"}),
        (
            {"properties": {"id": ID}, "anyOf": [{"required": ["id"]}, {"required": ["name"]}]},
            {"id": 1},
            {},
        ),
        ({"allOf": [BY_ID, {"required": ["id"]}]}, {"by": "id", "id": 1}, {"by": "id"}),
        ({"$ref": "#/$defs/A", "$defs": {"A": BY_ID}}, {"by": "id", "id": 1}, {}),
        (
            {"anyOf": [BY_ID, {"properties": {"n": {"$ref": "#/anyOf/0/properties/id"}}}]},
            {"n": 1},
            {"n": "a"},
        ),
        ({"properties": {"id": ID}, "not": {"required": ["no"]}}, {"id": 1}, {"no": 1}),
        ({"properties": {"a": {"pattern": r"^\p{L}+$"}}}, {"a": "Zoë"}, {"a": "1"}),
        ({"properties": {"a": {"pattern": r"^(?<n>[\w-.]+)$"}}}, {"a": "a-."}, {"a": "!"}),
        ({"properties": {"a": {"pattern": r"^(?P<n>a)\Z"}}}, {"a": "a"}, {"a": "b"}),
        (
            {"$schema": DRAFT_7, "properties": {"a": {"type": "array", "items": [ID, NAME]}}},
            {"a": [1, "a"]},
            {"a": ["a", 1]},
        ),
    ],
)
def test_providers_get_a_plain_schema_and_the_original_is_enforced(schema, good, bad):
    tool = made(schema)
    shown = dict(tool.schema)
    assert shown["type"] == "object"
    assert shown.keys().isdisjoint(["anyOf", "oneOf", "allOf", "not", "$ref"])
    assert shown["properties"].keys() >= good.keys()
    jsonschema.validate(good, shown, jsonschema.Draft202012Validator)
    assert tool._bind(good, None)() == good
    with pytest.raises(ValueError, match="at `"):
        tool._bind(bad, None)


def test_what_is_taken_out_of_a_schema_is_said_in_words():
    shown = made({"oneOf": [BY_ID, BY_NAME]}).schema
    assert shown["required"] == ["by"]
    assert shown["description"] == (
        'The arguments must fit exactly one of: (by = "id", id); (by = "name", name).'
    )
    shown = made({"properties": {"pattern": {"pattern": r"\p{L}"}}}).schema
    assert shown["properties"] == {"pattern": {"description": r"It must match the pattern \p{L}"}}


def test_an_array_always_says_what_it_holds():
    def it(anything: list): ...

    assert Tool(it).schema["properties"]["anything"] == {"type": "array", "items": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"pattern": "("}}},
        {"patternProperties": {r"\p{L}": {}}},
        {"properties": {"a": {"$ref": "#/$defs/Missing"}}},
    ],
)
def test_a_schema_that_cannot_be_applied_is_refused_at_once(schema):
    with pytest.raises(SetupError, match="Cannot make a tool of 'it'"):
        made(schema)
