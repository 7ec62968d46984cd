"""What a mail's parts hold: text to read, and attachments."""

import mimetypes
import re
from email.message import Message
from pathlib import PurePosixPath
from typing import NamedTuple, cast

from .._payload import lines
from . import _html
from ._charsets import decode
from ._headers import Headers
from ._mime import NESTED_MAIL

FORWARDED = "---------- Forwarded message ----------"

_RICH = ("text/html", "multipart/")
_LONGEST_STUB = 300
_PLUMBING = ("signature", "/pgp-encrypted", "/applefile")


class Attachment(NamedTuple):
    name: str
    part: Message


class Content:
    """Attachments have distinct names, and include those of forwarded mail."""

    def __init__(self, mail: Message) -> None:
        self.attachments: list[Attachment] = []
        self._names: set[str] = set()
        self.body = self._read(mail).strip()

    def _read(self, part: Message) -> str:
        kind, name = part.get_content_type(), Headers(part).filename
        if kind in NESTED_MAIL:
            if name:
                self._attach(name, part)
            return lines(*map(self._read_forwarded, _children(part)))
        if part.is_multipart():
            texts = [(each, self._read(each).strip("\n")) for each in _children(part)]
            readable = [(each, text) for each, text in texts if text.strip()]
            if kind == "multipart/alternative" and readable:
                return _best_alternative({each.get_content_type(): text for each, text in readable})
            return "\n\n".join(text for _, text in readable)

        is_attached = bool(name) or Headers(part).keyword("content-disposition") == "attachment"
        # A multipart whose boundary never appears has no parts, but is often readable.
        if not is_attached and kind.startswith(("text/", "multipart/")):
            return text_of(part)
        if name or not kind.endswith(_PLUMBING):
            self._attach(name or f"unnamed{mimetypes.guess_extension(kind) or ''}", part)
        return ""

    def _read_forwarded(self, mail: Message) -> str:
        return f"{FORWARDED}\n{heading(Headers(mail))}\n\n{self._read(mail)}"

    def _attach(self, name: str, part: Message) -> None:
        unique, number = name[:255], 1
        suffix = PurePosixPath(unique).suffix
        while unique in self._names:
            number += 1
            unique = f"{name[:255].removesuffix(suffix)} ({number}){suffix}"
        self._names.add(unique)
        self.attachments.append(Attachment(unique, part))


def _best_alternative(texts: dict[str, str]) -> str:
    """The plain text, unless the HTML says something else, as when the plain part is a stub."""
    plain = texts.get("text/plain")
    rich = next((text for kind, text in texts.items() if kind.startswith(_RICH)), None)
    if plain is None or rich is None:
        return plain or rich or next(iter(texts.values()))
    shown = rich.partition(f"\n{_html.LINKS}\n")[0]
    plain_words, rich_words = (set(re.findall(r"\w+", text.lower())) for text in (plain, shown))
    if len(rich_words & plain_words) * 2 >= len(rich_words):
        return plain
    if plain_words <= rich_words or ("html" in plain_words and len(plain) <= _LONGEST_STUB):
        return rich
    return f"{plain}\n\n{rich}" if len(rich_words) > 1 else plain


def heading(headers: Headers) -> str:
    values = {name: headers.text(name)[:300] for name in ("From", "Reply-To", "To", "Subject")}
    return lines(*(f"{name}: {value}" for name, value in values.items() if value))


def bytes_of(part: Message) -> bytes:
    return cast(bytes | None, part.get_payload(decode=True)) or b""


def text_of(part: Message) -> str:
    text = decode(bytes_of(part), part.get_content_charset())
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if part.get_content_type() == "text/html":
        return _html.as_text(text)
    if str(part.get_param("format")).lower() == "flowed":
        space = "" if str(part.get_param("delsp")).lower() == "yes" else " "
        return re.sub(r"(?m)^(?!>|-- $)(.*) \n(?![>\n])", lambda line: line[1] + space, text)
    return text


def returned_ids(report: Message) -> list[str]:
    """The id of the mail that a bounce or a receipt is about."""
    for part in _children(report):
        if part.get_content_type() in NESTED_MAIL:
            return [id for mail in _children(part) for id in Headers(mail).ids("message-id")]
        if part.get_content_type() == "text/rfc822-headers":
            return re.findall(r"(?im)^message-id:\s*<([^<>\s]+)>", text_of(part))[:1]
    return []


def _children(part: Message) -> list[Message]:
    return cast(list[Message], part.get_payload()) if part.is_multipart() else []
