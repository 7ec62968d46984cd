"""What the SDK-backed models share: the client, the stream, second tries and prices."""

import copy
import logging
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType
from typing import Any, ClassVar, Protocol

import anyio
from msgspec import Raw
from msgspec.structs import replace

from .._config import keep_secret, mask
from .._core.errors import ModelError, SetupError
from .._core.messages import Message, message_tokens, text_tokens
from .._core.state import State
from .._core.usage import Usage
from .._core.values import encode
from .._tasks import PerLoop, in_thread, take_turn
from ._errors import ProviderError
from ._errors import retry_after as retry_after
from ._events import ErrorEvent, events
from ._loading import Loaded, load
from ._model import Model, ModelReply, ModelRequest, ModelStream
from ._pacing import pacer
from ._prices import NO_EXTRAS, Extras, Price, at_list_price, at_price
from ._rendering import Plan, Rendering
from ._retries import other_plans

log = logging.getLogger("wakeloop")

ApiKey = str | Callable[[State], str | Awaitable[str]]

_LEFT_BY_CALLS = ("_accepted", "_loaded", "_clients", "_shared_http", "_keyed")
_KEYS_KEPT = 1024
_TRANSCRIPT_FIELDS = ("messages", "input")
_TIMES_THE_SILENCE_WHILE_BUSY = 5


class Reader(Protocol):
    """Puts one response together from its events."""

    # The model has begun a tool's arguments or its reasoning, which a server may send all at once.
    is_busy: bool

    def take(self, event: Mapping[str, Any]) -> None: ...


