"""Read headers, in which anything may be missing or malformed. Nothing here raises."""

import binascii
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.message import Message
from email.utils import getaddresses, parsedate_to_datetime
from itertools import groupby

from ._charsets import decode

_WORD = re.compile(rb"=\?([^?\s*]{1,40})(?:\*[\w-]+)?\?([bq])\?([^?]*)\?=(?:\s+(?==\?))?", re.I)
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_IDENTITY = ("message-id", "date", "from", "to", "cc", "subject", "in-reply-to")


class Headers:
    def __init__(self, part: Message) -> None:
        self._part = part
        self._charset: str | None = None
        with suppress(ValueError, TypeError):
            self._charset = part.get_content_charset()

    def __contains__(self, name: str) -> bool:
        return name in self._part

    def all(self, name: str) -> list[str]:
        """Each value from the top down, with its encoded words left as they are."""
        return [decode(_bytes(value), self._charset) for value in self._part.get_all(name, [])]

    def first(self, name: str) -> str:
        return decode(_bytes(self._part.get(name, "")), self._charset)

    def text(self, name: str) -> str:
        """The first value, decoded, on one line."""
        return self._decoded(self._part.get(name, ""))

    def keyword(self, name: str) -> str:
        """The first value in lower case, without its parameters and comments."""
        return re.split(r"[;(]", self.first(name), maxsplit=1)[0].strip().lower()

    def items(self) -> list[list[str]]:
        return [[name, self._decoded(value)] for name, value in self._part.items()]

    def addresses(self, name: str) -> list[str]:
        """Bare addresses. One in angle brackets comes before a name that only looks like one."""
        value = self.first(name)[:8192]
        found: list[str] = []
        with suppress(RecursionError):
            found = [each for _, each in getaddresses([value]) if "@" in each.strip("@")]
        found = found or re.findall(r"<([^<>\s@]+@[^<>\s@]+)>", value)[-1:]
        return sorted(found, key=lambda address: f"<{address}>" not in value)

    def address(self, name: str) -> str | None:
        return next(iter(self.addresses(name)), None)

    def ids(self, name: str) -> list[str]:
        """Message ids, without their angle brackets."""
        value = self.first(name) if "<" in self.first(name) else self.text(name)
        found = re.findall(r"<([^<>]*)>", value)
        if not found:
            found = [word for word in value.split() if "@" in word or word == value]
        return [id for each in found if (id := _CONTROLS.sub("", "".join(each.split())))]

    @property
    def date(self) -> datetime | None:
        try:
            date = parsedate_to_datetime(self.first("date"))
            return (date if date.tzinfo else date.replace(tzinfo=UTC)).astimezone(UTC)
        except (ValueError, IndexError, OverflowError):
            return None

    @property
    def filename(self) -> str:
        for parameter, header in (("filename", "content-disposition"), ("name", "content-type")):
            with suppress(ValueError, TypeError):
                value = self._part.get_param(parameter, header=header)
                if isinstance(value, tuple):
                    return _one_line(decode(_bytes(value[2]), value[0]))
                if value:
                    return self._decoded(value)
        return ""

    @property
    def identity(self) -> list[str]:
        """What the author wrote, and no server on the way changes."""
        return ["".join(self.text(name).split()) for name in _IDENTITY]

    def _decoded(self, value: str) -> str:
        # `email.header.decode_header` garbles 8-bit text beside a word, and raises on bad base64.
        data, position = _bytes(value), 0
        chunks: list[tuple[str | None, bytes]] = []
        for word in _WORD.finditer(data):
            if word.start() > position:
                chunks.append((self._charset, data[position : word.start()]))
            chunks.append((word[1].decode("latin-1").lower(), _unwrapped(word)))
            position = word.end()
        chunks.append((self._charset, data[position:]))
        # Neighbours are joined first, because a character may be split between two words.
        runs = groupby(chunks, key=lambda chunk: chunk[0])
        texts = (decode(b"".join(piece for _, piece in run), label) for label, run in runs)
        return _one_line("".join(texts))


def _unwrapped(word: re.Match[bytes]) -> bytes:
    if word[2] in b"qQ":
        return binascii.a2b_qp(word[3], header=True)
    try:
        return binascii.a2b_base64(word[3] + b"==")
    except binascii.Error:
        return word[0]


def _bytes(value: str) -> bytes:
    return value.encode("latin-1", "surrogateescape")


def _one_line(text: str) -> str:
    return _CONTROLS.sub(" ", text).strip()
