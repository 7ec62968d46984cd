"""The standard library's MIME parser, with bounds, and without its strict header classes."""

import codecs
import re
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from itertools import count

NESTED_MAIL = ("message/rfc822", "message/global")
ENCODED_MAIL = "application/x-mail"

_MAX_HEAD_BYTES = 256 * 1024
_MAX_LINES = 1_000_000
_MAX_PARTS = 1000
_MAX_DEPTH = 30
_FIELD = re.compile(rb"([\w.-]+)[ \t]*:")


class Unparsable(Exception):
    """The text says why, as a clause."""


class _Verbatim(Compat32):
    def header_fetch_parse(self, name: str, value: str) -> str:
        # The time that parameters take to parse grows with the square of their length.
        longest = 4096 if name.lower().startswith("content-") else 65536
        return value[:longest].replace("\r", "").replace("\n", "").strip()


class _Part(Message):
    depth = 0

    def attach(self, payload: Message | str) -> None:
        if self.depth == _MAX_DEPTH:
            raise Unparsable(f"its parts are nested over {_MAX_DEPTH} deep")
        if isinstance(payload, _Part):
            payload.depth = self.depth + 1
        super().attach(payload)

    def get_content_type(self) -> str:
        """The parser reads every message/* part as a mail, which reports and base64 are not."""
        kind = super().get_content_type().partition(" ")[0]
        if kind in NESTED_MAIL:
            encoding = self.get("content-transfer-encoding", "").lower()
            return ENCODED_MAIL if encoding in ("base64", "quoted-printable") else kind
        return "text/plain" if kind.startswith("message/") else kind


def split(raw: bytes) -> tuple[bytes, bytes]:
    """A mail's header lines, repaired, and what follows them."""
    raw = raw.removeprefix(codecs.BOM_UTF8).lstrip()
    lines, size = [], 0
    for line in raw[:_MAX_HEAD_BYTES].splitlines(keepends=True):
        if not line.strip(b"\r\n"):
            break
        lines.append(line)
    # A stray line would end the headers early. After the last of them, it starts the body.
    while lines and not (_FIELD.match(lines[-1]) or lines[-1].startswith((b" ", b"\t"))):
        lines.pop()
    repaired = []
    for line in lines:
        size += len(line)
        if field := _FIELD.match(line):
            repaired.append(field[1] + b":" + line[field.end() :].rstrip(b"\r\n"))
        elif repaired:
            repaired.append(b" " * (line[0] not in b" \t") + line.rstrip(b"\r\n"))
    return b"\n".join(repaired), raw[size:].removeprefix(b"\r").removeprefix(b"\n")


def parse_head(head: bytes) -> Message:
    return BytesParser(policy=_Verbatim()).parsebytes(head, headersonly=True)


def parse(head: bytes, body: bytes) -> Message:
    if max(body.count(b"\n"), body.count(b"\r")) > _MAX_LINES:
        raise Unparsable(f"it has over {_MAX_LINES} lines")
    made = count()

    def new_part(policy: Compat32 | None = None) -> Message:
        if next(made) > _MAX_PARTS:
            raise Unparsable(f"it has over {_MAX_PARTS} parts")
        return _Part(_Verbatim())

    return BytesParser(new_part).parsebytes(head + b"\n\n" + body)
