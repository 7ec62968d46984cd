"""Every model call of an eval: count it against the cap, and never pay for it twice.

Answers are cached by their request, not results by their run. So an eval that is run again picks up
in the middle of a run, and a change to the app asks again for just what it changes.
"""

import hashlib
import math
import sqlite3
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from .._agent.scope import current_scope
from .._core.errors import ModelError, SetupError
from .._core.usage import NO_USAGE, Usage
from .._core.values import encode
from ..models import Model, ModelReply, ModelRequest, ModelStream
from ..testing import Scripted

_Cached = tuple[ModelReply, Usage]
_NOT_SETTINGS = ("_api_key", "max_concurrent")


class AnswerCache:
    """The file has the answers, and of each request only a digest."""

    def __init__(self, path: Path | None, reads: bool = True) -> None:
        self._reads = reads
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode=0o600)
            self._database = sqlite3.connect(path or "", isolation_level=None)
            self._database.execute("PRAGMA synchronous = OFF")  # a kill loses nothing even so
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS answers (request PRIMARY KEY, answer)"
            )
        except (OSError, sqlite3.Error) as error:
            raise SetupError(
                f"Cannot keep the model's answers in {path}: {error}. Name another with --cache."
            ) from None

    def get(self, request: bytes) -> _Cached | None:
        query = "SELECT answer FROM answers WHERE request = ?"
        row = self._reads and self._database.execute(query, (request,)).fetchone()
        return msgspec.json.decode(row[0], type=_Cached) if row else None

    def put(self, request: bytes, answer: _Cached) -> None:
        self._database.execute("REPLACE INTO answers VALUES (?, ?)", (request, encode(answer)))

    def close(self) -> None:
        self._database.close()


class Meter:
    """A call starts only if those in flight, each as costly as any so far, would leave room.

    So the cap is usually passed by one call at most, however many runs are played at once.
    """

    def __init__(self, max_usd: float, max_unpriced_tokens: int | None, cache: AnswerCache) -> None:
        self.spent = self.reused = NO_USAGE  # `turns` counts the calls
        self.stopped: str | None = None  # why no more is spent
        self.cache = cache
        self._max_usd, self._max_tokens = max_usd, max_unpriced_tokens
        self._in_flight, self._dearest = Counter[str](), NO_USAGE  # by the model's name
        self._changed = anyio.Event()

    def unpriced_complaint(self, model: Model) -> str | None:
        if self._max_tokens is not None or model.priced:
            return None
        return (
            f"The price of {model.name} is unknown, so --max-usd cannot limit it. "
            "Give the model a price=, or pass --max-unpriced-tokens."
        )

    def _passed(self, usage: Usage) -> str | None:
        if usage.usd >= self._max_usd:
            return f"It reached --max-usd {self._max_usd:g}."
        if usage.unpriced_tokens and usage.unpriced_tokens >= (self._max_tokens or 0):
            return f"It reached --max-unpriced-tokens {self._max_tokens or 0}."
        return None

    def _must_wait(self, model: Model) -> bool:
        if current_scope():  # a hook would time out, and the app would be blamed for it
            return False
        if self._in_flight[model.name] >= (model.max_concurrent or math.inf):
            return True
        others = [self._dearest] * self._in_flight.total()
        return bool(others and (not self.spent.turns or self._passed(sum(others, self.spent))))

    async def call(
        self, model: Model, request: ModelRequest, stream: ModelStream
    ) -> ModelReply | None:
        """None if the cap forbids it."""
        while self._must_wait(model):
            await self._changed.wait()
        self.stopped = self.stopped or self._passed(self.spent) or self.unpriced_complaint(model)
        if self.stopped:
            return None
        self._in_flight[model.name] += 1
        try:
            return await model.respond(request, stream)
        finally:
            self._in_flight[model.name] -= 1
            self.spent += msgspec.structs.replace(stream.usage, turns=1)
            self._dearest = max(
                self._dearest, stream.usage, key=lambda u: (u.usd, u.unpriced_tokens)
            )
            self._changed, changed = anyio.Event(), self._changed
            changed.set()


class Account:
    """Intercepts the calls of one run's replay, or of its judge."""

    def __init__(self, meter: Meter, name: str) -> None:
        self.models: set[str] = set()
        self.was_refused = False
        self._meter, self._name = meter, name
        self._asked = Counter[bytes]()

    async def __call__(
        self, model: Model, request: ModelRequest, stream: ModelStream
    ) -> ModelReply:
        self.models.add(model.name)
        asked = (request.system, request.messages, request.tools, request.max_tokens)
        digest = hashlib.sha256(encode([self._name, _settings(model), *asked])).digest()
        key = digest + str(self._asked[digest]).encode()  # the same request again is a new call
        if cached := self._meter.cache.get(key):
            reply, stream.usage = cached
            self._meter.reused += msgspec.structs.replace(stream.usage, turns=1)
        elif answered := await self._meter.call(model, request, stream):
            reply = answered
            if stream.usage.usd or not isinstance(model, Scripted):  # a script is edited often
                self._meter.cache.put(key, (reply, stream.usage))
        else:
            self.was_refused = True
            raise ModelError("The eval has stopped spending.", kind="eval")
        self._asked[digest] += 1
        return reply


def _settings(model: Model) -> list[object]:
    """What makes it another model: its class, its name, and a provider's options."""
    settings: list[object] = [type(model).__name__, model.name, model.id]
    for name, value in sorted(getattr(model, "_settings", dict)().items()):
        with suppress(TypeError):  # a function
            if name not in _NOT_SETTINGS:
                settings.append([name, msgspec.to_builtins(value)])
    return settings
