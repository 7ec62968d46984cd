"""A transcript as Anthropic's Messages API takes it.

A thinking block is signed over the system prompt, the tools and all that comes before it, and the
API refuses one whose past has been edited. So an answer with thinking keeps, in `native`, a digest
of the request as it stood at the end of that answer. Its thinking is sent again only while the
request still has that digest, which holds no longer after any edit, a hook's or a deploy's.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

from .._core.messages import Content, Message, Part, ToolCall
from .._core.values import encode
from ._model import ModelRequest
from ._rendering import CONTINUED, NO_OUTPUT, Plan, Rendering

Block = Mapping[str, Any]
NATIVE = "anthropic"


def _text(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _blocks(content: Content) -> list[Block]:
    return _text(content) if isinstance(content, str) else [_block(part) for part in content]


def _block(part: Part) -> Block:
    if file := part.get("pdf"):
        source = {"type": "base64", "media_type": "application/pdf", "data": file["data"]}
        return {"type": "document", "source": source, "title": file["name"] or None}
    if part["type"] == "image":
        return {"type": "image", "source": {**part, "type": "url" if "url" in part else "base64"}}
    return part


def _tool_use(call: ToolCall) -> Block:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}


def _tool_result(message: Message, content: Content) -> Block:
    blocks = _blocks(content) or _text(NO_OUTPUT)
    plain = len(blocks) == 1 and blocks[0]["type"] == "text"
    block = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    error = {"is_error": True} if message.is_error else {}
    return {**block, "content": blocks[0]["text"] if plain else blocks, **error}


def _as_answered(message: Message, layout: Sequence[Any]) -> list[Block]:
    """The answer's blocks in their own order. A number stands for so much text, None for a call."""
    blocks: list[Block] = []
    text, calls = message.text, list(message.tool_calls)
    for item in layout:
        if item is None:
            blocks += [_tool_use(calls.pop(0))] if calls else []
        elif isinstance(item, int):
            blocks, text = blocks + _text(text[:item]), text[item:]
        else:
            blocks.append(item)
    return [*blocks, *_text(text), *map(_tool_use, calls)]


class Conversation(Rendering):
    def __init__(self, plan: Plan, request: ModelRequest) -> None:
        self.system = _text(request.system)
        self.tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
        self._digest = hashlib.sha256(encode([self.system, self.tools]))
        super().__init__(plan, basis=self._digest.digest())

    def _omitted(self, message: Message) -> Mapping[str, Any] | None:
        if "reset" in message.native.get(NATIVE, ()):  # as version 0.1 stored it
            return {"replay": True, "media": ()}
        return super()._omitted(message)

    def _add(self, message: Message) -> None:
        if message.role == "assistant":
            self._close()
            self._open = {"role": "assistant", "content": self._assistant(message)}
            return
        if message.role == "tool":
            blocks = [_tool_result(message, self._content(message))]
        else:
            blocks = _blocks(self._content(message)) or _text(CONTINUED)
        if self._open and self._open["role"] == "user":
            blocks = self._open["content"] + blocks
        else:
            self._close()
        self._open = {"role": "user", "content": blocks}

    def _assistant(self, message: Message) -> list[Block]:
        native = message.native.get(NATIVE, ())
        if "layout" in native and self._may_replay:
            blocks = _as_answered(message, native["layout"])
            if self._digest_with(blocks) == native["digest"]:
                self.has_replay = True
                return blocks
        return [*_text(message.text), *map(_tool_use, message.tool_calls)] or _text(NO_OUTPUT)

    def _append(self, encoded: bytes) -> None:
        super()._append(encoded)
        self._digest.update(encoded)

    def _copy(self) -> Self:
        other = super()._copy()
        other._digest = self._digest.copy()
        return other

    def _digest_with(self, answer: Sequence[Block]) -> str:
        digest = self._digest.copy()
        digest.update(encode(answer))
        return digest.hexdigest()[:32]

    def answer(self, blocks: Sequence[Block]) -> Message:
        """The message for the blocks that the model gave in reply to this conversation."""
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            ToolCall(block["name"], args=block["input"], id=block["id"])
            for block in blocks
            if block["type"] == "tool_use"
        ]
        message = Message("assistant", content=text, tool_calls=calls)
        if all(block["type"] in ("text", "tool_use") for block in blocks):
            return message
        layout = [
            len(b["text"]) if b["type"] == "text" else None if b["type"] == "tool_use" else b
            for b in blocks
        ]
        native = {"layout": layout, "digest": self._digest_with(_as_answered(message, layout))}
        return Message("assistant", content=text, tool_calls=calls, native={NATIVE: native})
