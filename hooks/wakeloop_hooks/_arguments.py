"""Find the argument that says what a tool call acts on."""

from typing import Any

from wakeloop import State, ToolCall

from ._options import present_name


def first_parameter(s: State, tool: str) -> str | None:
    """The first in the tool's schema. The order in a call is the model's, and means nothing."""
    return next(iter(parameters(s, tool)), None)


def first_argument(s: State, call: ToolCall) -> Any:
    """The value of the first parameter, or its default, or None if neither is known."""
    if (name := first_parameter(s, call.name)) is None:
        return None
    schema = parameters(s, call.name)[name]
    return call.args.get(name, schema.get("default") if isinstance(schema, dict) else None)


def parameters(s: State, tool: str) -> dict[str, Any]:
    tool = present_name(s, tool)
    return next((spec.schema.get("properties", {}) for spec in s.tools if spec.name == tool), {})
