"""What a transcript is made of."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr

from .pdfs import pdf as pdf
from .pdfs import text_with_pdf
from .spelling import suggest
from .values import NO_ITEMS, NO_KEYS, Frozen, FrozenDict, as_json, clean, encode, frozen_list, thaw

Role = Literal["user", "assistant", "tool"]
Part = Mapping[str, Any]
Content = str | Sequence[Part]

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1500
_IMAGE_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"RIFF....WEBP": "image/webp",
}


def _is_ascii_or_none(value: object) -> bool:
    return value is None or (type(value) is str and value.isascii())


# A struct's `kw_only` covers its own fields, so the one positional field lives in a base.
class _Named(Frozen):
    name: str


class ToolSpec(_Named, kw_only=True):
    """A tool as the model sees it. `agent` names the sub-agent behind it, if there is one."""

    description: str = ""
    schema: Mapping[str, Any] = FrozenDict(type="object", properties=NO_KEYS)
    agent: str | None = None

    def __post_init__(self) -> None:
        if not (_is_ascii_or_none(self.agent) and isinstance(self.schema, Mapping)):
            raise TypeError("A ToolSpec's schema is a dict, and its agent is a name or None.")
        force_setattr(self, "description", clean(self.description))
        force_setattr(self, "schema", as_json(self.schema))


class ToolCall(_Named, kw_only=True):
    """A request to run a tool.

    `reason` says why it is held. `since` is the commit in which it was last held, rewritten or
    started: an approval or a result counts only for that very form of the call.
    """

    args: Mapping[str, Any] = NO_KEYS
    id: str = ""
    state: Literal["proposed", "held", "approved", "started"] = "proposed"
    reason: str | None = None
    since: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.id, str):
            raise TypeError("A ToolCall's name and id are strings.")
        if not self.name.isascii():
            force_setattr(self, "name", clean(self.name))
        if type(self.args) is not FrozenDict:
            if not isinstance(self.args, (dict, Mapping)):
                raise TypeError(f"A ToolCall's args are a dict, not {type(self.args).__name__}.")
            force_setattr(self, "args", as_json(self.args))


_CALLS = list[ToolCall]


class _Spoken(Frozen):
    role: Role


class Message(_Spoken, kw_only=True):
    """One entry of a transcript.

    `content` is text, or a list of text, image and PDF parts. A `hidden` message goes to the model
    but is left out of chat views. `native` is a provider's own data, such as signed thinking.

    It is read-only. For a changed copy, use `msgspec.structs.replace(message, content=...)`.
    """

    content: Content = ""
    tool_calls: Sequence[ToolCall] = NO_ITEMS
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False
    hidden: bool = False
    native: Mapping[str, Any] = NO_KEYS

    def __post_init__(self) -> None:
        if self.role not in ("user", "assistant", "tool"):
            raise ValueError(
                f"A message's role is 'user', 'assistant' or 'tool', not {self.role!r}. "
                "For standing instructions, use Patch(sections={'name': text})."
            )
        if type(self.content) is not str or not self.content.isascii():
            force_setattr(self, "content", as_content(self.content))
        if self.tool_calls is not NO_ITEMS:
            calls = msgspec.convert(list(self.tool_calls or ()), _CALLS)
            if calls and self.role != "assistant":
                raise ValueError("Only an assistant message can have tool_calls.")
            force_setattr(self, "tool_calls", frozen_list(calls))
        if self.native is not NO_KEYS:
            force_setattr(self, "native", as_json(self.native))

    @property
    def text(self) -> str:
        """The content without its images."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part["text"] for part in self.content if part["type"] == "text")


