"""OpenAI, and every server that speaks Chat Completions or Responses, through OpenAI's SDK."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from .._config import env, unset
from .._core.errors import SetupError
from .._core.messages import Message
from .._core.usage import Usage
from ._chat_format import Chat, ChatReader
from ._dialects import Api, Dialect
from ._errors import ProviderError
from ._model import ModelReply, ModelRequest, ModelStream
from ._prices import FREE, NO_EXTRAS, Extras, Price, at_price
from ._provider import ApiKey, Provider, estimated, with_options
from ._rendering import Plan, Rendering
from ._responses_format import Responses, ResponsesReader, as_responses_options

_SMALLEST_SECOND_TRY = 4096
_REASONING_MODEL = re.compile(r"gpt-[5-9]|o[1-9]|codex")
_USE_RESPONSES = re.compile(r"/responses|responses (api|endpoint)", re.IGNORECASE)
_CHAT_ONLY_OPTIONS = frozenset(
    {"audio", "frequency_penalty", "logit_bias", "logprobs", "modalities", "n", "prediction"}
    | {"presence_penalty", "seed", "stop", "web_search_options"}
)


class Vendor(NamedTuple):
    """`NAME_API_KEY` is its key, and `NAME_BASE_URL` replaces `url`."""

    name: str
    url: str
    dialect: Dialect = Dialect()
    price_list: str | None = None  # if that is not its name


_NEW_LIMIT = Dialect(max_tokens_field="max_completion_tokens")
_OPENAI = Vendor("openai", "https://api.openai.com/v1")
_AZURE = Vendor("azure_openai", "", _NEW_LIMIT, "azure")
_OPENROUTER = Vendor("openrouter", "https://openrouter.ai/api/v1")
_GEMINI = Vendor(
    "gemini",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    Dialect(needs_thought_signatures=True),
    "google",
)
_DEEPSEEK = Vendor("deepseek", "https://api.deepseek.com/v1", Dialect(needs_reasoning_content=True))
_MISTRAL = Vendor(
    "mistral",
    "https://api.mistral.ai/v1",
    Dialect(takes_stream_options=False, takes_user_after_tool=False, needs_short_call_ids=True),
)
_BY_HOST = {
    urlsplit(vendor.url).hostname: vendor
    for vendor in (_OPENAI, _OPENROUTER, _GEMINI, _DEEPSEEK, _MISTRAL)
}


class OpenAICompatible(Provider):
    """A model behind OpenAI, llama.cpp, vLLM, a gateway or the like.

    Args:
        name: The model's name on that server.
        base_url: Up to and including `/v1`. Defaults to `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: Defaults to `OPENAI_API_KEY`, or the like for another known service. A key from the
            environment is never sent to a `base_url` that is not its service's. It may also be a
            function of the state.
        api: "chat" for Chat Completions, or "responses". By default OpenAI's reasoning models are
            asked through Responses and others through Chat Completions, until the server objects.
        max_tokens: Room for an answer, if not the server's default. It grows for one that is cut.
        max_concurrent: Calls at once in one daemon; the rest queue.
        price: For a model that the price list lacks or gets wrong.
        options: More fields for each request, such as `{"temperature": 0}`. Its `tools` are added
            to the agent's.
        id: Tells it from other objects of its name, so that a run which chose it finds it again.
    """

    _sdk_name = "openai"
    _own_vendor: ClassVar[Vendor | None] = _OPENAI

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        api: Literal["chat", "responses"] | None = None,
        max_tokens: int | None = None,
        max_concurrent: int | None = None,
        price: Price | None = None,
        options: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> None:
        self._url = base_url or self._default_url()
        super().__init__(
            name, self._url or None, api_key, max_tokens, max_concurrent, price, options, id
        )
        if api not in (None, "chat", "responses"):
            raise SetupError(f"The api of {name!r} is 'chat' or 'responses', not {api!r}.")
        self._api = api
        self._host = urlsplit(self._url).hostname or ""
        self._vendor = vendor = self._own_vendor
        if base_url and vendor is _OPENAI:
            self._vendor = vendor = _BY_HOST.get(self._host)
        self._price_list = vendor and (vendor.price_list or vendor.name)
        self._key_hint = f"{vendor.name.upper()}_API_KEY" if vendor else "the model's api_key="

    def _default_url(self) -> str:
        vendor = self._own_vendor or _OPENAI
        return env(f"{vendor.name.upper()}_BASE_URL", vendor.url)

    def _key(self) -> str:
        if self._api_key or not self._vendor:
            return self._api_key or "none"  # the SDK insists on one; local servers ignore it
        if key := env(self._key_hint, None):
            return key
        raise SetupError(f"The model {self.name} needs a key. {unset(self._key_hint)}")

    def check(self) -> None:
        """Raise `SetupError` if the service needs a key, and there is none. Nothing is sent."""
        self._key()

    @property
    def priced(self) -> bool:
        """Whether it has a price, given or listed. OpenRouter reports each call's cost."""
        return self._vendor is _OPENROUTER or super().priced

    def _make_client(self, http_client: Any) -> Any:
        from openai import AsyncOpenAI

        return AsyncOpenAI(
            base_url=self._url, api_key=self._key(), max_retries=0, http_client=http_client
        )

    @property
    def _serves_openai_models(self) -> bool:
        return self._vendor is _OPENAI or self._vendor is _AZURE

    def _first_plan(self) -> Plan:
        reasons = self._serves_openai_models and _REASONING_MODEL.match(self.name)
        use_responses = reasons and _CHAT_ONLY_OPTIONS.isdisjoint(self._options)
        return self._plan(self._api or ("responses" if use_responses else "chat"))

    def _plan(self, api: Api) -> Plan:
        dialect = self._vendor.dialect if self._vendor else Dialect()
        if self._host == "api.openai.com":
            dialect = _NEW_LIMIT
        takes_files = api == "responses" and self._serves_openai_models
        dialect = replace(dialect, api=api, takes_pdf_files=takes_files)
        return Plan(f"{self._host} {self.name}", dialect)

    def _other_plans(self, error: ProviderError, sent: Rendering) -> Iterator[Plan]:
        api = sent.plan.dialect.api
        other = [] if self._api else [self._plan("responses" if api == "chat" else "chat")]
        if self._is_wrong_api(error, api):
            yield from other
        yield from super()._other_plans(error, sent)
        # A server that lacks Responses, or has a part of it, may say so in any way.
        is_untested = not self._accepted and self._host != "api.openai.com"
        if api == "responses" and is_untested and error.kind in ("request", "auth", "server"):
            yield from other

    def _is_wrong_api(self, error: ProviderError, api: Api) -> bool:
        if api == "chat" and error.kind == "request" and _USE_RESPONSES.search(error.clues):
            return True
        # Responses also answers 404 for an item that it does not know.
        lacks_route = error.status in (404, 405, 501) and "Item with id" not in error.clues
        return lacks_route and (api == "responses" or self._serves_openai_models)

    def _error_to_report(self, errors: Mapping[Plan, ProviderError]) -> ProviderError:
        telling = [e for plan, e in errors.items() if not self._is_wrong_api(e, plan.dialect.api)]
        return (telling or [*errors.values()])[-1]

    def _rendering(self, plan: Plan, request: ModelRequest) -> Rendering:
        return Chat(plan) if plan.dialect.api == "chat" else Responses(plan)

    async def _send(
        self, rendering: Chat | Responses, request: ModelRequest, stream: ModelStream
    ) -> ModelReply:
        room = request.max_tokens or self._max_tokens
        body = {"model": self.name, "stream": True, **rendering.body(request, room)}
        if self._vendor is _OPENROUTER and self.name.startswith("anthropic/"):
            body["cache_control"] = {"type": "ephemeral"}  # the others cache by themselves
        options = (
            self._options if isinstance(rendering, Chat) else as_responses_options(self._options)
        )
        reader, reply = rendering.reader(stream), None
        try:
            await self._stream(rendering.path, with_options(body, options), reader, request.timeout)
            reply = reader.reply()
        finally:
            usage = self._usage(reader, request, reply)
            stream.usage += usage

        if reader.finish_reason in (None, "error", "abort", "insufficient_system_resource"):
            raise self._cut_short()
        if reader.finish_reason in ("length", "model_length"):
            used = room or usage.output_tokens
            raise self._out_of_room(used, max(2 * used, _SMALLEST_SECOND_TRY))
        if reader.refusal or str(reader.finish_reason).startswith("content_filter"):
            raise self._refusal(reader.refusal or "content filter")
        return reply

    def _usage(
        self, reader: ChatReader | ResponsesReader, request: ModelRequest, reply: ModelReply | None
    ) -> Usage:
        if (usage := reader.usage) is None:
            if not (reply or reader.text or reader.is_busy):
                return Usage()
            answer = reply.message if reply else Message("assistant", content=reader.text)
            usage = estimated(request, answer)
        cost = reader.counts.get("cost")
        if isinstance(cost, int | float) and not self._price:
            return replace(usage, usd=float(cost))
        return self._costed(usage)


class OpenRouter(OpenAICompatible):
    """A model behind OpenRouter. It reads `OPENROUTER_API_KEY` and `OPENROUTER_BASE_URL`."""

    _own_vendor = _OPENROUTER


class Gemini(OpenAICompatible):
    """A Gemini model. It reads `GEMINI_API_KEY` or `GOOGLE_API_KEY`, and `GEMINI_BASE_URL`."""

    _own_vendor = _GEMINI

    def _key(self) -> str:
        key = self._api_key or env("GEMINI_API_KEY", None) or env("GOOGLE_API_KEY", None)
        return key or super()._key()


class DeepSeek(OpenAICompatible):
    """A DeepSeek model. It reads `DEEPSEEK_API_KEY` and `DEEPSEEK_BASE_URL`."""

    _own_vendor = _DEEPSEEK


class Mistral(OpenAICompatible):
    """A Mistral model. It reads `MISTRAL_API_KEY` and `MISTRAL_BASE_URL`."""

    _own_vendor = _MISTRAL


class Azure(OpenAICompatible):
    """A deployment on Azure, by its name, through the v1 API.

    It reads `AZURE_OPENAI_API_KEY`, and `AZURE_OPENAI_ENDPOINT`, which is the resource's address.
    A `base_url` ends in `/openai/v1`.
    """

    _own_vendor = _AZURE

    def _default_url(self) -> str:
        endpoint = env("AZURE_OPENAI_ENDPOINT", "").partition("/openai/")[0]
        return endpoint and f"{endpoint.rstrip('/').removesuffix('/openai')}/openai/v1"

    def check(self) -> None:
        """Raise `SetupError` if the key or the endpoint is missing. Nothing is sent."""
        if not self._url:
            variable = "AZURE_OPENAI_ENDPOINT"
            raise SetupError(f"The model {self.name} needs an address. {unset(variable)}")
        super().check()

    def _make_client(self, http_client: Any) -> Any:
        client = super()._make_client(http_client)
        return client.with_options(default_headers={"api-key": self._key()})


class Ollama(OpenAICompatible):
    """A model behind Ollama, at `OLLAMA_HOST`. It is free unless it is given a `price`."""

    _own_vendor = None

    def _default_url(self) -> str:
        host = env("OLLAMA_HOST", "127.0.0.1").rstrip("/").removesuffix("/v1")
        if "://" not in host:
            host = f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:11434"
        return f"{host}/v1"

    def _costed(self, usage: Usage, extras: Extras = NO_EXTRAS) -> Usage:
        return at_price(usage, self._price or FREE)
