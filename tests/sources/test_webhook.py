import base64
import hmac
import time
import zlib

import pytest

from wakeloop import Rejected, Request
from wakeloop_sources import Webhook

FORM = "application/x-www-form-urlencoded"
MULTIPART = (
    b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n\xc3\xa9\r\n'
    b'--b\r\nContent-Disposition: form-data; name="f"; filename="f.bin"\r\n\r\n\x00\r\n--b--\r\n'
)


@pytest.mark.parametrize(
    ("content_type", "body", "data"),
    [
        ("application/json", b'{"a": 1}', {"a": 1}),
        ("application/vnd.thing+json; charset=utf-16", '{"é": 1}'.encode("utf-16"), {"é": 1}),
        (FORM, b"a=1&b=x+y&b=%C3%A9", {"a": "1", "b": ["x y", "é"]}),
        (FORM, b'{"from": "curl -d"}', {"from": "curl -d"}),
        (FORM, b"just 1 + 1 = words", "just 1 + 1 = words"),
        ("multipart/form-data; boundary=b", MULTIPART, {"a": "é", "f": b"\x00"}),
        ("multipart/form-data; boundary=b", b"Hi\r\n" + MULTIPART, {"a": "é", "f": b"\x00"}),
        ("text/plain; charset=latin-1", "é".encode("utf-16"), "é"),
        ("text/plain; charset=cp850", b"caf\x82", "café"),
        ("text/plain; charset=latin-1", b"[caf\xe9]", "[café]"),
        ("", b"[1]", [1]),
        ("", b"[ok] done", "[ok] done"),
    ],
)
async def test_any_json_form_or_text_body_is_read(content_type, body, data):
    (event,) = await Webhook(insecure=True).receive(
        Request(body, headers={"Content-Type": content_type})
    )
    assert event.data == data


@pytest.mark.parametrize(
    ("content_type", "body", "cause"),
    [
        ("multipart/form-data; boundary=b", MULTIPART[:-10], "cut short"),
        ("multipart/form-data; boundary=c", MULTIPART, "boundary is wrong"),
        ("multipart/form-data", MULTIPART, "boundary is wrong"),
        ("multipart/form-data; boundary=b", MULTIPART[:-7] * 5001 + b"--b--", "over 10000 fields"),
        (FORM, b"a=1&" * 10_000, "over 10000 fields"),
        ("text/plain; charset=zlib", zlib.compress(b"x"), "not valid zlib"),
    ],
    ids=range(6),
)
async def test_a_body_that_is_not_what_it_says_is_refused(content_type, body, cause):
    with pytest.raises(Rejected, match=cause):
        await Webhook(insecure=True).receive(Request(body, headers={"Content-Type": content_type}))


def signed(body=b'{"type": "invoice.paid"}', age=0, key=b"new key", **more):
    timestamp = str(int(time.time()) - age)
    digest = hmac.digest(key, f"id1.{timestamp}.".encode() + body, "sha256")
    signature = f"v1,AAAA v1,{base64.b64encode(digest).decode()}"
    headers = {"Webhook-Id": "id1", "Webhook-Timestamp": timestamp, "Webhook-Signature": signature}
    return Request(body, headers=headers | more, query={"key": "k", "type": "t"})


source = Webhook(["old", "whsec_" + base64.b64encode(b"new key").decode()])


async def test_only_a_bearer_token_lets_the_sender_choose_key_and_type():
    (by_signature,) = await source.receive(signed(**{"Idempotency-Key": "unsigned"}))
    (by_token,) = await source.receive(signed(key=b"any", Authorization="bearer old"))
    assert (by_signature.id, by_signature.key, by_signature.type) == ("id1", None, "invoice.paid")
    assert (by_token.key, by_token.type) == ("k", "t")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Request, "token is missing"),
        (lambda: Request(headers={"Authorization": "Bearer é"}), "token is wrong"),
        (lambda: signed(key=b"other"), "does not match"),
        (lambda: signed(age=400), "timestamp"),
    ],
)
async def test_a_sender_without_the_secret_is_refused(make, cause):
    with pytest.raises(Rejected, match=cause) as raised:
        await source.receive(make())
    assert raised.value.status == 401
