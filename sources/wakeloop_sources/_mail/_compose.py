"""Write a mail, such as the answer to one."""

import re
from datetime import UTC, datetime
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr
from typing import NamedTuple

from wakeloop import SetupError, ToolError

from ._automation import AGENT_HEADER, new_message_id
from ._headers import Headers

_ADDRESS = re.compile(r"([\w.!#$%&'*+/=^`{|}~-]{1,64})@([\w.-]{1,255})")
_MESSAGE_ID = re.compile(r"[!-~]{1,900}")
_MAX_REFERENCES = 20
# Headers go out as written here. The library would decode what looks like an encoded word in a
# stranger's subject, and encode long ids, which breaks threads.
_POLICY = policy.SMTPUTF8.clone(refold_source="none")


class Author(NamedTuple):
    name: str
    address: str


class Answer(NamedTuple):
    recipient: str
    message_id: str
    raw: bytes


def as_author(address: str | None, login: str | None) -> Author | None:
    """The given address, or else the login if that is one."""
    name, bare = parseaddr(address or login or "")
    if found := usable(bare):
        return Author(" ".join(name.split()), found)
    if address is not None:
        raise SetupError(
            f'address={address!r} is not a mail address. Write it as "Help <help@example.test>".'
        )
    return None


def compose(parent: Headers, text: str, author: Author, agent: str, *, automatic: bool) -> Answer:
    if not text.strip():
        raise ToolError("The text is empty. Write the body of the mail.")
    recipient = usable(parent.address("reply-to")) or usable(parent.address("from"))
    if not recipient:
        raise ToolError(
            "The mail has no usable Reply-To or From address, so it cannot be answered."
        )
    subject = parent.text("subject")[:500]
    parent_id = parent.ids("message-id")[:1]
    ancestors = parent.ids("references") or parent.ids("in-reply-to")[:1]
    references = list(dict.fromkeys([*ancestors, *parent_id]))
    del references[1 : 1 - _MAX_REFERENCES]
    subject = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    kind = "auto-replied" if automatic else None
    return write(recipient, subject, text, author, agent, parent_id, references, kind)


def write(
    recipient: str,
    subject: str,
    text: str,
    author: Author,
    agent: str,
    parent_id: list[str],
    references: list[str],
    auto_submitted: str | None,
) -> Answer:
    message_id = new_message_id(agent, author.address.rpartition("@")[2])
    mail = EmailMessage(_POLICY)
    headers = {
        "From": f"{_phrase(author.name)} <{author.address}>" if author.name else author.address,
        "To": recipient,
        "Subject": _text(subject),
        "Date": format_datetime(datetime.now(UTC)),
        "Message-ID": f"<{message_id}>",
        "In-Reply-To": _ids(parent_id),
        "References": _ids(references),
        AGENT_HEADER: agent,
    }
    if auto_submitted:
        headers |= {"Auto-Submitted": auto_submitted, "X-Auto-Response-Suppress": "OOF, AutoReply"}
    for name, value in headers.items():
        if value:
            mail.set_raw(name, value)
    mail.set_content(text, cte="quoted-printable")
    return Answer(recipient, message_id, mail.as_bytes())


def usable(address: str | None) -> str | None:
    if not (parts := _ADDRESS.fullmatch(address or "")):
        return None
    try:
        return f"{parts[1]}@{parts[2].encode('idna').decode()}"
    except UnicodeError:
        return None


def _text(text: str) -> str:
    is_plain = text.isascii() and "=?" not in text
    return text.strip() if is_plain else Header(text, "utf-8", header_name="Subject").encode()


def _phrase(name: str) -> str:
    return name if re.fullmatch(r"[\w -]+", name, re.ASCII) else Header(name, "utf-8").encode()


def _ids(ids: list[str]) -> str:
    return "\n ".join(f"<{id}>" for id in ids if _MESSAGE_ID.fullmatch(id))
