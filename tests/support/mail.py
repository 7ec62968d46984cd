"""Mail to send, and a real SMTP server to send it to."""

import base64
import email
import email.policy
import shutil
import ssl
import subprocess
from contextlib import contextmanager
from email.message import EmailMessage

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support import free_port, missing
from wakeloop import Agent, Request, ToolCall
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import MailWebhook

SECRET = PASSWORD = "secret-for-tests"
BEARER = {"Authorization": f"Bearer {SECRET}", "Content-Type": "message/rfc822"}


def letter(body="Where is my order?", **headers):
    """A raw mail. `in_reply_to=` is In-Reply-To, `sender=` is From, and None leaves one out."""
    fields = {
        "from": headers.pop("sender", "Customer <customer@example.test>"),
        "to": "help@example.test",
        "subject": "Order",
        "message_id": "<first@example.test>",
        **headers,
    }
    head = [
        name.replace("_", "-").title().encode() + b": " + _bytes(value) + b"\r\n"
        for name, value in fields.items()
        if value is not None
    ]
    return b"".join(head) + b"\r\n" + _bytes(body)


def _bytes(value):
    return value if isinstance(value, bytes) else value.encode()


def with_files(*files):
    """A mail with attachments, each a name, a media type and bytes."""
    mail = EmailMessage()
    mail["From"], mail["Message-ID"] = "customer@example.test", "<files@example.test>"
    mail.set_content("See the files.")
    for name, kind, data in files:
        mail.add_attachment(data, *kind.split("/"), filename=name)
    return mail.as_bytes()


def parsed(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


async def received(raw, **options):
    [event] = await MailWebhook(SECRET, **options).receive(Request(raw, headers=BEARER))
    return event


async def use(tool, *mails, **args):
    """The result of one call, by an agent that has been sent these mails."""
    script = Scripted([*["Noted."] * len(mails), ToolCall(tool.name, args=args), "Done."])
    async with Harness(Agent("helper", model=script, tools=[tool], hooks=[deliver()])) as agent:
        for mail in mails:
            await agent.push(await received(mail))
        state = await agent.send("Go on.")
    return state.messages[-2]


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    if not shutil.which("openssl"):
        missing("OpenSSL: apt-get install openssl")
    pem, key = folder / "certificate.pem", folder / "key.pem"
    options = (
        "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 "
        "-subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    )
    command = ["openssl", *options.split(), "-out", pem, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return pem, key


class Outbox:
    def __init__(self):
        self.port, self.envelopes, self.refusal = free_port(), [], None

    async def handle_DATA(self, _server, _session, envelope):
        if not self.refusal:
            self.envelopes.append(envelope)
        return self.refusal or "250 OK"

    async def auth_XOAUTH2(self, _server, args):
        expected = f"user=help@example.test\1auth=Bearer {PASSWORD}\1\1".encode()
        return AuthResult(success=base64.b64decode(args[1]) == expected, handled=False)


@contextmanager
def smtp_server(pem=None, key=None):
    """With a certificate, it demands STARTTLS and a login."""
    outbox, options = Outbox(), {}
    if pem:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(pem, key)
        options = {"tls_context": context, "auth_required": True, "authenticator": _check_password}
    server = Controller(outbox, hostname="127.0.0.1", port=outbox.port, **options)
    server.start()
    try:
        yield outbox
    finally:
        server.stop()


def _check_password(_server, _session, _envelope, _mechanism, login):
    return AuthResult(success=login.password == PASSWORD.encode(), handled=False)
