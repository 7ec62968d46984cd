"""A transcript as Anthropic's Messages API takes it.

A thinking block is signed over the system prompt, the tools and all that comes before it, and the
API refuses one whose past has been edited. So an answer with thinking keeps, in `native`, a digest
of the request as it stood at the end of that answer. Its thinking is sent again only while the
request still has that digest, which holds no longer after any edit, a hook's or a deploy's.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.messages import Content, Message, ToolCall
from .._core.values import encode
from ._model import ModelRequest
from ._provider import CONTINUED, NO_OUTPUT

Block = Mapping[str, Any]
NATIVE = "anthropic"


def _text(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _content(content: Content) -> list[Block]:
    if isinstance(content, str):
        return _text(content)
    blocks: list[Block] = []
    for part in content:
        if part["type"] == "text":
            blocks += _text(part["text"])
        else:
            source = {**part, "type": "url" if "url" in part else "base64"}
            blocks.append({"type": "image", "source": source})
    return blocks


def _tool_use(call: ToolCall) -> Block:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}


def _tool_result(message: Message) -> Block:
    blocks = _content(message.content) or _text(NO_OUTPUT)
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


class Conversation:
    def __init__(self, request: ModelRequest, *, with_thinking: bool = True) -> None:
        self.system = _text(request.system)
        self.tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
        self.messages: list[dict[str, Any]] = []
        self.has_thinking = False
        self._with_thinking = with_thinking
        self._digest = hashlib.sha256(encode([self.system, self.tools]))
        self._undigested: list[tuple[str, Block]] = []

        messages = list(request.messages)
        resets = (n for n, m in enumerate(messages) if m.native.get(NATIVE, {}).get("reset"))
        first_thinker = max(resets, default=0) if with_thinking else len(messages)
        if not messages or messages[0].role != "user":
            self.add("user", _text(CONTINUED))
        for number, message in enumerate(messages):
            if message.role == "assistant":
                self.add("assistant", self._assistant(message, number >= first_thinker))
            elif message.role == "tool":
                self.add("user", [_tool_result(message)])
            else:
                self.add("user", _content(message.content) or _text(CONTINUED))
        if self.messages[-1]["role"] == "assistant":
            self.add("user", _text(CONTINUED))

    def add(self, role: str, blocks: Sequence[Block]) -> None:
        if self.messages and self.messages[-1]["role"] == role:
            self.messages[-1]["content"] += blocks
        elif blocks:
            self.messages.append({"role": role, "content": list(blocks)})
        self._undigested += [(role, block) for block in blocks]

    def _digest_with(self, answer: Sequence[Block]) -> str:
        for item in self._undigested:
            self._digest.update(encode(item))
        self._undigested.clear()
        digest = self._digest.copy()
        digest.update(encode(answer))
        return digest.hexdigest()[:32]

    def _assistant(self, message: Message, may_think: bool) -> list[Block]:
        native = message.native.get(NATIVE, {})
        if may_think and "layout" in native:
            blocks = _as_answered(message, native["layout"])
            if self._digest_with(blocks) == native["digest"]:
                self.has_thinking = True
                return blocks
        return [*_text(message.text), *map(_tool_use, message.tool_calls)]

    def answer(self, blocks: Sequence[Block]) -> Message:
        """The message for the blocks that the model gave in reply to this conversation."""
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            ToolCall(block["name"], args=block["input"], id=block["id"])
            for block in blocks
            if block["type"] == "tool_use"
        ]
        message = Message("assistant", content=text, tool_calls=calls)
        # Once the API has refused the earlier thinking, it stays out of every later request.
        native: dict[str, Any] = {} if self._with_thinking else {"reset": True}
        if any(block["type"] not in ("text", "tool_use") for block in blocks):
            native["layout"] = [
                len(b["text"]) if b["type"] == "text" else None if b["type"] == "tool_use" else b
                for b in blocks
            ]
            native["digest"] = self._digest_with(_as_answered(message, native["layout"]))
        if not native:
            return message
        return Message("assistant", content=text, tool_calls=calls, native={NATIVE: native})
