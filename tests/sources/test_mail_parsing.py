import base64
import json
import time
from datetime import UTC, datetime

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import samples
from support.mail import letter, received, with_files
from wakeloop import SetupError
from wakeloop_sources import MailWebhook
from wakeloop_sources._mail._event import as_event


def multipart(kind, *parts, boundary="b", **headers):
    body = b"".join(f"--{boundary}\r\n".encode() + part + b"\r\n" for part in parts)
    content_type = f"multipart/{kind}; boundary={boundary}"
    return letter(body + f"--{boundary}--\r\n".encode(), content_type=content_type, **headers)


def part(kind, body):
    return f"Content-Type: {kind}\r\n\r\n".encode() + body


@pytest.mark.parametrize("path", samples("mail/*.eml"))
async def test_real_mail_reads_as_expected_with_either_line_end(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.name]
    unix = path.read_bytes().replace(b"\r\n", b"\n")
    ids = set()
    for raw in (path.read_bytes(), unix, unix.replace(b"\n", b"\r\n")):
        event = await received(raw)
        found = {**event.facts, "automatic": event.automated, "thread_root": event.facts["thread"]}
        phrase = found["text_contains"] = expected.get("text_contains", "")
        assert {name: found[name] for name in expected} == expected
        assert phrase in event.facts["body"]
        assert phrase in event.text
        ids.add(event.id)
    assert len(ids) == 1


async def test_a_mail_becomes_an_event():
    raw = letter(date="Tue, 3 Mar 2026 10:00:00 +0100")
    event = await received(raw)
    assert (event.type, event.source, event.key) == ("mail.received", "mail", "first@example.test")
    assert event.time == datetime(2026, 3, 3, 9, tzinfo=UTC)
    assert event.facts == {
        "from": "customer@example.test",
        "subject": "Order",
        "body": "Where is my order?",
        "attachments": [],
        "thread": "first@example.test",
    }
    assert base64.b64decode(json.loads(json.dumps(event.data))["raw"]) == raw
    assert (event.automated, event.trusted, event.echo_of) == (False, False, None)


@pytest.mark.parametrize(
    ("text", "codec", "label"),
    [
        ("Grüße, 5 €", "cp1252", "iso-8859-1"),
        ("Grüße", "cp1252", "utf-8"),
        ("Grüße", "cp1252", "us-ascii"),
        ("Grüße", "utf-8", "iso-8859-1"),
        ("Grüße", "utf-8", "no-such-charset"),
        ("Grüße", "utf-8", "base64"),
        ("a\\u0041", "ascii", "unicode_escape"),
        ("à la gare", "cp1252", "iso-8859-1"),
        ("Привет, где мой заказ?", "koi8-r", "unknown-8bit"),
        ("주문", "iso2022_kr", "iso-2022-kr"),
        ("Zażółć", "iso-8859-2", "iso-8859-2"),
        ("Grüße", "utf-16", "utf-16"),
        ("注文①はどこですか", "cp932", "shift_jis"),
        ("注文はどこですか", "iso2022_jp", "us-ascii"),
        ("注文した商品がまだ届いていません。確認をお願いします。", "cp932", "utf-8"),
        ("订单在哪里", "utf-8", "gb2312"),
        ("学", "gbk", "gb2312"),
        ("주문", "cp949", "ks_c_5601-1987"),
        ("Здравствуйте, подскажите пожалуйста, когда придёт мой заказ?", "cp1251", "iso-8859-1"),
    ],
)
async def test_text_is_read_whatever_its_label_says(text, codec, label):
    event = await received(letter(text.encode(codec), content_type=f"text/plain; charset={label}"))
    assert event.facts["body"] == text


