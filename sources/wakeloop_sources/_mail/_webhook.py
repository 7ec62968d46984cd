"""Mail that a server or a mail service posts."""

import re
from collections.abc import Sequence

from wakeloop import Event, Rejected, Request, SetupError, Tool

from .._payload import Payload
from .._signing import Secret, Secrets, check_timestamp, token_or_password
from ._smtp import Smtp
from ._tools import MailTools
from ._trust import Trust

_FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")
_STARTS_AS_MAIL = re.compile(rb"From |[\w-]+:")


class MailWebhook(MailTools):
    """Takes mail at `POST /webhooks/NAME`: raw, or as Mailgun, SendGrid or Postmark post it raw.

    The sender proves itself with the secret as a bearer token, as the password of basic
    authentication, or as Mailgun's signing key. An event's key is its thread.

    Args:
        secret: The secret, or a list of them during a rotation.
        name: The last part of the URL, and the first of each tool's name.
        insecure: Take mail from anyone, if there is no secret.
        smtp: The server that `reply` sends through.
        address: The From of replies. By default the SMTP user.
        trusted_senders: Addresses, or domains as "@example.test", whose verified mail is trusted.
        verified_by: The name that starts your mail server's Authentication-Results header.
    """

    # Postmark takes 35 MB of attachments, and posts them twice, each time in base64.
    max_body_bytes = 100 * 1024 * 1024

    def __init__(
        self,
        secret: Secret = None,
        *,
        name: str = "mail",
        insecure: bool = False,
        smtp: Smtp | None = None,
        address: str | None = None,
        trusted_senders: Sequence[str] = (),
        verified_by: str | None = None,
    ) -> None:
        super().__init__(name, address, smtp, Trust(trusted_senders, verified_by))
        self._secrets = Secrets("MailWebhook", secret, insecure)
        self._asking.has_secret = bool(self._secrets)

    @property
    def draft(self) -> Tool:
        """Refuses: drafts are kept in a mailbox."""
        raise SetupError(
            f"The source {self.name!r} has no mailbox to keep drafts in. Give the agent "
            "Imap(host, user=..., password=...).draft, which needs no route of its own."
        )

    async def receive(self, request: Request) -> Sequence[Event]:
        """One event, even if the mail is malformed. Raises `Rejected` for no mail or secret."""
        return [await self._threads.run(self._read, request)]

    def _read(self, request: Request) -> Event:
        # curl labels everything as a form, so the label alone proves nothing.
        is_form = request.content_type in _FORMS and not _STARTS_AS_MAIL.match(request.body)
        form = _fields(request) if is_form else None
        token = token_or_password(request)
        has_token = bool(token and self._secrets.include(token))
        if self._secrets and not has_token:
            if not form or "signature" not in form:
                raise Rejected(
                    401,
                    f"The secret is {'wrong' if token else 'missing'}. Send `Authorization: Bearer "
                    "SECRET`, or put it in the URL as https://mail:SECRET@HOST/...",
                )
            self._check_mailgun(form)
        # Without the token nothing vouches for the body: Mailgun's signature does not cover it.
        return self._event(_raw_mail(request, form), is_authentic=has_token)

    def _check_mailgun(self, form: dict[str, bytes]) -> None:
        signature, timestamp = (
            form.get(n, b"").decode("latin-1") for n in ("signature", "timestamp")
        )
        self._secrets.check_hex("Mailgun", [signature], timestamp, form.get("token", b""))
        check_timestamp("Mailgun", timestamp)


def _fields(request: Request) -> dict[str, bytes]:
    """As bytes, because decoding would damage 8-bit mail. Of a repeated name, the last value."""
    fields = request.form(binary=True).items()
    return {name: value[-1] if isinstance(value, list) else value for name, value in fields}


def _raw_mail(request: Request, form: dict[str, bytes] | None) -> bytes:
    if form is not None:
        if raw := form.get("body-mime") or form.get("email"):
            return raw
        raise Rejected(
            400,
            "The form has no raw mail in `body-mime` or `email`. For Mailgun, end the URL with "
            "`mime`; for SendGrid, turn on posting the raw, full MIME message.",
        )
    if request.content_type == "application/json":
        if text := Payload(request.json())["RawEmail"].text:
            return text.encode()
        raise Rejected(
            400, "The JSON has no `RawEmail`. In Postmark, turn on including the raw email content."
        )
    if not request.body.strip():
        raise Rejected(400, "The body is empty. Send the whole mail, as message/rfc822.")
    return request.body
