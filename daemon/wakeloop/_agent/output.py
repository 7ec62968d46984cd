"""How a run hands over its result: a typed answer, or a call to `agent_finish`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from .. import _usercode as usercode
from .._core import records as r
from .._core.errors import OutputError, SetupError, WakeloopError
from .._core.messages import Message
from .._core.state import Failure, RunResult
from .._core.values import as_text, thaw
from .._shapes import Shape, unfenced_json
from ..models._reasoning import split_reasoning
from ..tools import Tool, ToolError

FINISH = "agent_finish"

Guard = Callable[[Any], str | Awaitable[str | None] | None]
Fallback = Callable[[str, WakeloopError], Any]


class Unusable(Exception):
    """The run cannot end, and fails its instance."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Output:
    def __init__(
        self, kind: Any, guards: Sequence[Guard], retries: int, fallback: Fallback | None
    ) -> None:
        self.shape = Shape(kind)
        self.guards = (guards,) if callable(guards) else tuple(guards)
        self.retries = retries
        self.fallback = fallback
        if not isinstance(retries, int) or retries < 0:
            raise SetupError(f"retries= is a whole number that is 0 or more, not {retries!r}.")
        if not all(map(callable, (*self.guards, fallback or callable))):
            raise SetupError("guards= is a list of functions, and fallback= is a function.")

    def typed(self, data: Any) -> Any:
        """Stored data as the output's type. A fallback's may not fit, and stays JSON."""
        try:
            return self.shape.parse(thaw(data))
        except ValueError:
            return thaw(data)

    async def check(self, data: Any, timeout: float) -> None:
        """Raise OutputError with the complaint, if there is one."""
        try:
            typed = self.shape.parse(thaw(data))
        except ValueError as error:
            raise OutputError(str(error)) from None
        for guard in self.guards:
            if complaint := await _call(guard, typed, timeout=timeout):
                raise OutputError(str(complaint))

    async def conclude(
        self,
        ending: r.Rested,
        *,
        error: WakeloopError | None,
        expected: bool,
        corrections: int,
        timeout: float,
    ) -> r.Rested | r.Corrected:
        """The ending with its data, or the complaint to send back to the model.

        `error` is why the model gave out, if it did. A task's plain answer is not `expected` to
        hold data.
        """
        text = ending.result.text
        if ending.outcome == "answered" and expected and (text or ending.result.turns):
            try:
                data = _read(text)
                await self.check(data, timeout)
                return replace(ending, result=replace(ending.result, data=data))
            except OutputError as invalid:
                if corrections < self.retries:
                    complaint = f"That answer is invalid: {invalid}\nGive it again, as JSON alone."
                    return r.Corrected((Message("user", content=complaint, hidden=True),))
                error = OutputError(f"The answer is invalid after {corrections} retries: {invalid}")
                if self.fallback is None:
                    raise Unusable(Failure(kind="output", message=str(error))) from None
        if error is None or self.fallback is None:
            return ending
        data = await _call(self.fallback, text, error, timeout=timeout, read=thaw)
        return r.Rested("answered", replace(ending.result, data=data), f"fallback: {error}")


def _read(text: str) -> Any:
    try:
        return unfenced_json(split_reasoning(text)[1])
    except ValueError as error:
        raise OutputError(str(error)) from None


async def _call(
    function: Callable[..., Any],
    *args: Any,
    timeout: float,
    read: Callable[[Any], Any] = lambda x: x,
) -> Any:
    """A guard or a fallback fails as a hook does."""
    name = getattr(function, "__name__", "output")
    try:
        returned = await usercode.call(partial(function, *args), timeout)
        return await usercode.call(partial(read, returned), timeout)
    except usercode.TimedOut:
        message, traceback = f"{name!r} timed out after {timeout:g} s.", None
    except usercode.Raised as raised:
        message, traceback = f"{name!r} raised {raised}", usercode.users_traceback(raised.error)
    raise Unusable(Failure(kind="hook", message=message, hook=name, traceback=traceback))


def finish_tool(output: Output | None) -> Tool:
    async def finish(result: Any) -> r.Finished:
        """End the task with its final result. Call this once the task is done, and not before."""
        try:
            if output:
                await output.check(result, timeout=float("inf"))  # the tool's own limit applies
        except OutputError as invalid:
            raise ToolError(f"Not finished, since the result is invalid: {invalid}") from None
        return r.Finished(RunResult(text=as_text(result), data=result))

    tool = Tool(finish, name=FINISH, idempotent=True)
    result = dict(output.shape.schema) if output else {"description": "Text, or any JSON."}
    definitions = {"$defs": result.pop("$defs")} if "$defs" in result else {}
    schema = {**tool.schema, "properties": {"result": result}, **definitions}
    tool.spec = replace(tool.spec, schema=schema)
    return tool
