"""Claude, through Anthropic's SDK."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from .._config import env, unset
from .._core.errors import ModelError, SetupError
from .._core.usage import Usage
from .._core.values import encode
from ._anthropic_format import Conversation
from ._arguments import read_arguments
from ._dialects import Dialect
from ._model import ModelReply, ModelRequest, ModelStream
from ._prices import Extras, Price
from ._provider import ApiKey, Provider, with_options
from ._reasoning import AnswerWriter, split_reasoning
from ._rendering import Plan

USUAL_OUTPUT = 16_000
_LARGEST_OUTPUT = 128_000
_FIVE_MINUTES = {"type": "ephemeral"}
_MAX_PAUSES = 5
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class MessagesReader:
    """One response, put together from its events."""

    def __init__(self, stream: ModelStream, costed: Callable[[Usage, Extras], Usage]) -> None:
        self.blocks: dict[int, dict[str, Any]] = {}
        self.stop: dict[str, Any] = {}
        self.ended = self.is_busy = False
        self._stream, self._costed, self._spent = stream, costed, stream.usage
        self._writer = AnswerWriter(stream)
        self._counts: dict[str, Any] = {}

    def take(self, event: Mapping[str, Any]) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            block, delta = self.blocks[event["index"]], event["delta"]
            if name := _DELTA_FIELDS.get(delta["type"]):
                block[name] = (block.get(name) or "") + delta[name]
                if name == "text":
                    self._writer.write(delta[name])
        elif kind == "content_block_start":
            block = self.blocks[event["index"]] = event["content_block"]
            self.is_busy = block["type"] != "text"
            self._writer.write(block.get("text", ""))
        elif kind == "content_block_stop":
            self.is_busy = False
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self.stop = event["delta"]
            self._count(event.get("usage"))
        elif kind == "message_stop":
            self.ended = True

    def _count(self, new: Mapping[str, Any] | None) -> None:
        counts = self._counts
        counts.update({name: count for name, count in (new or {}).items() if count is not None})
        usage = Usage(
            input_tokens=counts.get("input_tokens", 0),
            output_tokens=counts.get("output_tokens", 0),
            cache_read_tokens=counts.get("cache_read_input_tokens", 0),
            cache_write_tokens=counts.get("cache_creation_input_tokens", 0),
        )
        for_an_hour = counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or 0
        searches = counts.get("server_tool_use", {}).get("web_search_requests") or 0
        extras = Extras(min(for_an_hour, usage.cache_write_tokens), searches)
        self._stream.usage = self._spent + self._costed(usage, extras)


class Anthropic(Provider):
    """A Claude model.

    Args:
        name: Such as "claude-opus-5-5".
        base_url: Defaults to `ANTHROPIC_BASE_URL`, or else Anthropic's own.
        api_key: The key, or a function of the state that gives it. Defaults to `ANTHROPIC_API_KEY`.
        max_tokens: Room for an answer, thinking included. It doubles, twice, for one that is cut.
        cache: Whether to use prompt caching.
        max_concurrent: Calls at once in one daemon; the rest queue.
        price: For a model that the price list lacks or gets wrong.
        options: More fields for each request, such as `{"output_config": {"effort": "low"}}`.
            Its `tools` are added to the agent's, and its `cache_control` is used for every mark.
        id: Tells it from other objects of its name, so that a run which chose it finds it again.
    """

    _sdk_name = _price_list = "anthropic"
    _key_hint = "ANTHROPIC_API_KEY"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        max_tokens: int = USUAL_OUTPUT,
        cache: bool = True,
        max_concurrent: int | None = None,
        price: Price | None = None,
        options: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> None:
        super().__init__(name, base_url, api_key, max_tokens, max_concurrent, price, options, id)
        # The two marks must agree: a one-hour mark may not follow a five-minute one.
        mark = self._options.pop("cache_control", _FIVE_MINUTES if cache else None)
        self._cache = {"cache_control": mark} if mark else {}

    def _credentials(self) -> dict[str, Any]:
        if key := self._api_key or env("ANTHROPIC_API_KEY", None):
            return {"api_key": key}
        if token := env("ANTHROPIC_AUTH_TOKEN", None):
            return {"auth_token": token}
        raise SetupError(f"The model {self.name} needs a key. {unset('ANTHROPIC_API_KEY')}")

    def check(self) -> None:
        """Raise `SetupError` if a key or another setting is missing. Nothing is sent."""
        self._credentials()

    def _make_client(self, http_client: Any) -> Any:
        from anthropic import AsyncAnthropic

        credentials = self._credentials()
        base_url = self._base_url or env("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
        return AsyncAnthropic(
            base_url=base_url, max_retries=0, http_client=http_client, **credentials
        )

    def _first_plan(self) -> Plan:
        # Other models' servers speak this API too, and some skip a document without a word.
        return Plan(self.name, Dialect(api="messages", takes_pdf_files="claude" in self.name))

    def _rendering(self, plan: Plan, request: ModelRequest) -> Conversation:
        return Conversation(plan, request)

    async def _post(self, body: dict[str, Any], reader: MessagesReader, timeout: float) -> None:
        await self._stream("/v1/messages", body, reader, timeout)

    def _body(self, conversation: Conversation, room: int) -> dict[str, Any]:
        dialect, messages = conversation.plan.dialect, conversation.messages
        body = {"model": self.name, "max_tokens": room, "stream": True, "messages": messages}
        if dialect.takes_automatic_caching:
            body |= self._cache
        elif self._cache:
            last = msgspec.json.decode(messages[-1])
            last["content"][-1] |= self._cache
            body["messages"] = [*messages[:-1], Raw(encode(last))]
        if conversation.tools:
            # Otherwise each argument is held back until it is whole, which may take minutes.
            eager = {"eager_input_streaming": True} if dialect.streams_arguments else {}
            body["tools"] = [{**tool, **eager} for tool in conversation.tools]
        if conversation.system:  # marked too, since every instance of an agent starts with it
            body["system"] = [{**conversation.system[0], **self._cache}]
        return with_options(body, self._options)

    async def _send(
        self, conversation: Conversation, request: ModelRequest, stream: ModelStream
    ) -> ModelReply:
        room = max(request.max_tokens or 0, self._max_tokens or USUAL_OUTPUT)
        blocks: list[dict[str, Any]] = []
        unreadable: dict[int, str] = {}
        for _ in range(_MAX_PAUSES + 1):
            body, reader = self._body(conversation, room), MessagesReader(stream, self._costed)
            if blocks:
                paused = Raw(encode({"role": "assistant", "content": blocks}))
                body["messages"] = [*body["messages"], paused]
            await self._post(body, reader, request.timeout)
            reason = self._stop_reason(reader, room)
            for block in reader.blocks.values():
                if block["type"] == "text":
                    block["text"] = split_reasoning(block["text"])[1]
                elif raw := block.pop("partial_json", None):
                    block["input"] = args = read_arguments(raw)
                    if args is None:
                        block["input"] = {}
                    if args is None and block["type"] == "tool_use":
                        unreadable[sum(each["type"] == "tool_use" for each in blocks)] = raw
                blocks.append(block)
            if reason != "pause_turn":
                answer = conversation.answer(blocks)
                return ModelReply(answer, stop_reason=reason, unreadable=unreadable)
        raise ModelError(f"{self.name} paused its turn {_MAX_PAUSES + 1} times.", kind="pause_turn")

    def _stop_reason(self, reader: MessagesReader, room: int) -> str:
        """The reason, if it is one that leaves the answer whole."""
        match reason := reader.stop.get("stop_reason") if reader.ended else None:
            case "end_turn" | "stop_sequence" | "tool_use" | "pause_turn":
                return str(reason)
            case None:
                raise self._cut_short()
            case "max_tokens":
                raise self._out_of_room(room, min(2 * room, _LARGEST_OUTPUT))
            case "refusal":
                raise self._refusal((reader.stop.get("stop_details") or {}).get("category"))
            case "model_context_window_exceeded":
                message = f"{self.name} ran out of context window. Shorten the transcript."
                raise ModelError(message, kind="context_overflow")
        raise ModelError(
            f"{self.name} stopped with {reason!r}, so its answer was discarded.",
            kind=str(reason),
            retryable=reason == "schema_enforcement_failed",
        )
