"""A transcript as the Chat Completions API takes it, and its streamed answer as a message."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from .._core.messages import Content, Message, Part, ToolCall
from .._core.usage import Usage
from .._core.values import encode
from ._arguments import read_arguments, split_arguments
from ._media import url_of
from ._model import ModelReply, ModelRequest, ModelStream
from ._reasoning import AnswerWriter, split_reasoning
from ._rendering import CONTINUED, NO_OUTPUT, Plan, Rendering

# Local servers number their calls from "call_0" in every answer, while tools use the id as an
# idempotency key. A short id therefore gets a random tail, which the server is spared where it can
# be, since some accept only the form that they gave.
_SHORTEST_RANDOM_ID = 16
_TAIL = re.compile(r"--[0-9a-f]{20}$")
_STORABLE_ID = re.compile(r"[a-zA-Z0-9_-]{0,64}")
_SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")

_FIELD_TO_REPLAY = re.compile(r"reason|think|thought|signature|extra_content|provider_specific")
_USUAL_CALL_FIELDS = ("index", "id", "type", "function")
# What Google documents for a call that another model or a hook made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def unique_id(id: str) -> str:
    return f"{id}--{secrets.token_hex(10)}" if 0 < len(id) < _SHORTEST_RANDOM_ID else id


def _part(part: Part) -> Mapping[str, Any]:
    if part["type"] == "text":
        return part
    return {"type": "image_url", "image_url": {"url": url_of(part)}}


def _user(content: Content) -> dict[str, Any]:
    if not isinstance(content, str):
        if any(part["type"] == "image" for part in content):
            return {"role": "user", "content": [_part(part) for part in content]}
        content = "\n".join(part["text"] for part in content)  # some servers take no lists
    return {"role": "user", "content": content}


def _joined(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Many chat templates refuse two messages of a user in a row."""
    contents = [message["content"] for message in (first, second) if message["content"]]
    if all(isinstance(content, str) for content in contents):
        return {"role": "user", "content": "\n\n".join(contents)}
    listed = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return {"role": "user", "content": [part for parts in listed for part in parts]}


