"""Whatever its headers hold, a request is taken only with the secret, and never breaks a source."""

import asyncio
import base64
import time
from urllib.parse import urlencode

import pytest
from hypothesis import strategies as st

from support.daemons import SECRET
from support.deliveries import as_bytes, signature, signed, standard_headers
from support.fuzzing import fuzz, mutated, pieced, unhurried
from wakeloop import Rejected, Request, SetupError
from wakeloop_sources import (
    Alertmanager,
    Buildkite,
    CircleCI,
    CloudEvents,
    GitHub,
    GitLab,
    MailWebhook,
    Slack,
    Stripe,
    Webhook,
)

NOW = 1_800_000_000
BODY = as_bytes({"id": "1", "source": "s", "type": "never.seen"})
MAIL = b"From: a@example.test\r\nSubject: Hello\r\n\r\nHello"
JUNK = pieced(
    *(",", "=", " ", "\t", ".", ":", "t=", "v0=", "v1=", "v1,", "sha256=", "timestamp=", "=="),
    *("signature=", "Bearer ", "Basic ", "-1", "0", "²", "٣", "İ", "\x00", "\udcff", "9" * 5000),
    str(NOW),
    most=5,
)


def vendor(kind):
    return kind, lambda secret: signed(kind.__name__.lower(), BODY, secret, NOW)


def standard(secret):
    return standard_headers(BODY, secret, NOW)


def basic(secret):
    return {"Authorization": f"Basic {base64.b64encode(f'user:{secret}'.encode()).decode()}"}


def mailgun(secret):
    signed = signature(NOW, "t1", secret=secret)
    return {"timestamp": str(NOW), "token": "t1", "signature": signed}


SCHEMES = [
    *map(vendor, (GitHub, GitLab, CircleCI, Buildkite, Slack, Stripe, Alertmanager, CloudEvents)),
    *map(vendor, (Webhook, MailWebhook)),
    (GitLab, standard),
    (Webhook, standard),
    (Alertmanager, basic),
    (MailWebhook, basic),
    (MailWebhook, mailgun),
    (Buildkite, lambda secret: {"X-Buildkite-Token": secret}),
]


def request_of(kind, sign, fields):
    if sign is mailgun:
        form = urlencode({**fields, "body-mime": MAIL}, errors="surrogateescape").encode()
        return Request(form, headers={"Content-Type": "application/x-www-form-urlencoded"})
    return Request(MAIL if kind is MailWebhook else BODY, headers=fields)


async def status_of(kind, sign, fields):
    try:
        await kind(SECRET).receive(request_of(kind, sign, fields))
    except Rejected as refusal:
        return refusal.status
    return 200


@st.composite
def bent_requests(draw):
    kind, sign = draw(st.sampled_from(SCHEMES))
    secret = draw(st.sampled_from([SECRET, "another"]))
    fields = sign(secret)
    for name in draw(st.sets(st.sampled_from(sorted(fields)), min_size=1)):
        fields[name] = draw(JUNK | mutated(fields[name], JUNK))
    return kind, sign, fields, secret


async def test_each_scheme_is_taken_before_it_is_bent(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    for kind, sign in SCHEMES:
        assert await status_of(kind, sign, sign(SECRET)) == 200, kind


@pytest.mark.parametrize("secret", [{"env": "HOOK_SECRET"}, 12345678, [SECRET, 12345678]])
def test_a_secret_that_is_not_text_is_refused_at_set_up(secret):
    with pytest.raises(SetupError, match="must be a string"):
        Webhook(secret)


@unhurried
def test_a_bent_signature_is_refused_or_was_made_with_the_secret(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)

    def check(request):
        kind, sign, fields, secret = request
        status = runner.run(status_of(kind, sign, fields))
        assert status in ((200, 400, 401) if secret == SECRET else (400, 401))

    with asyncio.Runner() as runner:
        fuzz(check, bent_requests(), examples=200)
