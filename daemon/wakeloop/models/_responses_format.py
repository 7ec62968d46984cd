"""A transcript as OpenAI's Responses API takes it, and its streamed answer as a message.

Nothing is stored at the server. An answer's output items are its replay: reasoning goes back
encrypted, each piece before the item that it led to.
"""

from collections.abc import Mapping
from typing import Any

from .._core.messages import Content, Message, Part, ToolCall
from .._core.usage import Usage
from .._core.values import encode
from ._arguments import read_arguments
from ._chat_format import unique_id
from ._events import ErrorEvent
from ._media import url_of
from ._model import ModelReply, ModelRequest, ModelStream
from ._reasoning import AnswerWriter, split_reasoning
from ._rendering import CONTINUED, NO_OUTPUT, Plan, Rendering, valid_name

Item = Mapping[str, Any]

_LEAST_ROOM = 16
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def _part(part: Part) -> Item:
    if "pdf" in part:
        name = part["pdf"]["name"].removesuffix(".pdf") + ".pdf"  # the type is read from the name
        return {"type": "input_file", "filename": name, "file_data": url_of(part)}
    if part["type"] == "image":
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    return {"type": "input_text", "text": part["text"]}


def _input(content: Content, prefix: str = "") -> str | list[Item]:
    if isinstance(content, str):
        return prefix + (content.strip() and content)
    parts = [_part(part) for part in content]
    if all(part["type"] == "input_text" for part in parts):
        return prefix + "\n".join(part["text"] for part in parts)
    return [{"type": "input_text", "text": prefix}, *parts] if prefix else parts


def _call(call: ToolCall) -> Item:
    arguments = encode(call.args).decode()
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": valid_name(call.name),
        "arguments": arguments,
    }


def _said(text: str) -> Item:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content}


def as_responses_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options that were written for Chat Completions, as Responses takes them."""
    moved: dict[str, Any] = {}
    for name, value in options.items():
        match name, value:
            case "reasoning_effort", _:
                name, value = "reasoning", {"effort": value}
            case "verbosity", _:
                name, value = "text", {"verbosity": value}
            case "response_format", {"type": kind}:
                name, value = "text", {"format": {"type": kind, **value.get("json_schema", {})}}
            case "tool_choice", {"function": function}:
                value = {"type": "function", **function}
            case "tools", [*tools]:
                value = [
                    {**t["function"], "type": "function"} if "function" in t else t for t in tools
                ]
            case "max_tokens" | "max_completion_tokens", _:
                name = "max_output_tokens"
        moved[name] = {**moved[name], **value} if isinstance(moved.get(name), dict) else value
    return moved


class Responses(Rendering):
    """The items of a request's `input`."""

    path = "/responses"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._sent_ids: dict[str | None, str] = {}  # of the latest answer's calls

    def body(self, request: ModelRequest, room: int | None) -> dict[str, Any]:
        body: dict[str, Any] = {"input": self.messages, "store": False}
        if self.plan.dialect.encrypts_reasoning:
            body["include"] = ["reasoning.encrypted_content"]
        if request.system.strip():
            body["instructions"] = request.system
        if room:
            body["max_output_tokens"] = max(room, _LEAST_ROOM)
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.schema,
                    "strict": False,  # or every parameter would be required
                }
                for tool in request.tools
            ]
        return body

    def reader(self, stream: ModelStream) -> "ResponsesReader":
        return ResponsesReader(self, stream)

    def _add(self, message: Message) -> None:
        items: list[Item]
        if message.role == "assistant":
            items = self._answer(message)
        elif message.role == "user":
            items = [{"role": "user", "content": _input(self._content(message)) or CONTINUED}]
        else:
            id = self._sent_ids.get(message.tool_call_id)
            output = _input(self._content(message), "Error: " * message.is_error) or NO_OUTPUT
            items = [{"type": "function_call_output", "call_id": id, "output": output}]
        for item in items:
            self._close()
            self._open = item

    def _answer(self, message: Message) -> list[Item]:
        calls = [_call(call) for call in message.tool_calls]
        items: list[Item] = list(self._replay(message).get("items", ()))
        places = [n for n, item in enumerate(items) if item["type"] == "function_call"]
        if items and len(places) == len(calls):
            for place, call in zip(places, calls, strict=True):
                items[place] = {**call, **items[place]}
        else:  # there is none, or a hook has changed the calls
            items = [_said(message.text or NO_OUTPUT)] if message.text or not calls else []
            items += calls
        sent = (item["call_id"] for item in items if item["type"] == "function_call")
        self._sent_ids = dict(zip((call.id for call in message.tool_calls), sent, strict=True))
        return items


