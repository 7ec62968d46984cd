"""Tell which mail a program sent, and which of that an agent did."""

import re
import secrets

from ._headers import Headers

AGENT_HEADER = "X-Wakeloop-Agent"

_AGENT_IN_ID = re.compile(r"wakeloop\.([a-z0-9_-]+)\.[0-9a-f]{24}@")
_MARKS = ("x-autoreply", "x-autorespond", "x-autoresponder", "x-failed-recipients")
_GROUP_MARKS = ("mailing-list", "x-google-group-id", "x-original-sender", "x-beenthere")
_MAIL_SYSTEM = re.compile(r"(^|[<\s\"])(mailer-daemon|postmaster)([@>\s\"]|$)|<>", re.I)
_NO_REPLY = re.compile(r"([^@]*[._+-])?(no|do[._-]?not)[._-]?reply([._+-][^@]*)?@", re.I)
_SUBJECT = re.compile(
    r"(auto(matic|mated)?[ -]?(reply|response)|out of (the )?office( auto ?reply)?|undeliverable"
    r"|automatische antwort|abwesenheitsnotiz|réponse automatique|respuesta automática) ?:",
    re.I,
)


def is_automated(headers: Headers) -> bool:
    """Bounces, automatic answers and bulk mail. RFC 3834 has the first two signs."""
    # A contact form writes from a no-reply address, and names the person in Reply-To.
    authors = map(headers.address, ("reply-to", "x-original-sender", "from"))
    return bool(
        _is_auto_submitted(headers)
        or headers.first("return-path").replace(" ", "") == "<>"
        or is_report(headers)
        or any(name in headers for name in _MARKS)
        or headers.keyword("precedence") in ("junk", "auto_reply")
        or (_is_sent_to_many(headers) and not _came_through_a_group(headers))
        or _MAIL_SYSTEM.search(headers.first("from"))
        or _NO_REPLY.match(next(filter(None, authors), "")[:320])
        or _SUBJECT.match(headers.text("subject"))
    )


def _is_auto_submitted(headers: Headers) -> bool:
    kind = headers.keyword("auto-submitted")
    if "x-ms-exchange-inbox-rules-loop" in headers:
        if "resent-from" in headers:  # Exchange calls all that a rule redirects auto-generated
            return kind not in ("", "no", "auto-generated")
        if headers.keyword("x-auto-response-suppress") == "all":  # its out-of-office answer
            return True
    return kind not in ("", "no")


def _is_sent_to_many(headers: Headers) -> bool:
    is_listed = "list-id" in headers or "list-unsubscribe" in headers
    return is_listed or headers.keyword("precedence") in ("bulk", "list")


def _came_through_a_group(headers: Headers) -> bool:
    """People write to a group's address, whereas a newsletter takes no posts."""
    post = headers.keyword("list-post")
    # Notifications that take replies by mail, such as GitHub's, suppress all automatic answers.
    if post == "no" or headers.keyword("x-auto-response-suppress") == "all":
        return False
    recipients = [each.lower() for name in ("to", "cc") for each in headers.addresses(name)]
    list_id = headers.first("list-id").lower()
    return (
        "mailto:" in post
        or any(name in headers for name in _GROUP_MARKS)
        or any(f"<{each.replace('@', '.')}>" in list_id for each in recipients)
    )


def is_report(headers: Headers) -> bool:
    return headers.keyword("content-type") == "multipart/report"


def new_message_id(agent: str, domain: str) -> str:
    return f"wakeloop.{agent}.{secrets.token_hex(12)}@{domain}"


def sending_agent(headers: Headers) -> str | None:
    """There are two marks, because some relays replace ids and some clients drop headers."""
    in_id = _AGENT_IN_ID.match("".join(headers.ids("message-id")))
    return headers.keyword(AGENT_HEADER) or (in_id[1] if in_id else None)
