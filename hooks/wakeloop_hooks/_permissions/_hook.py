"""Decide which tool calls run, which are refused, and which wait for a person."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from wakeloop import Deny, Hold, Hook, Patch, SetupError, State, Tool, ToolCall

from .._options import all_names, called
from ._pattern import Match, Pattern

Test = Callable[[ToolCall], object | Awaitable[object]]
Rules = str | Test | Sequence[str | Test]


def permissions(*, allow: Rules | None = None, deny: Rules = (), ask: Rules = ()) -> Hook:
    """A tool gate, which sub-agents inherit.

    A rule is a `Tool`, a function of the `ToolCall`, sync or async, or a pattern: `"read_file"`,
    `"mcp_*"`, or `"run_command(git status*)"`, where the brackets match the tool's first parameter.
    A call that only might match a pattern is denied or held by it, and never allowed by it.

    Args:
        allow: If given, a call that matches neither this nor `ask` is denied.
        deny: Calls that never run, whatever else they match.
        ask: Calls that are held for approval, even if they are allowed.
    """
    if allow is None and not deny and not ask:
        raise SetupError("permissions() needs at least one of allow=, deny= and ask=.")
    denied, asked = _parsed(deny), _parsed(ask)
    permitted = None if allow is None else [*_parsed(allow), *asked]

    async def ruling(s: State, call: ToolCall) -> Deny | Hold | None:
        if rule := await _first(denied, s, call, Match.MAYBE):
            return Deny(f"It matches, or could match, the deny rule {rule}.")
        exempt = permitted is None or call.name == "agent_finish"
        if not exempt and not await _first(permitted or [], s, call, Match.SURELY):
            return Deny(_not_allowed(permitted or [], s, call))
        if call.state == "proposed" and (rule := await _first(asked, s, call, Match.MAYBE)):
            return Hold(f"The rule {rule} asks for approval.")
        return None

    async def gate(s: State) -> Patch | None:
        rulings = {call.id: ruled for call in s.calls if (ruled := await ruling(s, call))}
        return Patch(calls=rulings) if rulings else None

    rules = (*denied, *asked, *(permitted or ()))
    tools = [rule.tool for rule in rules if isinstance(rule, Pattern)]
    return Hook(gate, name="permissions", before="tool", inherit=True, watches=tools)


def listed(rules: Rules) -> list[str | Test]:
    found = []
    for rule in rules if isinstance(rules, list | tuple) else [rules]:
        if not (isinstance(rule, str) or callable(rule)):
            raise SetupError(
                "A permission is a tool, a pattern such as 'read_file', or a function of the "
                f"ToolCall, not {rule!r}."
            )
        found.append(rule.name if isinstance(rule, Tool) else rule)
    return found


def _parsed(rules: Rules) -> list[Pattern | Test]:
    return [Pattern(rule) if isinstance(rule, str) else rule for rule in listed(rules)]


async def _first(
    rules: Sequence[Pattern | Test], s: State, call: ToolCall, at_least: Match
) -> str | None:
    """The name of the first rule that the call matches."""
    for rule in rules:
        if isinstance(rule, Pattern):
            if rule.match(s, call) >= at_least:
                return rule.text
            continue
        # A function may test for a former name. It can deny or hold by that, but not allow.
        for name in all_names(s, call.name) if at_least is Match.MAYBE else [call.name]:
            if await called(rule, call if name == call.name else replace(call, name=name)):
                return getattr(rule, "__name__", type(rule).__name__)
    return None


def _not_allowed(rules: Sequence[Pattern | Test], s: State, call: ToolCall) -> str:
    near = [rule.text for rule in rules if isinstance(rule, Pattern) and rule.covers(s, call.name)]
    if not near:
        return f"This use of {call.name} is not allowed."
    return f"Only {', '.join(near)} may run, with no chaining, substitution, redirection or '..'."
