"""A model that says what a test tells it to."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from .._core.errors import ModelError
from .._core.messages import Message, ToolCall
from ..models import Model, ModelReply, ModelRequest, ModelStream, Price
from ..models._prices import FREE, at_price
from ..models._provider import estimated
from ..models._reasoning import split_reasoning

Answer = str | ToolCall | Sequence[str | ToolCall] | Message | Exception
Script = Callable[[ModelRequest], Answer | Awaitable[Answer]]

_KEPT_REQUESTS = 1000
_ONE_ANSWER = (str, ToolCall, Message, Exception)


class Scripted(Model):
    """A model that plays a list of answers in order, or asks a function, sync or async.

    The function takes the request: `system`, `messages` and `tools`. An answer is a string, a
    `ToolCall`, a list of those, or an exception to raise, such as a `ModelError`. Tokens are
    estimated from the text, and are free unless there is a `price`. A `<think>` block in a string
    is left out, as it is from a provider's answer.

    Attributes:
        requests: The requests so far; of a long run, the latest thousand.
    """

    def __init__(
        self,
        script: Script | Sequence[Answer],
        *,
        name: str = "scripted",
        price: Price = FREE,
        id: str | None = None,
    ) -> None:
        self.name, self.id = name, id
        self.requests: list[ModelRequest] = []
        self._script = [script] if isinstance(script, _ONE_ANSWER) else script
        self._price = price
        self._asked = 0

    @property
    def priced(self) -> bool:
        """Always, since it is free unless it was given a price."""
        return True

    async def respond(self, request: ModelRequest, stream: ModelStream) -> ModelReply:
        """Note the request, and give the next answer. Raises `ModelError` if none is left."""
        self._asked += 1
        self.requests.append(request)
        del self.requests[:-_KEPT_REQUESTS]
        message = _as_message(await self._answer(request))
        stream.write(message.text)
        stream.usage = at_price(estimated(request, message), self._price)
        return ModelReply(message, stop_reason="tool_use" if message.tool_calls else "end_turn")

    async def _answer(self, request: ModelRequest) -> Answer:
        if callable(self._script):
            answer = self._script(request)
            return await answer if inspect.isawaitable(answer) else answer
        if self._asked > len(self._script):
            raise ModelError(
                f"The script ran out: it has {len(self._script)} answers, and this is call "
                f"{self._asked}. Add answers, or pass a function."
            )
        return self._script[self._asked - 1]


def _as_message(answer: Answer) -> Message:
    if isinstance(answer, Exception):
        raise answer
    if isinstance(answer, Message):
        return answer
    parts = list(answer) if isinstance(answer, list | tuple) else [answer]
    if not all(isinstance(part, str | ToolCall) for part in parts):
        raise TypeError(f"A scripted answer is a string, a ToolCall or a list, not {answer!r}.")
    _, text = split_reasoning("".join(part for part in parts if isinstance(part, str)))
    calls = [part for part in parts if isinstance(part, ToolCall)]
    return Message("assistant", content=text, tool_calls=calls)