class ResponsesReader:
    """One response, from its events. `finish_reason` is in the words of Chat Completions."""

    def __init__(self, responses: Responses, stream: ModelStream) -> None:
        self.text = self.refusal = ""
        self.finish_reason: str | None = None
        self.counts: Mapping[str, Any] = {}
        self.is_busy = False
        self._responses, self._writer = responses, AnswerWriter(stream)
        self._items: list[Item] = []

    def take(self, event: Mapping[str, Any]) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self.text += event["delta"]
            self._writer.write(event["delta"])
        elif kind == "response.output_item.added":
            self.is_busy = event["item"]["type"] != "message"
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            self.is_busy = False
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._end(kind, event["response"])
        elif "choices" in event:
            raise ErrorEvent({"code": 501, "message": "It answered as Chat Completions does"})

    def _end(self, kind: str, response: Mapping[str, Any]) -> None:
        self.counts = response.get("usage") or {}
        if kind == "response.failed":
            raise ErrorEvent(response.get("error"))
        self._items = response.get("output") or self._items
        parts = [part for item in self._messages() for part in item["content"]]
        self.refusal = "".join(part.get("refusal") or "" for part in parts)
        if kind == "response.incomplete" or response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason", "")
            self.finish_reason = _FINISH_REASONS.get(reason, "error")
        else:
            self.finish_reason = "stop"

    def _messages(self) -> list[Item]:
        return [item for item in self._items if item["type"] == "message"]

    @property
    def usage(self) -> Usage | None:
        if not self.counts:
            return None
        details = self.counts.get("input_tokens_details") or {}
        read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        return Usage(
            input_tokens=max(0, (self.counts.get("input_tokens") or 0) - read - written),
            output_tokens=self.counts.get("output_tokens") or 0,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

    def reply(self) -> ModelReply:
        calls: list[ToolCall] = []
        unreadable = {}
        for item in self._items:
            if item["type"] == "function_call":
                if (args := read_arguments(raw := item.get("arguments") or "")) is None:
                    unreadable[len(calls)] = raw
                id = unique_id(item.get("call_id") or "")
                calls.append(ToolCall(item["name"], args=args or {}, id=id))
        # A model may remark on its work before it answers. The remarks are not the answer.
        messages = self._messages()
        messages = [each for each in messages if each.get("phase") == "final_answer"] or messages
        texts = ("".join(part.get("text") or "" for part in each["content"]) for each in messages)
        text = split_reasoning("\n\n".join(texts) or self.text)[1]
        native = self._responses.native_with(text, {"items": self._to_replay(text)})
        message = Message("assistant", content=text, tool_calls=calls, native=native)
        reason = "tool_use" if calls else "end_turn"
        return ModelReply(message, stop_reason=reason, unreadable=unreadable)

    def _to_replay(self, text: str) -> list[Item]:
        items: list[Item] = []
        for item in self._items:
            if item["type"] == "function_call":  # the transcript has its name and its arguments
                names = ("type", "id", "call_id")
                items.append({name: item[name] for name in names if item.get(name)})
            elif item["type"] != "reasoning":
                items.append(item)
            elif item.get("encrypted_content") or item.get("content"):
                items.append({k: v for k, v in item.items() if v is not None and k != "status"})
            else:  # the server would look for it by its id, and for the others' reasoning by theirs
                return []
        while items and items[-1]["type"] == "reasoning":  # refused, with nothing after it
            items.pop()
        return items if self._messages() or not text else []
