"""Requests as each vendor signs them, and ways to bend their bodies."""

import base64
import copy
import hmac
import json
import time

from support.daemons import SECRET, github_headers
from wakeloop import Event, Request

CODE_FACTS = [
    *("repo", "number", "branch", "sha", "actor", "url", "run_id", "conclusion", "ci"),
    *("comment_id", "thread_id", "review", "installation_id"),
]
SHA = "5ca1ab1e" * 5


def signature(*parts, secret=SECRET):
    signed = b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return hmac.digest(secret.encode(), signed, "sha256").hex()


def standard_headers(body, secret=SECRET, at=None):
    at = at or int(time.time())
    digest = base64.b64encode(bytes.fromhex(signature(f"m1.{at}.", body, secret=secret))).decode()
    return {"webhook-id": "m1", "webhook-timestamp": str(at), "webhook-signature": f"v1,{digest}"}


def signed(vendor, body, secret=SECRET, at=None, event="push"):
    at = at or int(time.time())
    timed = signature(at, ".", body, secret=secret)
    github = github_headers(event, body, secret)
    del github["X-GitHub-Delivery"]
    return {
        "github": github,
        "gitea": {"X-Gitea-Signature": signature(body, secret=secret), "X-Gitea-Event": event},
        "gitlab": {"X-Gitlab-Token": secret},
        "circleci": {"circleci-signature": f"v1={signature(body, secret=secret)}"},
        "buildkite": {"X-Buildkite-Signature": f"timestamp={at},signature={timed}"},
        "stripe": {"Stripe-Signature": f"t={at},v1={timed}"},
        "slack": {
            "X-Slack-Request-Timestamp": str(at),
            "X-Slack-Signature": f"v0={signature(f'v0:{at}:', body, secret=secret)}",
        },
    }.get(vendor, {"Authorization": f"Bearer {secret}"})


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


async def receive(source, body, headers=None, **options):
    body, vendor = as_bytes(body), type(source).__name__.lower()
    headers = signed(vendor, body, **options) | (headers or {})
    return await source.receive(Request(body, headers=headers))


async def one(source, body, headers=None, **options):
    [event] = await receive(source, body, headers, **options)
    return event


async def post(daemon, vendor, body, **options):
    """Deliver to a running daemon, and return its receipt."""
    body = as_bytes(body)
    headers = {"Content-Type": "application/json"} | signed(vendor, body, **options)
    answer = await daemon.http("POST", f"/webhooks/{vendor}", headers, data=body)
    assert answer.status == 200, answer.body
    return answer.json


def keys(receipt):
    return [instance["key"] for event in receipt["events"] for instance in event["instances"]]


async def assert_reads_the_same(source, body, **options):
    spellings = [
        json.dumps(body, sort_keys=True, separators=(",", ":")).encode(),
        json.dumps(body, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(_reversed(body)).replace("/", "\\/").encode(),
    ]
    expected = await one(source, body, **options)
    for spelling in spellings:
        assert await one(source, spelling, **options) == expected


async def assert_survives_any_field(source, body, *, keep=(), **options):
    """Each field in turn is null or of another type, and an event still comes out."""
    for path in _paths(body):
        for value in [] if path[0] in keep else [None, "", "?", 10**30, -1.5, True, [7], {"a": 1}]:
            bent = parent = copy.deepcopy(body)
            for step in path[:-1]:
                parent = parent[step]
            parent[path[-1]] = value
            event = await one(source, bent, **options)
            assert isinstance(event, Event), path
            assert all(isinstance(each, str) for each in (event.id, event.type, event.text)), path
            assert isinstance(event.key, str | None), path
            assert event.data == bent


def _reversed(value):
    if isinstance(value, dict):
        return {name: _reversed(value[name]) for name in reversed(value)}
    return [_reversed(item) for item in value] if isinstance(value, list) else value


def _paths(value, path=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from _paths(value[step], (*path, step))
