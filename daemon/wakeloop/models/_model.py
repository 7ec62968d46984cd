"""What the engine asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from .._core.messages import Message, ToolSpec
from .._core.state import State
from .._core.usage import NO_USAGE, Usage, checked


class ModelRequest(msgspec.Struct, frozen=True, kw_only=True):
    """One call. `messages` is a valid transcript, and `system` includes the sections.

    `max_tokens` is set when an earlier attempt was cut off. `timeout` is for how many seconds the
    provider may stay silent.
    """

    system: str = ""
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    timeout: float = 120


class _Answering(msgspec.Struct, frozen=True):
    message: Message


class ModelReply(_Answering, frozen=True, kw_only=True):
    """A whole answer. `unreadable` maps a call's position to arguments that were not JSON."""

    stop_reason: str = "end_turn"
    unreadable: Mapping[int, str] = {}


class ModelStream:
    """Where a model reports as it goes. `usage` counts even if the call fails or is cancelled."""

    def __init__(self, on_text: Callable[[str], None] | None = None) -> None:
        self._usage = NO_USAGE
        self._on_text = on_text

    @property
    def usage(self) -> Usage:
        """What the call has used so far. Setting it raises ValueError if an amount is no number."""
        return self._usage

    @usage.setter
    def usage(self, usage: Usage) -> None:
        self._usage = checked(usage)

    def write(self, text: str) -> None:
        """Pass a piece of the answer to whoever is watching."""
        if self._on_text and text:
            self._on_text(text)


class Model(ABC):
    """The base of every model. Subclass it to add a provider."""

    name: str
    id: str | None = None  # tells it from other objects of its name, in this app and the next
    max_concurrent: int | None = None  # calls at once in one daemon

    _key_of: Callable[[State], Any] | None = None  # its `api_key=`, if that is a function

    @abstractmethod
    async def respond(self, request: ModelRequest, stream: ModelStream) -> ModelReply:
        """Make one attempt. Raise `ModelError` for anything but a whole answer; do not retry."""

    def check(self) -> None:  # noqa: B027
        """Raise `SetupError` if a call is bound to fail, as it is without a key."""

    def _with_key(self, key: str) -> "Model":
        """The model to call with a key that `_key_of` gave."""
        raise NotImplementedError

    @property
    def priced(self) -> bool:
        """Whether `usage.usd` will be right for this model."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