async def test_one_bad_byte_does_not_spoil_a_text():
    body = "Größe, Maße, Füße ".encode() + b"\xff"
    event = await received(letter(body, content_type="text/plain; charset=utf-8"))
    assert event.facts["body"] == "Größe, Maße, Füße \ufffd"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("=?utf-8?q?Gr=C3?=\r\n =?UTF-8?q?=BC=C3=9Fe?= again", "Grüße again"),
        ("=?utf-8?b?R3LDvMOfZQ?=", "Grüße"),
        ("für =?iso-8859-1?q?M=E4rz?=", "für März"),
        ("für".encode("cp1252"), "für"),
        ("=?utf-8?q?one=0D=0ABcc:_two?=", "one Bcc: two"),
        ("=?utf-8?b?A?=", "=?utf-8?b?A?="),
    ],
)
async def test_a_subject_is_decoded_onto_one_line(written, read):
    assert (await received(letter(subject=written))).facts["subject"] == read


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Sales, North <sales@example.test>", "sales@example.test"),
        ('"boss@example.test" <sales@example.test>', "sales@example.test"),
        ("boss@example.test <sales@example.test>", "sales@example.test"),
        ("=?utf-8?q?=3Cboss@example.test=3E?= <sales@example.test>", "sales@example.test"),
        ("sales@example.test (Sales)", "sales@example.test"),
        ("sales@", None),
        ("(" * 5000, None),
    ],
    ids=range(7),
)
async def test_the_sender_is_the_address_and_never_the_name(written, read):
    assert (await received(letter(sender=written))).facts["from"] == read


async def test_a_stray_line_among_the_headers_loses_none_of_them():
    event = await received(b"X-Filter: one\ntwo\nSubject : Order\nFrom: a@example.test\n\nHello")
    assert (event.facts["subject"], event.facts["body"]) == ("Order", "Hello")


async def test_html_is_read_without_its_layout_and_quotes():
    html = (
        "<html><head><style>p {color: red}</style></head><body>"
        '<p style="display: none">Hidden</p><table><tr><td>Size</td><td>M&nbsp;&amp; L</td></table>'
        '<p style="margin-top: 999999999em">See <a href="https://example.test/1">the order</a></p>'
        "<div>On Monday, help@example.test wrote:</div><blockquote>Which size?</blockquote>"
    )
    event = await received(letter(html, content_type="text/html"))
    assert event.facts["body"].startswith("Size M & L\n\nSee the order")
    assert "> Which size?" in event.facts["body"]
    assert "the order: https://example.test/1" in event.text
    assert "Which size?" not in event.text


async def test_html_with_thousands_of_unclosed_tags_is_still_read():
    event = await received(letter("<font>" * 1500 + "Deep", content_type="text/html"))
    assert event.facts["body"] == "Deep"


@pytest.mark.parametrize(
    ("plain", "html", "body"),
    [
        ("Plain", "<b>Rich</b>", "Plain"),
        (" ", "<b>Rich</b>", "Rich"),
        ("The *HTML* is broken.", "The <b>HTML</b> is broken.", "The *HTML* is broken."),
        ("Your reader cannot show HTML mail.", "Cancel order 77.", "Cancel order 77."),
        ("Cancel...", "Cancel my order 77.", "Cancel my order 77."),
        ("Im Browser ansehen", "Cancel order 77.", "Im Browser ansehen\n\nCancel order 77."),
    ],
)
async def test_the_plain_alternative_is_taken_unless_the_html_says_more(plain, html, body):
    parts = part("text/plain", plain.encode()), part("text/html", html.encode())
    assert (await received(multipart("alternative", *parts))).facts["body"] == body


async def test_flowed_lines_are_joined():
    raw = letter("One \r\ntwo\r\n-- \r\nSales", content_type="text/plain; format=flowed")
    assert (await received(raw)).facts["body"] == "One two\n-- \nSales"


async def test_a_forwarded_mail_is_read_with_its_attachments():
    inner = with_files(("März.csv", "text/csv", b"a"), ("März.csv", "text/csv", b"b"))
    event = await received(
        multipart("mixed", part("text/plain", b"Yours?"), part("message/rfc822", inner))
    )
    assert event.facts["attachments"] == ["März.csv", "März (2).csv"]
    assert "Yours?" in event.text
    assert "See the files." in event.text
    assert event.aliases == ["first@example.test"]