class Provider(Model):
    _sdk_name: ClassVar[str]
    _key_hint: str
    _price_list: str | None

    def __init__(
        self,
        name: str,
        base_url: str | None,
        api_key: ApiKey | None,
        max_tokens: int | None,
        max_concurrent: int | None,
        price: Price | None,
        options: Mapping[str, Any] | None,
        id: str | None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise SetupError(f"A model's name is text that is not empty; this one is {name!r}.")
        if base_url is not None and not base_url.startswith(("http://", "https://")):
            raise SetupError(f"The base_url of {name!r} must start with http:// or https://.")
        for option, count in (("max_tokens", max_tokens), ("max_concurrent", max_concurrent)):
            if count is not None and not (isinstance(count, int) and count > 0):
                raise SetupError(f"{option} of {name!r} must be 1 or more, not {count!r}.")
        if options is not None and not isinstance(options, Mapping):
            raise SetupError(f"The options of {name!r} must be a dict of fields for each request.")
        if not isinstance((options or {}).get("tools") or [], list | tuple):
            raise SetupError(f"In the options of {name!r}, 'tools' must be a list.")
        if price is not None and not isinstance(price, Price):
            raise SetupError(f"The price of {name!r} must be a Price(input=..., output=...).")
        if id is not None and not (isinstance(id, str) and id.strip()):
            raise SetupError(f"The id of {name!r} is text that is not empty, not {id!r}.")
        self.name, self.id = name, id
        self.max_concurrent = max_concurrent
        self._base_url = base_url
        self._key_of = api_key if callable(api_key) else None
        self._api_key = "unset" if callable(api_key) else api_key  # never the environment's
        self._max_tokens = max_tokens
        self._price = price
        self._options = dict(options or {})
        self._accepted: Plan | None = None  # with the dialect that the server last accepted
        self._loaded: Loaded | None = None
        self._clients: PerLoop[Any] | _Borrowed = PerLoop(self._connect, lambda c: c.close())
        self._shared_http = PerLoop(self._new_http, lambda client: client.aclose())
        self._keyed = lru_cache(_KEYS_KEPT)(self._copy_with_key)
        keep_secret("API_KEY", self._api_key or "")

    def _with_key(self, key: str) -> Model:
        return self._keyed(key)

    def _copy_with_key(self, key: str) -> Model:
        keyed = copy.copy(self)
        keyed._key_of, keyed._api_key, keyed._clients = None, key, _Borrowed(keyed)
        keyed._key_hint = "what the api_key= function gives"
        return keyed

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._settings() == self._settings()

    def _settings(self) -> dict[str, Any]:
        """All but what a call leaves behind. A hook's model is swapped for a known, equal one."""
        return {name: value for name, value in vars(self).items() if name not in _LEFT_BY_CALLS}

    def __hash__(self) -> int:
        return hash((self.name, self._base_url, self._api_key))

    @abstractmethod
    def _make_client(self, http_client: Any) -> Any: ...

    @abstractmethod
    def _first_plan(self) -> Plan: ...

    @abstractmethod
    def _rendering(self, plan: Plan, request: ModelRequest) -> Rendering: ...

    @abstractmethod
    async def _send(self, rendering: Any, request: ModelRequest, stream: ModelStream) -> ModelReply:
        """Ask with a complete rendering, of the kind that `_rendering` makes."""

    async def respond(self, request: ModelRequest, stream: ModelStream) -> ModelReply:
        """Make one attempt, streaming the answer. Any failure is a `ModelError`."""
        if self._key_of is not None:
            why = f"The api_key= of {self.name} is a function, so only an agent can call it."
            raise ModelError(why, kind="auth")
        if self._loaded is None:
            async with pacer().loading:  # one thread, however many calls are waiting
                self._loaded = self._loaded or await in_thread(self._load)
        await take_turn()
        return await self._respond(request, stream)

    async def _respond(self, request: ModelRequest, stream: ModelStream) -> ModelReply:
        """A request that is refused is sent again, for as long as there is something to change."""
        plan = self._accepted or self._first_plan()
        errors: dict[Plan, ProviderError] = {}
        while True:
            rendering = await self._rendering(plan, request).of(request.messages)
            try:
                reply = await self._send(rendering, request, stream)
            except ProviderError as error:
                errors[plan] = error
                untried = (p for p in self._other_plans(error, rendering) if p not in errors)
                if (following := next(untried, None)) is None:
                    raise self._error_to_report(errors) from None
                plan = following
                continue
            if not errors:
                self._accepted = plan
                return reply
            self._accepted = Plan(plan.origin, plan.dialect)
            if plan.without_media:
                log.warning(
                    "Text was sent in place of an image or a PDF. %s", [*errors.values()][-1]
                )
            return replace(reply, message=plan.recorded_in(reply.message))

    def _other_plans(self, error: ProviderError, sent: Rendering) -> Iterator[Plan]:
        return other_plans(error, sent)

    def _error_to_report(self, errors: Mapping[Plan, ProviderError]) -> ProviderError:
        return [*errors.values()][-1]

    @property
    def priced(self) -> bool:
        """Whether it was given a price, or the price list has one."""
        return not self._costed(Usage(input_tokens=1)).unpriced_tokens

    def _costed(self, usage: Usage, extras: Extras = NO_EXTRAS) -> Usage:
        if self._price:
            return at_price(usage, self._price, extras)
        return at_list_price(usage, self.name, self._price_list, extras)

    def _load(self) -> Loaded:
        if self._loaded is None:
            loaded = load(self._sdk_name)
            self._costed(Usage())  # the first look-up is slow too
            self._loaded = loaded
        return self._loaded

    def _connect(self) -> Any:
        self.check()  # before there is anything to close
        return self._make_client(self._new_http())

    def _new_http(self) -> Any:
        from . import _http

        return _http.client(self._load().tls)

    def _events(self, stream: Any) -> AsyncGenerator[Any, None]:
        return events(stream.response)

    async def _stream(
        self, path: str, body: Mapping[str, Any], reader: Reader, timeout: float
    ) -> None:
        """Send one request, and give the reader its events.

        The body goes to the SDK as bytes, since its own checking and copying of a long transcript
        would block the event loop for tens of milliseconds.
        """
        sdk, timeouts = self._load().sdk, {"read": timeout}
        with self._as_model_errors(sdk, timeouts):
            client = await self._clients.get()
            stream = await client.post(
                str(client.base_url).rstrip("/") + path,  # a whole URL is parsed only once
                content=_encoded(body),
                cast_to=object,
                options={"timeout": timeout, "headers": {"Content-Type": "application/json"}},
                stream=True,
                stream_cls=sdk.AsyncStream[object],
            )
            in_force = stream.response.request.extensions["timeout"]
            decoded, while_busy = self._events(stream), timeout * _TIMES_THE_SILENCE_WHILE_BUSY
            try:
                with pacer().streaming():
                    async for event in decoded:
                        reader.take(event)
                        in_force["read"] = while_busy if reader.is_busy else timeout
            finally:
                timeouts["read"] = in_force["read"]
                with anyio.CancelScope(shield=True):
                    await decoded.aclose()
                    await stream.close()

    @contextmanager
    def _as_model_errors(self, sdk: ModuleType, timeouts: Mapping[str, float]) -> Iterator[None]:
        import httpx2

        try:
            yield
        except SetupError as error:
            raise ModelError(str(error), kind="auth") from None
        except sdk.APIStatusError as error:
            raise self._error(error.status_code, error.body, error.response.headers) from None
        except (sdk.APITimeoutError, httpx2.TimeoutException):
            message = (
                f"{self.name} was silent for {timeouts['read']:g} s "
                "(WAKELOOP_MAX_MODEL_SILENCE_SECONDS)."
            )
            raise ModelError(message, kind="timeout", retryable=True) from None
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            message = (
                f"The connection to {self.name} failed ({error.__cause__ or error}). "
                "Check that its server is up, and its base URL."
            )
            raise ModelError(mask(message), kind="connection", retryable=True) from None
        except (sdk.APIError, ErrorEvent) as error:
            raise self._error(200, error.body) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._cut_short(f"it sent something unreadable: {error!r}") from None

    def _cut_short(self, how: str = "it ended before the answer did") -> ModelError:
        return ModelError(f"The stream from {self.name} broke: {how}.", kind="cut", retryable=True)

    def _out_of_room(self, used: int, more: int) -> ModelError:
        return ModelError(
            f"The answer of {self.name} was cut off at {used} tokens and was discarded. "
            "Ask for less, or give the model a larger max_tokens=.",
            kind="max_tokens",
            retryable=True,
            max_tokens=more,
        )

    def _refusal(self, why: str | None) -> ModelError:
        why = f" ({why})" if why else ""
        message = f"{self.name} gave a refusal{why}. Change the request before resuming."
        return ModelError(message, kind="refusal")

    def _error(self, status: int, body: Any, headers: Mapping[str, str] = {}) -> ProviderError:
        return ProviderError(self.name, self._key_hint, status, body, headers)


class _Borrowed:
    """An SDK client for one key, on the connections that all keys of its model share."""

    def __init__(self, model: Provider) -> None:
        self._model = model
        self._made: tuple[Any, Any] = None, None

    async def get(self) -> Any:
        if (http := await self._model._shared_http.get()) is not self._made[0]:
            self._made = http, self._model._make_client(http)
        return self._made[1]


def _encoded(body: Mapping[str, Any]) -> bytes:
    """The transcript is encoded already. It goes last, so a request starts with the one before."""
    fields = {k: Raw(encode(value)) for k, value in body.items() if k not in _TRANSCRIPT_FIELDS}
    return encode(fields | {name: body[name] for name in _TRANSCRIPT_FIELDS if name in body})


def with_options(body: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """An option adds to a list such as `tools`, and replaces any other field but the transcript."""
    merged = {**body, **options}
    for name in body.keys() & options.keys():
        ours, theirs = body[name], options[name]
        if name in _TRANSCRIPT_FIELDS:
            merged[name] = ours
        elif name == "tools":
            names = set(map(_tool_name, ours))
            merged[name] = [*ours, *(t for t in theirs or () if _tool_name(t) not in names)]
        elif isinstance(ours, list) and isinstance(theirs, list | tuple):
            merged[name] = [*ours, *(each for each in theirs if each not in ours)]
    return merged


def _tool_name(tool: Mapping[str, Any]) -> object:
    return tool.get("function", tool).get("name")


def estimated(request: ModelRequest, answer: Message) -> Usage:
    """A rough count, for a model that reports none."""
    tokens = getattr(request.messages, "tokens", None) or sum(map(message_tokens, request.messages))
    tokens += text_tokens(request.system) + text_tokens(encode(request.tools))
    return Usage(input_tokens=tokens, output_tokens=message_tokens(answer))
