"""A function, with what a model needs to know to call it."""

import copy
import inspect
import re
import typing
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from types import MethodType
from typing import TYPE_CHECKING, Any, Self, overload

from .._core.errors import SetupError
from .._core.events import Event
from .._core.messages import ToolSpec
from .._core.patch import Patch
from .._core.state import State
from .._core.values import Frozen
from .._shapes import Shape
from ._coercion import coerced
from ._results import run_to_end
from ._schemas import for_providers, unusable_rules
from ._signature import (
    Arguments,
    Function,
    docstring_of,
    is_unbound_method,
    parameters_of,
    split_docstring,
)

if TYPE_CHECKING:
    from ._workspace.files import WorkspaceFiles


class ToolError(Exception):
    """Raise this in a tool to give the model an error result with exactly this text."""


class Deferred(Frozen, kw_only=True):
    """Return this from a tool whose result will come later.

    Give the result through the API, or from a hook, by injecting
    `Message("tool", content=..., tool_call_id=call.id)` for a call in `state.running`.
    If none has come after `timeout` seconds, the model gets an error.
    """

    timeout: float | None = None


class ToolContext:
    """What a tool gets in a parameter of this type. The model does not see that parameter.

    Attributes:
        agent: The instance's agent.
        key: The instance's key.
        state: The instance as it was when the call started.
        call_id: Unique to this call, and the same on a rerun: use it as an idempotency key.
    """

    def __init__(
        self,
        state: State,
        call_id: str,
        events: Callable[[], Awaitable[list[Event]]],
        patch: Callable[[Patch | Mapping[str, Any]], None],
        recent_events: Callable[[], AsyncIterator[Event]] | None = None,
        workspace: "Callable[[], Awaitable[WorkspaceFiles]] | None" = None,
        deps: Callable[[], Any] = lambda: None,
    ) -> None:
        self.agent = state.agent
        self.key = state.key
        self.state = state
        self.call_id = call_id
        self._events = events
        self._recent_events = recent_events
        self._patch = patch
        self._workspace = workspace
        self._deps = deps

    @property
    def deps(self) -> Any:
        """What the app's `lifespan=` has yielded. It stays open until this call has ended."""
        return self._deps()

    async def events(self, last: int | None = None) -> list[Event]:
        """The events that this instance has taken, oldest first: all, or only the `last` ones.

        They are read from its log. To search a long one, use `recent_events`.
        """
        if last is None:
            return await self._events()
        if not isinstance(last, int) or last < 0:
            raise ValueError(f"events(last=) is a number of events, not {last!r}.")
        found: list[Event] = []
        events = self.recent_events()
        while len(found) < last and (event := await anext(events, None)):
            found.append(event)
        return found[::-1]

    async def recent_events(self) -> AsyncIterator[Event]:
        """The same events, newest first. The log is read only as far back as the loop goes."""
        if self._recent_events:
            async for event in self._recent_events():
                yield event
        else:
            for event in reversed(await self._events()):
                yield event

    def patch(self, patch: Patch | Mapping[str, Any]) -> None:
        """Commit a patch together with this call's result. It is dropped if the tool raises."""
        self._patch(patch)

    async def workspace(self) -> "WorkspaceFiles":
        """This instance's files. The call has them to itself until it ends, and they are saved."""
        if self._workspace is None:
            raise SetupError(f"Agent {self.agent!r} has no workspace. Pass workspace= to it.")
        return await self._workspace()


