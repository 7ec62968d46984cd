import base64
import hmac
import json
import threading
import time
from io import BytesIO
from urllib.parse import urlencode

import anyio
import pytest

from support import until
from support.mail import BEARER, SECRET, letter, received
from wakeloop import Agent, App, Rejected, Request, Route, SetupError
from wakeloop.testing import Scripted
from wakeloop_sources import MailWebhook, Webhook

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


def collecting_mail():
    agent = Agent("agent", model=Scripted([]), hooks=[lambda s: None])
    routes = [Route(source, to=agent, key="k") for source in (MailWebhook(SECRET), Webhook(SECRET))]
    return App([agent], routes=routes)


async def test_postmarks_two_copies_of_a_25_mb_attachment_are_taken(serve):
    file = base64.encodebytes(bytes(25 * 1024 * 1024)).decode()
    head = {"content_type": "application/zip; name=a.zip", "content_transfer_encoding": "base64"}
    request = as_json(
        {"Attachments": [{"Content": file}], "RawEmail": letter(file, **head).decode()}
    )
    daemon = await serve(collecting_mail())
    answer = await daemon.http(
        "POST", "/webhooks/mail", request.headers, data=BytesIO(request.body)
    )
    assert (answer.status, answer.json["events"][0]["type"]) == (200, "mail.received")
    state = await daemon.state_when("agent", "k", lambda s: s.inbox)
    assert state.inbox[0].facts["attachments"] == ["a.zip"]
    assert (await daemon.webhook(data=BytesIO(request.body[: 26 * 1024 * 1024]))).status == 413


async def test_a_limit_that_the_operator_sets_holds_for_mail_too(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_BODY_BYTES", "1000")
    daemon = await serve(collecting_mail())
    answer = await daemon.http("POST", "/webhooks/mail", BEARER, data=letter("x" * 1000))
    assert (answer.status, "WAKELOOP_MAX_BODY_BYTES=1000" in answer.json["detail"]) == (413, True)


async def test_one_sources_slow_mail_holds_up_no_other_source(monkeypatch):
    release, started = threading.Event(), []
    slow, request = MailWebhook(SECRET, name="slow"), Request(letter(), headers=BEARER)
    monkeypatch.setattr(slow, "_read", lambda _: started.append(1) or release.wait())
    async with anyio.create_task_group() as tasks:
        for _ in range(50):
            tasks.start_soon(slow.receive, request)
        try:
            await until(lambda: len(started) == 2)
            with anyio.fail_after(20):
                assert (await received(letter())).facts["subject"] == "Order"
        finally:
            release.set()
