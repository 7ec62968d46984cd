"""A raw mail as an event, and back."""

import base64
import hashlib
from typing import NamedTuple

from wakeloop import Event

from .._payload import clip, content_id, lines, short_key
from . import _mime
from ._automation import is_automated, is_report, sending_agent
from ._charsets import decode
from ._content import Content, heading, returned_ids
from ._headers import Headers
from ._quotes import shortened
from ._trust import Trust

RECEIVED, UNPARSED = "mail.received", "mail.unparsed"

_LONGEST_TEXT = 4000
_LONGEST_RAW_BODY = 1_000_000
_MAX_ALIASES = 100
_USUAL_HEADERS = ("from", "to", "subject", "date", "message-id", "content-type")


class _Reading(NamedTuple):
    body: str
    attachments: list[str]
    returned_ids: list[str]
    problem: str | None


def as_event(raw: bytes, source: str, trust: Trust | None, problem: str | None = None) -> Event:
    """Any bytes give an event. `problem` is a reason not to parse beyond the headers."""
    head, rest = _mime.split(raw)
    headers = Headers(_mime.parse_head(head))
    if not problem and not any(name in headers for name in _USUAL_HEADERS):
        problem = "it has no mail headers"
    reading = _unparsed(raw, problem) if problem else _read(raw, head, rest, headers)

    id = content_id(headers.identity, _digest(rest if any(headers.identity) else raw))
    parents = [*headers.ids("references"), *headers.ids("in-reply-to")]
    ids = [*parents, *headers.ids("message-id")[:1]] or [id]
    thread, *later = dict.fromkeys(short_key(each) for each in [*ids, *reading.returned_ids])
    return Event(
        UNPARSED if reading.problem else RECEIVED,
        id=id,
        source=source,
        key=thread,
        aliases=[thread, *later[1 - _MAX_ALIASES :]],
        time=headers.date,
        text=_describe(headers, reading),
        data={
            "headers": headers.items(),
            "raw": base64.b64encode(raw).decode(),
            "problem": reading.problem,
        },
        facts={
            "from": headers.address("from"),
            "subject": headers.text("subject") if "subject" in headers else None,
            "body": reading.body,
            "attachments": reading.attachments,
            "thread": thread,
        },
        automated=is_automated(headers),
        trusted=trust is not None and not reading.problem and trust.vouches_for(headers),
        echo_of=sending_agent(headers),
    )


def is_mail(event: Event) -> bool:
    has_raw = isinstance(event.data, dict) and "raw" in event.data
    return event.type in (RECEIVED, UNPARSED) and "thread" in event.facts and has_raw


def split_mail(event: Event) -> tuple[bytes, bytes]:
    return _mime.split(base64.b64decode(event.data["raw"]))


def _read(raw: bytes, head: bytes, rest: bytes, headers: Headers) -> _Reading:
    try:
        mail = _mime.parse(head, rest)
        content = Content(mail)
        names = [attachment.name for attachment in content.attachments]
        return _Reading(content.body, names, returned_ids(mail) if is_report(headers) else [], None)
    except _mime.Unparsable as error:
        return _unparsed(raw, str(error))
    except Exception as error:  # whatever trips a parser, the mail behind this one must get through
        return _unparsed(raw, f"the parser raised {type(error).__name__}")


def _unparsed(raw: bytes, problem: str) -> _Reading:
    return _Reading(decode(raw[:_LONGEST_RAW_BODY]).replace("\0", "\ufffd"), [], [], problem)


def _digest(body: bytes) -> str:
    return hashlib.sha256(body.replace(b"\r\n", b"\n").replace(b"\r", b"\n").strip()).hexdigest()


def _describe(headers: Headers, reading: _Reading) -> str:
    if reading.problem:
        top = f"This mail could not be parsed: {reading.problem}. It starts:"
        return f"{top}\n\n{clip(reading.body, _LONGEST_TEXT)}".strip()
    top = lines(
        heading(headers),
        reading.attachments and f"Attachments: {clip(', '.join(reading.attachments), 1000)}",
        is_automated(headers) and "This mail was sent automatically.",
    )
    return f"{top}\n\n{shortened(reading.body, headers, _LONGEST_TEXT)}".strip()
