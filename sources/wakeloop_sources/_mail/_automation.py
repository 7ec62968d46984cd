"""Tell which mail a program sent, and which of that an agent did."""

import re
import secrets

from ._headers import Headers

AGENT_HEADER = "X-Wakeloop-Agent"

_AGENT_IN_ID = re.compile(r"wakeloop\.([a-z0-9_-]+)\.[0-9a-f]{24}@")
_MARKS = (
    "list-id",
    "list-unsubscribe",
    "x-autoreply",
    "x-autorespond",
    "x-autoresponder",
    "x-failed-recipients",
)
_PRECEDENCES = ("bulk", "junk", "list", "auto_reply")
_MAIL_SYSTEM = re.compile(r"(^|[<\s\"])(mailer-daemon|postmaster)([@>\s\"]|$)|<>", re.I)
_NO_REPLY = re.compile(r"([^@]*[._+-])?(no|do[._-]?not)[._-]?reply([._+-][^@]*)?@", re.I)
_SUBJECT = re.compile(
    r"(auto(matic|mated)?[ -]?(reply|response)|out of (the )?office( auto ?reply)?|undeliverable"
    r"|automatische antwort|abwesenheitsnotiz|réponse automatique|respuesta automática) ?:",
    re.I,
)


def is_automated(headers: Headers) -> bool:
    """Bounces, automatic answers and bulk mail. RFC 3834 has the first two signs."""
    suppressed = set(re.findall(r"\w+", headers.keyword("x-auto-response-suppress")))
    # A contact form writes from a no-reply address, and names the person in Reply-To.
    answer_to = headers.address("reply-to") or headers.address("from") or ""
    return bool(
        headers.keyword("auto-submitted") not in ("", "no")
        or headers.first("return-path").replace(" ", "") == "<>"
        or is_report(headers)
        or any(name in headers for name in _MARKS)
        or headers.keyword("precedence") in _PRECEDENCES
        or suppressed & {"all", "autoreply", "oof"}
        or _MAIL_SYSTEM.search(headers.first("from"))
        or _NO_REPLY.match(answer_to[:320])
        or _SUBJECT.match(headers.text("subject"))
    )


def is_report(headers: Headers) -> bool:
    return headers.keyword("content-type") == "multipart/report"


def new_message_id(agent: str, domain: str) -> str:
    return f"wakeloop.{agent}.{secrets.token_hex(12)}@{domain}"


def sending_agent(headers: Headers) -> str | None:
    """There are two marks, because some relays replace ids and some clients drop headers."""
    in_id = _AGENT_IN_ID.match("".join(headers.ids("message-id")))
    return headers.keyword(AGENT_HEADER) or (in_id[1] if in_id else None)
