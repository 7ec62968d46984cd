"""What a hook or tool may ask of the engine while it runs."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, NoReturn, TypeVar, cast

import anyio
import msgspec
from msgspec.structs import replace

from .._core.errors import ModelError, OutputError, SetupError
from .._core.events import random_id
from .._core.instance import Instance
from .._core.messages import Message, as_message
from .._core.patch import MessageLike
from .._core.records import Completed, Read, Record, SharedUse
from .._core.spelling import suggest
from .._core.transcript import repair
from .._core.usage import Usage
from .._shapes import Shape
from .._store.base import WINDOW_MS, Logs, Queries, Window
from .._store.journal import Journal
from .._tasks import backoff
from ..models import Model, ModelRequest, ModelStream
from ..models._interception import ask
from ..models._names import resolve
from .compiled import CompiledAgent
from .keys import model_for

T = TypeVar("T")

Noted = list[Completed | Read | SharedUse]

_RETRIES = 2  # a hook holds its instance while it waits
_LONGEST_RETRY_AFTER = 30


class Recorded:
    """A commit's records, which answer in a backtest what the models and the store once did."""

    def __init__(self, records: list[Record]) -> None:
        self.unanswered: str | None = None
        self._records = records

    def _take(self, wanted: Callable[[Any], bool], kind: type[T], question: str) -> T:
        for position, record in enumerate(self._records):
            if isinstance(record, kind) and wanted(record):
                del self._records[position]
                return record
        self.refuse(question)

    def refuse(self, question: str) -> NoReturn:
        self.unanswered = question
        raise ModelError("A backtest calls no model and reads no store.", kind="backtest")

    def reading(self, window: Window, account: str = "") -> Read:
        question = f"read {'account' if account else 'agent'}_usage()"
        return self._take(lambda x: (x.window, x.account) == (window, account), Read, question)

    def shared_use(self, asked: SharedUse) -> SharedUse:
        question = f"call {asked.method}() of the shared table {asked.table!r}"
        return self._take(lambda x: replace(x, result=None) == asked, SharedUse, question)

    def completion(self, hook: str, noted: Noted) -> str:
        """The next answer that this hook got, after the attempts that had failed."""
        while True:
            noted.append(done := self._take(lambda x: x.hook == hook, Completed, "ask a model"))
            if done.text is not None:
                return done.text
            if not any(isinstance(x, Completed) and x.hook == hook for x in self._records):
                raise ModelError("The recorded call failed.")


class Scope(msgspec.Struct):
    """The hook or tool that is running. While it is `running`, the functions below act for it."""

    name: str
    compiled: CompiledAgent
    store: Queries | Recorded
    instance: Instance
    uncommitted: Usage
    records: Sequence[Record] = ()  # of the commit that a hook is adding to
    accounts: set[str] | None = None  # for a hook that is not a gate to add to
    noted: Noted = msgspec.field(default_factory=list)

    @property
    def is_hook(self) -> bool:
        return not self.name.startswith("tool:")


running: ContextVar[Scope | None] = ContextVar("scope", default=None)
current_scope = running.get


async def agent_usage(window: Window = "lifetime") -> Usage:
    """In a hook or tool: what all instances of its agent have used this UTC hour, day, or ever."""
    if (scope := current_scope()) is None:
        raise SetupError("agent_usage() can be called only from a hook or a tool.")
    if window not in WINDOW_MS:
        raise SetupError(f"There is no window {window!r}. {suggest(window, WINDOW_MS)}")
    if isinstance(scope.store, Recorded):
        reading = scope.store.reading(window)
    else:
        totals = [await scope.store.usage(name, window) for name in scope.compiled.names]
        reading = Read(window, sum(totals, scope.uncommitted))
    scope.noted.append(reading)
    return reading.total


def deps() -> Any:
    """In a hook or tool: what the app's `lifespan=` has yielded. Do not keep it past that call."""
    if (scope := current_scope()) is None:
        raise SetupError("deps() can be called only from a hook or a tool.")
    lifespan = scope.compiled.lifespan
    if isinstance(scope.store, Recorded) and lifespan.factory and not lifespan.is_open:
        scope.store.refuse("use deps() (pass --deps to allow that)")
    return lifespan.value()


async def complete(
    messages: MessageLike | Sequence[MessageLike],
    *,
    model: str | Model | None = None,
    system: str = "",
    output: Any = None,
) -> Any:
    """Ask a model once, with no tools, and return its text.

    In a hook or tool, `model` defaults to the instance's, and the call is logged and counted in
    `usage`. With `output`, a type or a JSON Schema, the result is the answer as that type; an
    answer that does not fit raises `OutputError`.
    """
    scope = current_scope()
    if scope:
        journal = None if isinstance(scope.store, Recorded) else Journal(cast(Logs, scope.store))
        answerer = await model_for(scope.compiled, scope.instance, journal, model)
    elif model:
        answerer = resolve(model)
    else:
        raise SetupError("Outside a hook or a tool, complete() needs model=.")

    shape = None if output is None else Shape(output)
    several = isinstance(messages, Sequence) and not isinstance(messages, str)
    given = [as_message(each) for each in (messages if several else [messages])]  # type: ignore[union-attr]
    transcript = repair(given, closed=lambda _: True, mint=lambda: f"call_{random_id()}")
    system = f"{system}\n\n{shape.instruction}".strip() if shape else system
    text = await _ask(answerer, system, transcript, scope)
    try:
        return shape.read(text) if shape else text
    except ValueError as error:
        raise OutputError(f"The answer of {answerer.name} does not fit output=: {error}") from None


async def _ask(model: Model, system: str, messages: list[Message], scope: Scope | None) -> str:
    if scope and isinstance(scope.store, Recorded):
        return scope.store.completion(scope.name, scope.noted)
    room = None
    timeout = scope.compiled.limits.model_silence_seconds if scope else 120
    for attempt in count():
        request = ModelRequest(system=system, messages=messages, max_tokens=room, timeout=timeout)
        stream, text = ModelStream(), None
        try:
            text = (await ask(model, request, stream)).message.text
            break
        except ModelError as error:
            wait, room = error.retry_after or backoff(attempt), error.max_tokens or room
            if not error.retryable or attempt == _RETRIES or wait > _LONGEST_RETRY_AFTER:
                raise
        finally:
            if scope:
                scope.noted.append(Completed(scope.name, model.name, stream.usage, text))
        await anyio.sleep(wait)
    return text or ""
