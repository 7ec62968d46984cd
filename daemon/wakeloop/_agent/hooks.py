"""A function of the state, with when and how to run it."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args, overload

from .._core.errors import SetupError
from .._core.patch import Patch
from .._core.spelling import suggest
from .._core.state import Action, State
from ..tools import Tool

Returned = Patch | Mapping[str, Any] | None
HookFunction = Callable[[State], Returned | Awaitable[Returned]]
Hooks: TypeAlias = HookFunction | Sequence["Hooks"]
Gate = Literal[Action, "hold"]
ToolLike = Tool | Callable[..., Any]


class Hook:
    """A function `(State) -> Patch | dict | None`, sync or async, with options.

    Args:
        function: Runs at every change, unless `before` is set.
        name: For the log. Defaults to the function's.
        before: Makes it a gate on "model" calls, "tool" calls or coming to "rest". With "hold", it
            runs after all the tool gates, whenever a call has just been held.
        optional: If it fails, log that and go on, instead of failing the instance.
        tools: Tools that its patches may offer to the model.
        timeout: Seconds that it may take.
        check: Called with the `Agent` at start-up. Raise `SetupError` to refuse it.
        inherit: Pass the hook, and the `ext` key of its name, on to sub-agents.
        sends_to: The names of agents that it emits to. An app that lacks one is refused.
        tracks_cost: Keep the agent's cost by prompt, model and app version, for `wakeloop stats`.
        drains_inbox: It empties the inbox in its own time, so events that wait there are no fault.
        watches: The names of the tools that it has rules for, or globs of them. One that matches
            no tool is reported at start-up and by `wakeloop check`.
        sources: The sources that its subscriptions name. They are served without a route.
    """

    def __init__(
        self,
        function: HookFunction,
        *,
        name: str | None = None,
        before: Gate | None = None,
        optional: bool = False,
        tools: Sequence[ToolLike] = (),
        timeout: float | None = None,
        check: Callable[[Any], object] | None = None,
        inherit: bool = False,
        sends_to: Sequence[str] = (),
        tracks_cost: bool = False,
        drains_inbox: bool = False,
        watches: Sequence[str] = (),
        sources: Sequence[Any] = (),
    ) -> None:
        self.function = function
        self.name = name or _name_of(function)
        self.before = before and _action(before)
        self.optional = optional
        self.tools = as_tools(tools)
        self.timeout = timeout
        self.check = check
        self.inherit = inherit
        self.sends_to = (sends_to,) if isinstance(sends_to, str) else tuple(sends_to)
        self.tracks_cost = tracks_cost
        self.drains_inbox = drains_inbox
        self.watches = (watches,) if isinstance(watches, str) else tuple(watches)
        self.sources = tuple(sources) if isinstance(sources, list | tuple) else (sources,)
        if not isinstance(self.name, str):
            raise SetupError(f"A hook's name is a string, not {self.name!r}.")
        _check_signature(function, self.name)
        if timeout is not None and not timeout > 0:
            raise SetupError(f"The timeout of hook {self.name!r} must be more than 0 seconds.")

    def __call__(self, state: State) -> Returned | Awaitable[Returned]:
        return self.function(state)

    def __repr__(self) -> str:
        return f"Hook({self.name!r})"


@overload
def before(action: Gate, hook: HookFunction) -> Hook: ...
@overload
def before(action: Gate, hook: Sequence[Hooks]) -> list[Hook]: ...
def before(action: Gate, hook: Hooks) -> Hook | list[Hook]:
    """The hook as a gate: on "model" calls, "tool" calls, a call's "hold", or coming to "rest"."""
    return _with(hook, before=_action(action))


@overload
def optional(hook: HookFunction) -> Hook: ...
@overload
def optional(hook: Sequence[Hooks]) -> list[Hook]: ...
def optional(hook: Hooks) -> Hook | list[Hook]:
    """The hook, such that its failure is logged and passed over."""
    return _with(hook, optional=True)


def _with(hooks: Hooks, **options: object) -> Hook | list[Hook]:
    copies = [copy.copy(hook) for hook in flatten(hooks)]
    for hook in copies:
        vars(hook).update(options)
    return copies[0] if callable(hooks) else copies


def flatten(hooks: Hooks) -> Iterator[Hook]:
    if isinstance(hooks, list | tuple):
        for each in hooks:
            yield from flatten(each)
    else:
        yield hooks if isinstance(hooks, Hook) else Hook(hooks)  # type: ignore[arg-type]


def as_tools(tools: Sequence[ToolLike]) -> tuple[Tool, ...]:
    if not isinstance(tools, list | tuple):
        raise SetupError(f"tools= takes a list, not {tools!r}.")
    return tuple(each if isinstance(each, Tool) else Tool(each) for each in tools)


def _action(action: Gate) -> Gate:
    if action not in get_args(Gate):
        raise SetupError(f"There is no gate before {action!r}. {suggest(action, get_args(Gate))}")
    return action


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    if isinstance(function, Hook):
        return function.name
    return getattr(function, "__name__", type(function).__name__)


def _check_signature(function: Any, name: str) -> None:
    if not callable(function):
        raise SetupError(f"A hook is a function of the state, or a list of them, not {function!r}.")
    try:
        signature = inspect.signature(function)
        signature.bind(None)
    except ValueError:  # some built-ins have no signature
        return
    except TypeError:
        pass
    else:
        if not re.search(r"\bHook\b", str(signature.return_annotation)):
            return
    raise SetupError(
        f"The hook {name!r} must take the state alone, and return a patch. "
        f"If it makes a hook, call it: {name}(...)."
    )
