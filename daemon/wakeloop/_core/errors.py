"""The errors that Wakeloop raises on purpose. Each message names the cause and the fix."""

from .state import State


class WakeloopError(Exception):
    """The base of Wakeloop's errors. `state` is the instance's, where one was running."""

    state: State | None = None


class SetupError(WakeloopError, ValueError):
    """An agent, app, tool, source or setting is wrong or missing."""


class StoreError(WakeloopError):
    """Redis cannot be reached, or refused an operation."""


class HookError(WakeloopError):
    """A hook raised, timed out or returned an invalid patch, or the hooks ran in circles."""


class ModelError(WakeloopError):
    """A model call failed.

    `kind` says how. A `retryable` one is tried again, no sooner than `retry_after` seconds, and
    with `max_tokens` of room if the answer was cut off.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: str = "model",
        retryable: bool = False,
        retry_after: float | None = None,
        max_tokens: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = str(kind)
        self.retryable = retryable
        self.retry_after = None if retry_after is None else max(0.0, float(retry_after))
        self.max_tokens = None if max_tokens is None else int(max_tokens)


class OutputError(WakeloopError):
    """A model's answer does not have the shape that `output=` asks for."""


class MaxTurnsError(WakeloopError):
    """A run reached its agent's `max_turns`."""


class RunTimeoutError(WakeloopError, TimeoutError):
    """A run did not end within its `timeout`."""