class Chat(Rendering):
    """The messages after the system's.

    An answer's replay has the message's own `fields`, those of each of its `calls`, and the
    reasoning that came in its content, as `tagged` text or as `thinking` parts.
    """

    path = "/chat/completions"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._sent_ids: dict[str | None, str] = {}  # of the latest answer's calls
        self._taken_ids: set[str] = set()
        self._images: tuple[Part, ...] = ()  # only a user's message can carry a result's images

    def body(self, request: ModelRequest, room: int | None) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": self.messages}
        if request.system.strip():
            system = Raw(encode({"role": "system", "content": request.system}))
            body["messages"] = [system, *self.messages]
        if self.plan.dialect.takes_stream_options:
            body["stream_options"] = {"include_usage": True}
        if room:
            body[self.plan.dialect.max_tokens_field] = room
        if request.tools:
            functions = (
                {"name": tool.name, "description": tool.description, "parameters": tool.schema}
                for tool in request.tools
            )
            body["tools"] = [{"type": "function", "function": each} for each in functions]
        return body

    def reader(self, stream: ModelStream) -> "ChatReader":
        return ChatReader(self, stream)

    def _add(self, message: Message) -> None:
        if message.role == "tool":
            self._close()
            self._open = self._result(message)
            return
        self._show_images()
        if message.role == "user":
            self._add_user(self._content(message))
        else:
            self._close()
            self._open = self._answer(message)

    def _end(self) -> None:
        self._show_images()
        super()._end()

    def _show_images(self) -> None:
        if self._images:
            self._add_user(self._images)
            self._images = ()

    def _add_user(self, content: Content) -> None:
        last_role = self._open and self._open["role"]
        if self._open and last_role == "user":
            self._open = _joined(self._open, _user(content))
            return
        self._close()
        if last_role == "tool" and not self.plan.dialect.takes_user_after_tool:
            self._append(encode(self._as_required({"role": "assistant", "content": CONTINUED})))
        self._open = _user(content)

    def _result(self, message: Message) -> dict[str, Any]:
        if not isinstance(text := self._content(message), str):
            self._images += tuple(part for part in text if part["type"] == "image")
            text = "\n".join(part["text"] for part in text if part["type"] == "text")
        text = "Error: " * message.is_error + (text.strip() and text)
        id = self._sent_ids.get(message.tool_call_id)
        return {"role": "tool", "tool_call_id": id, "content": text or NO_OUTPUT}

    def _replay(self, answer: Message) -> Mapping[str, Any]:
        old = answer.native.get("openai")  # as version 0.1 stored it
        if old and self._may_replay and self.plan.origin.endswith(f" {old['model']}"):
            self.has_replay = True
            return {"fields": {"reasoning_details": old["reasoning_details"]}}
        return super()._replay(answer)

    def _answer(self, message: Message) -> dict[str, Any]:
        replay = self._replay(message) if message.native else {}
        content: Any = replay.get("tagged", "") + message.text
        if thinking := replay.get("thinking"):
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
            content = [thought, *([{"type": "text", "text": content}] if content else [])]
        answer = {"role": "assistant", "content": content, **replay.get("fields", {})}
        if message.tool_calls:
            own_fields = replay.get("calls", ())
            if len(own_fields) != len(message.tool_calls):  # none, or a hook has changed the calls
                own_fields = [{}] * len(message.tool_calls)
            self._sent_ids = {}
            answer["tool_calls"] = list(map(self._call, message.tool_calls, own_fields))
        return self._as_required(answer)

    def _as_required(self, answer: dict[str, Any]) -> dict[str, Any]:
        """With stand-ins for what the server insists on, in an answer that is not its own."""
        if self.plan.dialect.needs_reasoning_content:
            answer.setdefault("reasoning_content", " ")
        if self.plan.dialect.needs_thought_signatures and "tool_calls" in answer:
            answer["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)
        return answer

    def _call(self, call: ToolCall, own_fields: Mapping[str, Any]) -> dict[str, Any]:
        id = own_fields.get("id")
        if not id or id in self._sent_ids.values():
            bare = _TAIL.sub("", call.id)
            id = call.id if bare in self._taken_ids else bare
            self._taken_ids.add(bare)
        if self.plan.dialect.needs_short_call_ids and not _SHORT_ID.fullmatch(id):
            id = hashlib.sha256(call.id.encode()).hexdigest()[:9]
        self._sent_ids[call.id] = id
        function = {"name": call.name, "arguments": encode(call.args).decode()}
        return {**own_fields, "id": id, "type": "function", "function": function}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: str = ""
    own_fields: dict[str, Any] = field(default_factory=dict)


class ChatReader:
    """One response, put together from its chunks. Servers differ in what they leave out."""

    def __init__(self, chat: Chat, stream: ModelStream) -> None:
        self.text = self.refusal = ""
        self.finish_reason: str | None = None
        self.counts: Mapping[str, Any] = {}
        self.is_busy = False
        self._chat, self._writer = chat, AnswerWriter(stream)
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._thinking = ""
        self._fields: dict[str, Any] = {}

    def take(self, chunk: Mapping[str, Any]) -> None:
        self.counts = chunk.get("usage") or self.counts
        for choice in (chunk.get("choices") or [])[:1]:
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            for name, value in (choice.get("delta") or {}).items():
                if value is None:
                    continue
                if name == "content":
                    self._take_content(value)
                elif name == "tool_calls":
                    for piece in value:
                        self._take_call(piece)
                elif name == "refusal":
                    self.refusal += value
                elif _FIELD_TO_REPLAY.search(name):
                    self._fields[name] = _merged(self._fields.get(name), value)

    def _take_content(self, content: Any) -> None:
        if isinstance(content, str):
            self.text += content
            self._writer.write(content)
            return
        for part in content:
            if isinstance(part, str) or part.get("type") == "text":
                self._take_content(_text_in(part))
            elif part.get("type") == "thinking":
                self._thinking += _text_in(part.get("thinking") or "")

    def _take_call(self, piece: Mapping[str, Any]) -> None:
        function = piece.get("function") or {}
        id, name = piece.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments") or ""
        call = self._by_index.get(piece.get("index"))
        if call is None and not name and self._calls and piece.get("index") is None:
            call = self._calls[-1]
        # Some servers give every call index 0, or none: a name then marks the start of the next.
        if call is None or (
            name and call.name and (id != call.id if id else _is_whole(call.arguments))
        ):
            call = self._by_index[piece.get("index")] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        call.arguments += arguments if isinstance(arguments, str) else encode(arguments).decode()
        for key, value in piece.items():
            if value and key not in _USUAL_CALL_FIELDS:
                call.own_fields[key] = value
        self.is_busy = not call.arguments.endswith("}")

    @property
    def usage(self) -> Usage | None:
        if not self.counts:
            return None
        details = self.counts.get("prompt_tokens_details") or {}
        read = details.get("cached_tokens") or self.counts.get("prompt_cache_hit_tokens") or 0
        written = details.get("cache_write_tokens") or 0
        prompt = self.counts.get("prompt_tokens") or 0
        # Gemini counts its reasoning in the total alone.
        beyond_prompt = (self.counts.get("total_tokens") or 0) - prompt
        return Usage(
            input_tokens=max(0, prompt - read - written),
            output_tokens=max(self.counts.get("completion_tokens") or 0, beyond_prompt),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

    def reply(self) -> ModelReply:
        calls: list[ToolCall] = []
        unreadable, own_fields = {}, []
        for call in self._calls:
            own = call.own_fields | ({} if _STORABLE_ID.fullmatch(call.id) else {"id": call.id})
            id = unique_id(call.id)
            for args in _each_arguments(call.arguments):
                if args is None:
                    unreadable[len(calls)] = call.arguments
                calls.append(ToolCall(call.name, args=args or {}, id=id))
                own_fields.append(own)
                id, own = "", {}  # the engine gives an id to a call that has none
        if self._fields.get("reasoning_details"):
            self._fields.pop("reasoning", None)  # the same text again
        tagged, text = split_reasoning(self.text)
        replay = {
            "fields": {k: v for k, v in self._fields.items() if v or (calls and v == "")},
            "calls": any(own_fields) and own_fields,
            "tagged": calls and tagged,  # models want it back only within a tool loop
            "thinking": self._thinking,
        }
        native = self._chat.native_with(text, replay)
        message = Message("assistant", content=text, tool_calls=calls, native=native)
        reason = "tool_use" if calls else "end_turn"  # some say "stop" beside calls
        return ModelReply(message, stop_reason=reason, unreadable=unreadable)


def _each_arguments(text: str) -> list[Mapping[str, Any] | None]:
    if (args := read_arguments(text)) is not None:
        return [args]
    return [read_arguments(each) for each in split_arguments(text)]


def _is_whole(arguments: str) -> bool:
    return bool(arguments.strip()) and read_arguments(arguments) is not None


def _text_in(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_in, content))
    return content if isinstance(content, str) else content.get("text") or ""


def _merged(so_far: Any, piece: Any) -> Any:
    """A field that streams in pieces must go back whole."""
    if isinstance(piece, str) and isinstance(so_far, str):
        return so_far + piece
    if isinstance(piece, dict) and isinstance(so_far, dict):
        return so_far | piece
    if not isinstance(piece, list):
        return piece
    blocks = so_far if isinstance(so_far, list) else []
    for block in piece:
        if blocks and (name := _continued_text(blocks[-1], block)):
            text = (blocks[-1].get(name) or "") + (block.get(name) or "")
            blocks[-1].update({key: value for key, value in block.items() if value}, **{name: text})
        else:
            blocks.append(block)
    return blocks


def _continued_text(last: Any, block: Any) -> str | None:
    """The field in which a block of reasoning goes on from the last one, if it does."""
    if not (isinstance(last, dict) and isinstance(block, dict)):
        return None
    if any(last.get(each) != block.get(each) for each in ("type", "index")):
        return None
    fields = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
    return fields.get(block.get("type", ""))