async def test_text_is_short_however_long_the_mail():
    event = await received(letter("word " * 100_000, subject="long " * 5000))
    assert len(event.text) < 5000
    assert event.facts["body"].count("word") == 100_000


@pytest.mark.parametrize("message_id", ["<reused@example.test>", "<>", None])
async def test_an_id_tells_mails_apart_and_outlasts_redelivery(message_id):
    raw = letter("One\r\nTwo\r\n", message_id=message_id)
    again = b"Received: by mx.example.test\nX-Spam: no\n" + raw.replace(b"\r\n", b"\n")
    first = await received(raw)
    assert ((await received(again)).id, (await received(again)).key) == (first.id, first.key)
    assert (await received(letter("Three", message_id=message_id))).id != first.id


async def test_the_key_is_the_root_of_the_thread_and_every_id_an_alias():
    event = await received(letter(references="<a@x@y>\r\n <[b]@x>", in_reply_to="<c@x> (Help)"))
    assert event.key == "a@x@y"
    assert event.aliases == ["a@x@y", "[b]@x", "c@x", "first@example.test"]


async def test_long_and_many_ids_fit_the_limits_and_still_make_a_thread():
    root = f"<{'ü' * 400}@x>"
    references = " ".join([root, *(f"<{number}@x>" for number in range(500))])
    first, later = (
        await received(letter(message_id=root)),
        await received(letter(references=references)),
    )
    assert first.key == later.key
    assert len(later.aliases) == 100
    assert max(len(alias.encode()) for alias in later.aliases) <= 512


@pytest.mark.parametrize("kind", ["message/rfc822", "text/rfc822-headers"])
async def test_a_bounce_has_the_returned_mail_as_an_alias(kind):
    status = part("message/delivery-status", b"Reporting-MTA: dns; mx\r\n\r\nStatus: 5.1.1")
    event = await received(multipart("report", status, part(kind, letter(message_id="<sent@x>"))))
    assert event.automated
    assert "sent@x" in event.aliases
    assert "Status: 5.1.1" in event.text


GROUP = {
    "precedence": "list",
    "list_id": "<team.example.test>",
    "list_post": "<https://example.test/post>, <mailto:team@example.test>",
    "list_unsubscribe": "<mailto:leave@example.test>",
}
REDIRECTED = {
    "auto_submitted": "auto-generated",
    "resent_from": "<sales@example.test>",
    "x_ms_exchange_inbox_rules_loop": "sales@example.test",
}


@pytest.mark.parametrize(
    ("headers", "automated"),
    [
        ({"auto_submitted": "Auto-Replied; owner=x"}, True),
        ({"auto_submitted": "No (a person)"}, False),
        ({"return_path": "<>"}, True),
        ({"precedence": "Bulk"}, True),
        ({"list_id": "<news.example.test>"}, True),
        ({"x_auto_response_suppress": "DR, OOF, AutoReply"}, False),
        ({"x_auto_response_suppress": "All"}, False),
        ({"x_auto_response_suppress": "All", "x_ms_exchange_inbox_rules_loop": "a@x"}, True),
        (REDIRECTED, False),
        (REDIRECTED | {"resent_from": None}, True),
        (REDIRECTED | {"subject": "Automatic reply: Order"}, True),
        (GROUP, False),
        (GROUP | {"list_post": None, "x_google_group_id": "1"}, False),
        (GROUP | {"list_post": None, "list_id": "Help <help.example.test>"}, False),
        (GROUP | {"list_post": "NO (announcements)"}, True),
        (GROUP | {"auto_submitted": "auto-replied"}, True),
        (GROUP | {"x_original_sender": "no-reply@shop.test"}, True),
        (GROUP | {"x_auto_response_suppress": "All"}, True),
        ({"sender": "MAILER-DAEMON"}, True),
        ({"sender": "no-reply@example.test"}, True),
        ({"sender": "no-reply@example.test", "reply_to": "customer@example.test"}, False),
        ({"subject": "Automatic reply: Order"}, True),
        ({"subject": "Out of office chairs"}, False),
    ],
)
async def test_mail_from_programs_is_automated(headers, automated):
    assert (await received(letter(**headers))).automated is automated