def image(source: bytes | str) -> Part:
    """An image part, from the bytes of a PNG, JPEG, GIF or WebP file, or from its URL."""
    if isinstance(source, bytes):
        for signature, media_type in _IMAGE_SIGNATURES.items():
            if re.match(signature, source, re.DOTALL):
                data = base64.b64encode(source).decode()
                return FrozenDict(type="image", media_type=media_type, data=data)
        raise ValueError("Models read PNG, JPEG, GIF and WebP images. Convert this one first.")
    if source.startswith("data:"):
        return image(base64.b64decode(source.partition(",")[2]))
    if not source.startswith(("https://", "http://")):
        raise ValueError("image() takes the bytes of a file, or an http(s) or data URL.")
    return FrozenDict(type="image", url=clean(source))


def _as_part(part: object) -> Part:
    """A part in our form, from ours, Anthropic's or OpenAI's."""
    match part:
        case {"type": "text", "text": str(text), "pdf": file}:
            return text_with_pdf(clean(text), file)
        case str(text) | {"type": "text", "text": str(text)}:
            return FrozenDict(type="text", text=clean(text))
        case {"type": "image", "data": str(data)} | {"source": {"data": str(data)}}:
            return image(base64.b64decode(data))
        case {"type": "image", "url": str(url)} | {"source": {"url": str(url)}}:
            return image(url)
        case {"image_url": {"url": str(url)}}:
            return image(url)
    raise ValueError(
        "A content part is {'type': 'text', 'text': ...}, or made by image() or pdf()."
    )


def as_content(content: object) -> Content:
    if isinstance(content, str):
        return clean(str.__str__(content))
    if isinstance(content, list | tuple):
        return frozen_list(_as_part(part) for part in content)
    raise TypeError(f"Content is text or a list of parts, not {type(content).__name__}.")


def as_message(value: object) -> Message:
    """A message from a `Message`, a dict of its fields, or a string, which is a user's."""
    if isinstance(value, Message):
        return storable(value)
    if isinstance(value, str):
        return Message("user", content=value)
    if not isinstance(value, Mapping):
        raise TypeError(f"A message is a Message, a dict or a string, not {type(value).__name__}.")
    fields = {"role": "user", **value}
    text = fields.pop("text", "")
    fields["content"] = fields.get("content") or text
    for name in fields.keys() - Message.__struct_fields__:
        raise ValueError(f"A message has no {name!r}. {suggest(name, Message.__struct_fields__)}")
    return storable(Message(**fields))


def storable(message: Message) -> Message:
    """A user's message as the log can read it back. Raises ValueError if there is no such form."""
    if (
        type(message) is Message
        and type(message.is_error) is type(message.hidden) is bool
        and _is_ascii_or_none(message.tool_call_id)
        and _is_ascii_or_none(message.tool_name)
        and isinstance(message.native, dict)
    ):
        return message
    fields = {name: getattr(message, name) for name in Message.__struct_fields__}
    fields |= {"is_error": bool(message.is_error), "hidden": bool(message.hidden)}
    fields |= {"native": message.native or NO_KEYS}
    return msgspec.convert(thaw(fields), Message)


def is_blank(message: Message) -> bool:
    """Whether the message says nothing, which providers refuse. A tool's result may be empty."""
    if message.role == "tool" or message.tool_calls or message.text.strip():
        return False
    return isinstance(message.content, str) or all(p["type"] == "text" for p in message.content)


def result_of(call: ToolCall, content: Content, *, is_error: bool = False) -> Message:
    return Message(
        "tool", content=content, tool_call_id=call.id, tool_name=call.name, is_error=is_error
    )


def text_tokens(text: str | bytes) -> int:
    return -(-len(text) // _CHARACTERS_PER_TOKEN)


def message_tokens(message: Message) -> int:
    """A rough size, for when no provider has counted."""
    tokens = 4 + (text_tokens(encode(message.tool_calls)) if message.tool_calls else 0)
    if isinstance(message.content, str):
        tokens += text_tokens(message.content)
    else:
        tokens += text_tokens(message.text)
        tokens += _TOKENS_PER_IMAGE * sum(part["type"] == "image" for part in message.content)
        pages = sum(part["pdf"]["pages"] for part in message.content if "pdf" in part)
        tokens += _TOKENS_PER_IMAGE * pages  # a model that reads the file also sees each page
    return tokens
