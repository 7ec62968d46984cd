"""An attachment, as a model can read it."""

from collections.abc import Mapping
from contextlib import suppress
from email.message import Message

import webencodings

from wakeloop import Event, ToolError, image

from . import _mime
from ._content import Content, bytes_of, heading, text_of
from ._event import split_mail
from ._headers import Headers

_PAGE_CHARACTERS = 50_000
_LARGEST_IMAGE_BYTES = 3_750_000  # 5 MB as base64, which is what providers take


def read(mail: Event, name: str, offset: int) -> str | list[Mapping[str, object]]:
    part = dict(Content(_mime.parse(*split_mail(mail))).attachments)[name]
    data = bytes_of(part)
    with suppress(ValueError):  # the bytes decide, because many are labelled octet-stream
        picture = image(data)
        if len(data) > _LARGEST_IMAGE_BYTES:
            raise ToolError(
                f"{name!r} has {len(data)} bytes, and images are read up to "
                f"{_LARGEST_IMAGE_BYTES}. Ask the sender for a smaller one."
            )
        return [picture]
    return page(name, _as_text(name, part, data), offset)


def page(name: str, text: str, offset: int) -> str:
    end = offset + _PAGE_CHARACTERS
    if not 0 <= offset <= len(text):
        raise ToolError(f"{name!r} has {len(text)} characters. Pass an offset from 0 to that.")
    more = f"\n[Cut at {end} of {len(text)} characters. Pass offset={end} to read on.]"
    return text[offset:end] + more * (end < len(text)) or "(empty)"


def _as_text(name: str, part: Message, data: bytes) -> str:
    kind = part.get_content_type()
    if kind in _mime.NESTED_MAIL:
        return Content(part).body
    if kind == _mime.ENCODED_MAIL or name.lower().endswith(".eml"):
        with suppress(_mime.Unparsable):
            mail = _mime.parse(*_mime.split(data))
            return f"{heading(Headers(mail))}\n\n{Content(mail).body}"
    if not kind.startswith("text/") and _is_binary(data):
        raise ToolError(
            f"{name!r} is {kind}, {len(data)} bytes. Only text and PNG, JPEG, GIF and WebP images "
            "can be read. Ask the sender for one of those."
        )
    return text_of(part)


def _is_binary(data: bytes) -> bool:
    start, _ = webencodings.decode(data[:4096], "utf-8")
    return start.startswith("%PDF") or any(character < "\x07" for character in start)
