"""An attachment, as a model can read it."""

from collections.abc import Mapping
from contextlib import suppress
from email.message import Message

import webencodings

from wakeloop import Event, ToolError, image, pdf

from . import _mime
from ._content import Content, bytes_of, heading, text_of
from ._event import split_mail
from ._headers import Headers

_PAGE_CHARACTERS = 50_000


def read(mail: Event, name: str, offset: int) -> str | list[Mapping[str, object]]:
    part = dict(Content(_mime.parse(*split_mail(mail))).attachments)[name]
    data = bytes_of(part)
    with suppress(ValueError):  # the bytes decide, because many are labelled octet-stream
        return [image(data)]
    if is_pdf(part, data):
        try:
            document = pdf(data, name=name)
        except ValueError as error:
            raise ToolError(str(error)) from None
        fits = offset == 0 and len(document["text"]) <= _PAGE_CHARACTERS
        return [document] if fits else page(name, document["text"], offset)
    return page(name, as_text(name, part, data), offset)


def is_pdf(part: Message, data: bytes) -> bool:
    return data.lstrip().startswith(b"%PDF-") or part.get_content_type() == "application/pdf"


def page(name: str, text: str, offset: int) -> str:
    end = offset + _PAGE_CHARACTERS
    if not 0 <= offset <= len(text):
        raise ToolError(f"{name!r} has {len(text)} characters. Pass an offset from 0 to that.")
    more = f"\n[Cut at {end} of {len(text)} characters. Pass offset={end} to read on.]"
    return text[offset:end] + more * (end < len(text)) or "(empty)"


def as_text(name: str, part: Message, data: bytes) -> str:
    kind = part.get_content_type()
    if kind in _mime.NESTED_MAIL:
        return Content(part).body
    if kind == _mime.ENCODED_MAIL or name.lower().endswith(".eml"):
        with suppress(_mime.Unparsable):
            mail = _mime.parse(*_mime.split(data))
            return f"{heading(Headers(mail))}\n\n{Content(mail).body}"
    if not kind.startswith("text/") and _is_binary(data):
        raise ToolError(
            f"{name!r} is {kind}, {len(data)} bytes. Only text, PDFs and PNG, JPEG, GIF and WebP "
            "images can be read. Ask the sender for one of those."
        )
    return text_of(part)


def _is_binary(data: bytes) -> bool:
    start, _ = webencodings.decode(data[:4096], "utf-8")
    return any(character < "\x07" for character in start)
