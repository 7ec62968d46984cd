"""A mail's `data` for an agent with `redact=`.

Text can hide in a raw mail behind base64, charsets, HTML and unused alternatives. So the mail is
written anew from what can be read of it, and nothing else of the original is kept.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.header import Header
from email.message import EmailMessage, Message

from wakeloop import Event, ToolError, image, pdf

from . import _attachments, _mime
from ._content import Content, bytes_of
from ._event import split_mail
from ._headers import Headers

Redact = Callable[[str], str]

_IDS = ("message-id", "in-reply-to", "references")  # they look like addresses, and are the thread
_NOT_TEXT = "This attachment was left out, because it cannot be read and so cannot be redacted."


def redacted_data(mail: Event, redact: Redact) -> dict[str, object]:
    head, rest = split_mail(mail)
    headers = [
        [redact(name), value if name.lower() in _IDS else redact(value)]
        for name, value in mail.data["headers"]
    ]
    body = EmailMessage()
    body.set_content(redact(mail.facts["body"]), cte="base64")
    if not mail.data["problem"]:
        for name, part in Content(_mime.parse(head, rest)).attachments:
            _attach(body, redact(name), _readable(name, part, redact))
    lines = _head(Headers(_mime.parse_head(head)), redact)
    raw = "".join(lines).encode() + body.as_bytes()
    problem = mail.data["problem"]
    return {"headers": headers, "raw": base64.b64encode(raw).decode(), "problem": problem}


def _head(original: Headers, redact: Redact) -> Iterator[str]:
    """The headers that a reply is made from. `data["headers"]` has the others."""
    for name in _IDS:
        if ids := original.ids(name):
            yield f"{name}: {' '.join(f'<{id}>' for id in ids)}\n"
    # What the function makes of an address might be a stranger's, and must get no reply.
    address = original.address("reply-to") or original.address("from")
    if address and redact(address) == address:
        yield f"reply-to: <{address}>\n"
    yield f"subject: {Header(redact(original.text('subject')), 'utf-8').encode()}\n"


def _readable(name: str, part: Message, redact: Redact) -> str | tuple[str, bytes]:
    """Its text, redacted; or the type and bytes of an image, or of a PDF with nothing to redact."""
    data = bytes_of(part)
    with suppress(ValueError):
        return image(data)["media_type"], data
    with suppress(ValueError, ToolError):
        if not _attachments.is_pdf(part, data):
            return redact(_attachments.as_text(name, part, data))
        text = pdf(data, name=name)["text"]
        return ("application/pdf", data) if redact(text) == text else redact(text)
    return _NOT_TEXT


def _attach(mail: EmailMessage, name: str, content: str | tuple[str, bytes]) -> None:
    name = " ".join(name.split()) or "unnamed"
    if isinstance(content, str):
        mail.add_attachment(content, cte="base64", filename=name)
    else:
        maintype, subtype = content[0].split("/")
        mail.add_attachment(content[1], maintype=maintype, subtype=subtype, filename=name)
