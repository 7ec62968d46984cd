"""One attempt at a model call, and the record that it leaves."""

import asyncio
import math
from contextlib import suppress

from msgspec.structs import replace

from .. import _usercode as usercode
from .._agent.compiled import CompiledAgent
from .._agent.keys import model_for
from .._config import mask
from .._core import records as r
from .._core.errors import ModelError, SetupError, StoreError
from .._core.instance import Instance
from .._core.messages import Message, ToolCall, is_blank, result_of, storable
from .._core.state import Failure
from .._core.transcript import is_call_id
from .._core.usage import NO_USAGE
from .._core.values import clean, encode
from .._store.base import Store
from .._tasks import backoff, is_out_of_files
from ..models import Model, ModelRequest, ModelStream
from ..models._interception import ask
from .services import Services
from .throttle import Throttle

MAX_CUTOFFS = 2
_MAX_OVERRUNS = 1  # retries of a call that ran into its deadline, since each is paid in full
_LONGEST_RETRY_AFTER_SECONDS = 3600
_ASK_AGAIN = Message(
    "user",
    content="Your answer was empty. Give it now, or say in a few words that none is needed.",
    hidden=True,
)


class ModelCall:
    def __init__(self, compiled: CompiledAgent, services: Services, instance: Instance) -> None:
        self._compiled, self._services, self._instance = compiled, services, instance
        self._store = services.store
        self._tokens = Tokens(services.store, instance)
        self.stream = ModelStream(self._tokens.hear)

    async def run(self) -> list[r.Record]:
        i, compiled = self._instance, self._compiled
        request = ModelRequest(
            system=i.full_system,
            messages=i.messages,
            tools=i.tools,
            max_tokens=i.attempts.max_tokens,
            timeout=compiled.limits.model_silence_seconds,
        )

        try:
            model = compiled.model_of(i)
            if model._key_of is not None:
                model = await self._services.persist(model_for, compiled, i, self._services.journal)
        except SetupError as error:
            return [self._failed(usercode.Raised(error))]
        throttle = self._services.throttles.of(model)
        try:
            async with throttle:
                return [await self._attempt(model, request, throttle)]
        finally:
            if self._tokens.sender:
                await self._tokens.sender

    async def _attempt(self, model: Model, request: ModelRequest, throttle: Throttle) -> r.Record:
        if throttle.closed_until > self._store.now():  # wait in Redis, not in a worker
            why = Failure(kind=r.HELD_BACK, message=f"{model.name} is refusing other calls.")
            return r.Retrying(self._instance.model_call, NO_USAGE, why, throttle.closed_until)

        limits = self._compiled.limits
        try:
            responded: r.Responded = await usercode.finish(
                self._respond(model, request), limits.model_seconds, f"The model {model.name!r}"
            )
        except usercode.TimedOut:
            late = ModelError(
                f"{model.name} did not finish in time ({limits.cite('model_seconds')}).",
                kind="timeout",
                retryable=self._instance.attempts.retries < _MAX_OVERRUNS,
            )
            return self._failed(usercode.Raised(late))
        except usercode.Raised as raised:
            if is_out_of_files(raised.error):
                return self._wait_for_files()
            failed = self._failed(raised)
            if isinstance(raised.error, ModelError):
                throttle.failed(raised.error, getattr(failed, "until", 0))
            return failed
        throttle.answered()
        return responded

    def _wait_for_files(self) -> r.Retrying:
        why = "model calls wait, since the process has all the files open that `ulimit -n` allows."
        self._compiled.warn_once("files", f"{why} Raise that, or lower WAKELOOP_MAX_MODEL_CALLS.")
        failure = Failure(kind=r.HELD_BACK, message="The process is out of file descriptors.")
        until = self._store.now() + int(1000 * backoff(2))
        return r.Retrying(self._instance.model_call, self.stream.usage, failure, until)

    async def _respond(self, model: Model, request: ModelRequest) -> r.Responded:
        reply = await ask(model, request, self.stream)
        i, usage = self._instance, replace(self.stream.usage, turns=1)
        message, stop_reason = storable(reply.message), clean(str(reply.stop_reason or "end_turn"))
        if is_blank(message):
            again = () if i.messages and i.messages[-1] == _ASK_AGAIN else (_ASK_AGAIN,)
            return r.Responded(i.model_call, usage, stop_reason, None, again)
        if message.tool_calls:
            message = self._with_sound_calls(message)
        complaints = tuple(
            result_of(
                message.tool_calls[position],
                f"Not run: the arguments are not a JSON object. They were: {clean(raw)[:2000]}",
                is_error=True,
            )
            for position, raw in reply.unreadable.items()
        )
        return r.Responded(i.model_call, usage, stop_reason, message, complaints)

    def _with_sound_calls(self, message: Message) -> Message:
        """Each has an id of its own. Gates must see the very arguments that a tool will get."""
        i, compiled, calls, minted = self._instance, self._compiled, [], 0
        taken = {call.id for each in i.queued for call in each.tool_calls} if i.queued else set()
        for call in message.tool_calls:
            id, tool = call.id, compiled.tools.get(compiled.tool_name(call.name))
            if not is_call_id(id) or id in taken or i.messages.call(id):
                id, minted = f"call_{i.incarnation}_{i.seq}_m{minted}", minted + 1
            taken.add(id)
            calls.append(
                ToolCall(call.name, args=tool._coerced(call.args) if tool else call.args, id=id)
            )
        return replace(message, tool_calls=calls)

    def _failed(self, raised: usercode.Raised) -> r.Retrying | r.ModelErred:
        i, error, usage = self._instance, raised.error, self.stream.usage
        if not isinstance(error, ModelError):
            expected = isinstance(error, SetupError)
            message = str(error) if expected else f"The model {i.model!r} raised {raised}"
            traceback = None if expected else usercode.users_traceback(error)
            failure = Failure(kind="model", message=message, traceback=traceback)
            return r.ModelErred(i.model_call, usage, failure)

        failure = Failure(kind=error.kind, message=clean(mask(str(error))))
        exhausted = i.attempts.retries >= self._compiled.limits.model_retries
        if error.max_tokens:
            exhausted, wait = exhausted or i.attempts.cutoffs >= MAX_CUTOFFS, 0.0
        else:
            wait = backoff(i.attempts.retries) if error.retry_after is None else error.retry_after
            wait = min(wait, _LONGEST_RETRY_AFTER_SECONDS)
        if exhausted or not error.retryable:
            return r.ModelErred(i.model_call, usage, failure)
        until = self._store.now() + math.ceil(wait * 1000) + 1 if wait else 0
        return r.Retrying(i.model_call, usage, failure, until, error.max_tokens)


class Tokens:
    """Publishes an answer as it is written. Tokens are not stored, and may be lost."""

    def __init__(self, store: Store, instance: Instance) -> None:
        self.sender: asyncio.Task[None] | None = None
        self._store, self._instance = store, instance
        self._unsent: list[str] = []

    def hear(self, text: str) -> None:
        self._unsent.append(text)
        if self.sender is None or self.sender.done():
            self.sender = asyncio.create_task(self._send())

    async def _send(self) -> None:
        """Whatever arrives during one round trip goes out in the next."""
        i = self._instance
        while self._unsent:
            text, self._unsent = "".join(self._unsent), []
            delta = {"agent": i.agent, "key": i.key, "since": i.model_call, "text": text}
            with suppress(StoreError):
                await self._store.publish_tokens(i.address, encode(delta))
