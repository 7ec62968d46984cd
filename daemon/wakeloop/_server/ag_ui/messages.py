"""AG-UI's request, and its messages to and from ours."""

import base64
from collections.abc import Container, Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ..._core.inputs import as_prompt
from ..._core.messages import Message, Part, image, pdf
from ..._core.values import clean, encode
from .client_copy import Json

Id = Annotated[str, Meta(min_length=1, max_length=200)]

_OURS = "wakeloop-"  # starts each id that no client chose
_CLIENTS_ID = "ag_ui_id"  # in a user's message's `native`


class ClientMessage(Struct):
    id: Id
    role: str
    content: Any = None


class Verdict(Struct, forbid_unknown_fields=True):
    approved: bool
    reason: str | None = None
    args: dict[str, Any] | None = None


class Resume(Struct, rename="camel"):
    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    """Only the user's new `messages`, and `resume`, have any effect."""

    thread_id: Annotated[str, Meta(min_length=1, description="The instance's key.")]
    run_id: str
    messages: list[ClientMessage]
    resume: list[Resume] | None = None
    tools: list[Any] | None = None
    context: list[Any] | None = None


def newest_of_user(messages: Sequence[ClientMessage], known: Container[str]) -> list[ClientMessage]:
    """Those that follow the last answer, and that the thread does not have."""
    start = max((n for n, each in enumerate(messages) if each.role == "assistant"), default=0)
    by_id = {each.id: each for each in messages[start:] if each.role == "user"}
    return [m for id, m in by_id.items() if clean(id) not in known and not id.startswith(_OURS)]


def from_client(sent: ClientMessage) -> Message:
    """Raises ValueError or TypeError. A PDF takes a while, so call it in a thread."""
    parts = sent.content
    content = [_part_from_client(part) for part in parts] if isinstance(parts, list) else parts
    message = as_prompt({"content": content})
    return msgspec.structs.replace(message, native={_CLIENTS_ID: clean(sent.id)})


def _part_from_client(part: object) -> Part:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image", "source": {"type": "url", "value": str(url)}}:
            return image(url)
        case {"type": "image", "source": {"type": "data", "value": str(data)}}:
            return image(base64.b64decode(data))
        case {"type": "document", "source": {"type": "data", "value": str(data)}}:
            return pdf(base64.b64decode(data))
    raise ValueError("A part is text, an image with its data or URL, or a PDF with its data.")


def clients_id(message: Message) -> str | None:
    return message.native.get(_CLIENTS_ID)


def id_at(position: int) -> str:
    return f"{_OURS}{position}"


def to_client(messages: Sequence[Message], start: int) -> Iterator[Json]:
    """Visible messages, the first of which has this position in the thread."""
    for position, message in enumerate(messages, start):
        shown: Json = {"id": clients_id(message) or id_at(position), "role": message.role}
        has_parts = message.role == "user" and not isinstance(message.content, str)
        shown["content"] = [*map(_part_to_client, message.content)] if has_parts else message.text
        if message.tool_calls:
            shown["toolCalls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": encode(call.args).decode()},
                }
                for call in message.tool_calls
            ]
        if message.role == "tool":
            shown["toolCallId"] = message.tool_call_id
        if message.is_error:
            shown["metadata"] = {"isError": True}
        yield shown


def _part_to_client(part: Any) -> Json:
    match part:
        case {"url": url}:
            return {"type": "image", "source": {"type": "url", "value": url}}
        case {"data": data, "media_type": media_type}:
            return {"type": "image", "source": _inline(data, media_type)}
        case {"pdf": {"data": data}}:
            return {"type": "document", "source": _inline(data, "application/pdf")}
    return {"type": "text", "text": part["text"]}


def _inline(data: str, media_type: str) -> Json:
    return {"type": "data", "value": data, "mimeType": media_type}