class Tool:
    """A tool. `@tool` makes one from a typed function; pass `schema` to use raw JSON Schema.

    After a crash an `idempotent` tool runs again. Any other does not, and the model is told that
    its outcome is unknown. A sync function runs in a thread. `formerly` is its earlier name, or
    several: open calls, and rules that were written for such a name, apply to this tool.
    """

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        idempotent: bool = False,
        timeout: float | None = None,
        formerly: str | Sequence[str] = (),
    ) -> None:
        if not callable(function):
            raise SetupError(f"A tool is a function, not {function!r}.")
        self.function = function
        self.name: str = name or getattr(function, "__name__", "")
        self.idempotent = idempotent
        self.timeout = timeout
        self.formerly = former_names(formerly, self.name)
        for each in (self.name, *self.formerly):
            check_tool_name(each)
        if timeout is not None and not timeout > 0:
            raise SetupError(f"The timeout of tool {self.name!r} must be more than 0 seconds.")

        self._is_async = inspect.iscoroutinefunction(function)
        self._unbound = is_unbound_method(function)
        text = docstring_of(function)
        self._arguments: Arguments | Shape
        try:
            parameters = list(parameters_of(function, skip=self._unbound))
            self._context = [p.name for p in parameters if _is_context(p.annotation)]
            if schema is None:
                text, notes = split_docstring(text)
                shown = [p for p in parameters if p.name not in self._context]
                self._arguments = Arguments(shown, notes)
            else:
                self._arguments = Shape(schema)
                for part, keyword in unusable_rules(self._arguments.schema):
                    raise SetupError(
                        f"Its schema's {keyword} {part[keyword]!r} cannot be applied. A $ref must "
                        "point within the schema, and patternProperties takes Python's patterns."
                    )
        except SetupError as error:
            raise SetupError(f"Cannot make a tool of {self.name!r}. {error}") from None
        self.description = text if description is None else description
        self.schema = check_tool_schema(self.name, self._arguments.schema)

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool as the model sees it."""
        if self._unbound:
            raise SetupError(
                f"The tool {self.name!r} is a method, and has no object to run on. "
                "Take it from an instance of its class, not from the class."
            )
        return ToolSpec(self.name, description=self.description, schema=self.schema)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """A tool that was made of a method is bound to its object, as the method would be."""
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound.function, bound._unbound = MethodType(self.function, instance), False
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself, as a unit test would."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def _coerced(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """A model's arguments in the schema's types. Hooks must see these, as the function will."""
        return args if self._unbound else coerced(args, self.spec.schema)

    def _bind(self, args: Mapping[str, Any], context: ToolContext | None) -> Callable[[], Any]:
        """The function with checked arguments. Raises ValueError if they do not fit."""
        given = self._arguments.parse(args)
        for name in self._context:
            given[name] = context
        return partial(run_to_end, self.function, given)


class Toolset(ABC):
    """Tools that are known only once something is connected. List it in an agent's `tools`."""

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        """An async context manager that yields a list of `Tool` objects.

        It is entered at start-up and left at shutdown, perhaps by another task. Raise `SetupError`
        if the tools cannot be had.
        """


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    timeout: float | None = None,
    formerly: str | Sequence[str] = (),
) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **options: Any) -> Tool | Callable[[Function], Tool]:
    """Make a `Tool` from a function's signature and docstring. Use it bare or with options."""
    return partial(Tool, **options) if function is None else Tool(function, **options)


def former_names(formerly: str | Sequence[str], name: str) -> tuple[str, ...]:
    names = formerly if isinstance(formerly, list | tuple) else [formerly]
    if not all(isinstance(each, str) for each in names) or name in names:
        raise SetupError(f"The formerly= of {name!r} takes its earlier names, not {formerly!r}.")
    return tuple(dict.fromkeys(map(str, names)))


def check_tool_name(name: str) -> None:
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise SetupError(
            f"Providers refuse the tool name {name!r}. "
            "Pass a name= of up to 64 letters, digits, _ and -."
        )


def check_tool_schema(name: str, schema: Mapping[str, Any]) -> Mapping[str, Any]:
    shown = for_providers(schema)
    kind = shown.pop("type", "object")
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        raise SetupError(f'The schema of tool {name!r} must have "type": "object".')
    return {"type": "object", "properties": {}, **shown}


def _is_context(annotation: Any) -> bool:
    return ToolContext in (annotation, *typing.get_args(annotation))