PASSED = "mx.example.test; spf=pass; dmarc=pass (p=reject) header.from=example.test"


@pytest.mark.parametrize(
    ("sender", "verdicts", "trusted"),
    [
        ("Boss@example.test", [PASSED], True),
        ("boss@example.test", ["mx.example.test; dkim=pass header.d=example.test"], True),
        ("boss@example.test", [], False),
        ("sales@example.test", [PASSED], False),
        ("boss@example.test, sales@example.test", [PASSED], False),
        ("boss@example.test", ["mx.example.test; dmarc=fail", PASSED], False),
        ("boss@example.test", [PASSED.replace("mx.", "other.")], False),
        ("boss@example.test", ["mx.example.test; dkim=pass header.d=other.test"], False),
        ("boss@example.test", [f"mx.example.test; spf=fail ({PASSED} )"], False),
        ("boss@example.test", [f'mx.example.test; spf=fail smtp.mailfrom="{PASSED} "@x'], False),
    ],
)
async def test_only_the_receiving_servers_verdict_makes_mail_trusted(sender, verdicts, trusted):
    trace = "".join(f"Authentication-Results: {verdict}\r\n" for verdict in verdicts)
    raw = trace.encode() + letter(sender=sender)
    options = {"trusted_senders": ["boss@example.test"], "verified_by": "mx.example.test"}
    assert (await received(raw, **options)).trusted is trusted
    assert not (await received(raw)).trusted


def test_senders_cannot_be_trusted_by_name_alone():
    with pytest.raises(SetupError, match="needs verified_by="):
        MailWebhook("secret", trusted_senders=["@example.test"])


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (b"\x00\xff not mail", "no mail headers"),
        (letter(b"Content-Type: message/rfc822\n\n" * 99, content_type="message/rfc822"), "nested"),
        (multipart("mixed", *[b"\r\nx"] * 2000), "1000 parts"),
        (letter(b"x\n" * 1_000_001), "lines"),
    ],
    ids=["noise", "deep", "wide", "long"],
)
async def test_mail_that_cannot_be_parsed_arrives_flagged_and_raw(raw, problem):
    event = await received(raw)
    assert event.type == "mail.unparsed"
    assert problem in event.data["problem"]
    assert problem in event.text
    assert base64.b64decode(event.data["raw"]) == raw


PIECES = [
    *(f"\n{name}:".encode() for name in ("From", "Subject", "Date", "References", "Message-ID")),
    *(f"\nContent-Type: {kind}".encode() for kind in ("text/html", "multipart/mixed;boundary=b")),
    *b"; ;charset= ;name= ;name*= ;name*0*= ;charset*= utf-7'' =?utf-8?b? ?= < > @ ( \"".split(),
    *(b"\n\n", b"\n--b\n", b" ", b"\r", b"+2AA-", b"\x00", b"\xff", b"1 Jan 1 0:0 +9999"),
]


@settings(deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=5), max_size=40).map(b"".join))
def test_any_bytes_give_an_event_that_can_be_stored(raw):
    event = as_event(raw, "mail", None)
    assert json.dumps([event.text, event.facts, event.data], ensure_ascii=False).encode()
    assert 0 < len(event.key.encode()) <= 512


async def test_the_event_loop_keeps_turning_while_a_big_mail_is_read():
    raw = letter("<p>Row <b>one</b></p>\n" * 20_000, content_type="text/html")
    turns = []

    async def tick():
        while True:
            turns.append(time.monotonic())
            await anyio.sleep(0.001)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        event = await received(raw)
        tasks.cancel_scope.cancel()
    assert event.facts["body"].count("Row one") == 20_000
    assert len(turns) > 10
