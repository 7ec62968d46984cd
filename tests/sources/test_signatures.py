import base64
import time

import pytest

from support.daemons import SECRET
from support.deliveries import as_bytes, one, signature, signed, standard_headers
from wakeloop import Rejected, Request, SetupError
from wakeloop_sources import (
    Alertmanager,
    Buildkite,
    CircleCI,
    CloudEvents,
    GitHub,
    GitLab,
    Slack,
    Stripe,
)

SIGNING = [GitHub, CircleCI, Buildkite, Slack, Stripe]
ALL = [*SIGNING, GitLab, Alertmanager, CloudEvents]
BODY = as_bytes({"id": "1", "source": "s", "type": "never.seen"})

# The inputs and signatures that the vendors publish for checking an implementation.
SLACK_BODY = (
    b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
    b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
    b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F"
    b"96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
)
GITHUB_SIGNATURE = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
CIRCLECI_SIGNATURE = "734cc62f32841568f45715aeb9f4d7891324e6d948e4c6c60c0621cdac48623a"
SLACK_SIGNATURE = "a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"
VECTORS = {
    "github": (
        GitHub("It's a Secret to Everybody"),
        b"Hello, World!",
        {"X-Hub-Signature-256": f"sha256={GITHUB_SIGNATURE}", "X-GitHub-Event": "push"},
    ),
    "circleci": (
        CircleCI("secret"),
        b"hello world",
        {"circleci-signature": f"v2=ab,v1={CIRCLECI_SIGNATURE}"},
    ),
    "gitlab": (
        GitLab("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"),
        b'{"test": 2432232314}',
        {
            "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
            "webhook-timestamp": "1614265330",
            "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
        },
    ),
    "slack": (
        Slack("8f742231b10e8888abcd99yyyzzz85a5"),
        SLACK_BODY,
        {
            "Content-Type": "application/x-www-form-urlencoded",
            "X-Slack-Request-Timestamp": "1531420618",
            "X-Slack-Signature": f"v0={SLACK_SIGNATURE}",
        },
    ),
}


async def status_of(source, body, headers):
    try:
        await source.receive(Request(body, headers=headers))
    except Rejected as refusal:
        assert SECRET not in refusal.cause  # noqa: PT017
        return refusal.status
    return 200


@pytest.mark.parametrize("vendor", VECTORS)
async def test_a_published_vector_passes_until_a_byte_changes(vendor, monkeypatch):
    source, body, headers = VECTORS[vendor]
    monkeypatch.setattr(time, "time", lambda: 1531420618 if vendor == "slack" else 1614265330)
    # Two of the bodies are not JSON, which is found only once the signature has passed.
    assert await status_of(source, body, headers) == (200 if vendor in ("slack", "gitlab") else 400)
    assert await status_of(source, body[:-1] + b"?", headers) == 401


@pytest.mark.parametrize("kind", ALL)
async def test_only_a_holder_of_one_of_the_secrets_is_heard(kind):
    source = kind(["old", SECRET])
    for secret, expected in [("old", 200), (SECRET, 200), ("other", 401), ("ünknown", 401)]:
        assert await status_of(source, BODY, signed(source.name, BODY, secret)) == expected
    assert await status_of(source, BODY, {}) == 401


@pytest.mark.parametrize("kind", SIGNING)
async def test_a_changed_byte_is_refused(kind):
    source = kind(SECRET)
    assert await status_of(source, BODY + b" ", signed(source.name, BODY)) == 401


@pytest.mark.parametrize("offset", [-400, 400])
async def test_a_stale_timestamp_is_refused(offset):
    at = int(time.time()) + offset
    for source in (Slack(SECRET), Stripe(SECRET), Buildkite(SECRET)):
        with pytest.raises(Rejected, match="timestamp"):
            await one(source, BODY, at=at)
    assert await status_of(GitLab(SECRET), BODY, standard_headers(BODY, at=at)) == 401


@pytest.mark.parametrize("kind", ALL)
async def test_a_source_needs_a_secret_unless_it_is_insecure(kind):
    with pytest.raises(SetupError, match="insecure=True"):
        kind()
    request = Request(BODY, headers={"X-GitHub-Event": "push"})
    [event] = await kind(insecure=True, name="other").receive(request)
    assert event.source == "other"


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("body", [b"", b"{", b"7", b"[7]", b"\xff"])
async def test_an_unreadable_body_is_a_400(kind, body):
    source = kind(SECRET)
    assert await status_of(source, body, signed(source.name, body)) == 400


async def test_the_other_proofs_that_vendors_offer_are_taken():
    now = int(time.time())
    basic = base64.b64encode(f"user:{SECRET}".encode()).decode()
    rolled = f"t={now}, v1=00, v1={signature(now, '.', BODY)}, v0=11"
    assert await status_of(Stripe(SECRET), BODY, {"Stripe-Signature": rolled}) == 200
    assert await status_of(Buildkite(SECRET), BODY, {"X-Buildkite-Token": SECRET}) == 200
    assert await status_of(Buildkite(SECRET), BODY, {"X-Buildkite-Token": "other"}) == 401
    assert await status_of(GitLab(SECRET), BODY, standard_headers(BODY)) == 200
    assert await status_of(Alertmanager(SECRET), BODY, {"Authorization": f"Basic {basic}"}) == 200
    assert await status_of(Alertmanager(SECRET), BODY, {"Authorization": "Basic é"}) == 401
