import base64
import hmac
import json
import time
from urllib.parse import urlencode

import pytest

from support.mail import BEARER, SECRET, letter, received
from wakeloop import Rejected, Request, SetupError
from wakeloop_sources import MailWebhook

EIGHT_BIT = letter("注文はどこ".encode("cp932"), content_type="text/plain; charset=shift_jis")
BASIC = {"Authorization": f"Basic {base64.b64encode(f'mail:{SECRET}'.encode()).decode()}"}


def url_encoded(fields, headers=()):
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    return Request(urlencode(fields).encode(), headers=kind | dict(headers))


def multipart(fields, headers=()):
    body = b"".join(
        f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()
        + (value if isinstance(value, bytes) else value.encode())
        + b"\r\n"
        for name, value in fields.items()
    )
    kind = {"Content-Type": "multipart/form-data; boundary=edge"}
    return Request(body + b"--edge--\r\n", headers=kind | dict(headers))


def as_json(fields):
    return Request(
        json.dumps(fields).encode(), headers=BASIC | {"Content-Type": "application/json"}
    )


def mailgun(raw=EIGHT_BIT, key=SECRET, age=0):
    timestamp = str(int(time.time()) - age)
    signature = hmac.new(key.encode(), f"{timestamp}once".encode(), "sha256").hexdigest()
    return {"timestamp": timestamp, "token": "once", "signature": signature, "body-mime": raw}


@pytest.mark.parametrize(
    "request_",
    [
        lambda: Request(EIGHT_BIT, headers=BEARER),
        lambda: Request(EIGHT_BIT, headers=url_encoded({}, BASIC).headers),
        lambda: url_encoded(mailgun()),
        lambda: multipart(mailgun()),
        lambda: multipart({"charsets": "{}", "email": EIGHT_BIT}, BASIC),
    ],
    ids=["raw", "curl", "mailgun", "mailgun-multipart", "sendgrid"],
)
async def test_eight_bit_mail_survives_each_form(request_):
    [event] = await MailWebhook(["older", SECRET]).receive(request_())
    assert base64.b64decode(event.data["raw"]) == EIGHT_BIT
    assert event.facts["body"] == "注文はどこ"


async def test_postmarks_text_is_read_whatever_charset_it_once_had():
    raw = letter("Grüße", content_type="text/plain; charset=iso-8859-1")
    [event] = await MailWebhook(SECRET).receive(as_json({"RawEmail": raw.decode()}))
    assert event.facts["body"] == "Grüße"


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        (Request(letter()), 401, "secret is missing"),
        (Request(letter(), headers={"Authorization": "Bearer other"}), 401, "secret is wrong"),
        (Request(letter(), headers={"Authorization": "Basic é"}), 401, "secret is missing"),
        (multipart({"email": letter()}), 401, "secret is missing"),
        (url_encoded(mailgun(key="other")), 401, "does not match"),
        (url_encoded(mailgun(age=3600)), 401, "timestamp"),
        (url_encoded({"body-plain": "Hello"}, BASIC), 400, "end the URL with `mime`"),
        (as_json({"TextBody": "Hello"}), 400, "In Postmark"),
        (Request(b"--edge\r\n", headers=multipart({}, BASIC).headers), 400, "cut short"),
        (Request(b"", headers=BEARER), 400, "empty"),
    ],
)
async def test_a_refusal_names_its_cause(request_, status, cause):
    with pytest.raises(Rejected, match=cause) as refusal:
        await MailWebhook(SECRET).receive(request_)
    assert refusal.value.status == status


async def test_a_signature_that_leaves_out_the_body_makes_no_mail_trusted():
    raw = letter(authentication_results="mx; dmarc=pass header.from=example.test")
    options = {"trusted_senders": ["@example.test"], "verified_by": "mx"}
    [event] = await MailWebhook(SECRET, **options).receive(url_encoded(mailgun(raw)))
    assert not event.trusted
    assert (await received(raw, **options)).trusted


async def test_it_takes_mail_without_a_secret_only_when_told_to():
    with pytest.raises(SetupError, match="insecure=True"):
        MailWebhook()
    [event] = await MailWebhook(insecure=True).receive(Request(letter()))
    assert event.facts["subject"] == "Order"
