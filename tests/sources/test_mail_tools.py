import pytest

from support import free_port, until
from support.agents import Slow
from support.files import make_pdf
from support.mail import (
    BEARER,
    PASSWORD,
    SECRET,
    certificate,
    letter,
    parsed,
    received,
    smtp_server,
    use,
    with_files,
)
from wakeloop import Agent, App, Route, SetupError, ToolCall
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import MailWebhook, Smtp

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def outbox():
    with smtp_server() as server:
        yield server


@pytest.fixture
def mail(outbox):
    smtp = Smtp("127.0.0.1", port=outbox.port, tls="off")
    return MailWebhook(SECRET, smtp=smtp, address='"Büro, Help" <help@example.test>')


async def test_a_reply_is_threaded_and_marked_as_automatic(mail, outbox):
    long_id = f"<{'x' * 200}@example.test>"
    second = letter(message_id=long_id, references="<first@example.test>", subject="RE: Größe")
    result = await use(mail.reply, letter(), second, text="Grüße.\n.\nHelp")

    [envelope] = outbox.envelopes
    reply = parsed(envelope.content)
    assert result.text == "Sent to customer@example.test."
    assert (envelope.mail_from, envelope.rcpt_tos) == (
        "help@example.test",
        ["customer@example.test"],
    )
    assert reply["From"].addresses[0].display_name == "Büro, Help"
    assert (reply["Subject"], reply["Auto-Submitted"]) == ("RE: Größe", "auto-replied")
    assert f"In-Reply-To: {long_id}\r\n".encode() in envelope.content
    assert reply["References"].split() == ["<first@example.test>", long_id]
    assert reply.get_content().splitlines() == ["Grüße.", ".", "Help"]
    assert envelope.content.isascii()


@pytest.mark.parametrize(
    ("reply_to", "recipient"),
    [
        ("one@example.test, two@example.test", "one@example.test"),
        ("büro@example.test", "büro@example.test"),
        ("sales@bücher.test", "sales@xn--bcher-kva.test"),
        ("nobody", "customer@example.test"),
    ],
)
async def test_a_reply_goes_to_one_address_that_the_mail_gives(mail, outbox, reply_to, recipient):
    await use(mail.reply, letter(reply_to=reply_to, cc="sales@example.test"), text="Hello")
    assert [each.rcpt_tos for each in outbox.envelopes] == [[recipient]]
    assert list(mail.reply.schema["properties"]) == ["text"]


async def test_a_subject_stays_text_in_the_reply(mail, outbox):
    twice_encoded = "=?utf-8?q?=3D=3Futf-8=3Fq=3Fa=3D0ABcc:b=3F=3D?="
    await use(mail.reply, letter(subject=twice_encoded), text="Hello")
    reply = parsed(outbox.envelopes[0].content)
    assert reply["Subject"] == "Re: =?utf-8?q?a=0ABcc:b?="
    assert "Bcc" not in reply


@pytest.mark.parametrize(
    ("mails", "text", "cause"),
    [
        ([letter(), letter("Away", auto_submitted="auto-replied")], "Hi", "sent automatically"),
        ([letter(sender=None)], "Hi", "no usable Reply-To or From"),
        ([], "Hi", "No mail has reached"),
        ([letter()], " ", "text is empty"),
    ],
)
async def test_a_reply_that_must_not_go_is_an_error(mail, outbox, mails, text, cause):
    result = await use(mail.reply, *mails, text=text)
    assert result.is_error
    assert cause in result.text
    assert not outbox.envelopes


async def test_a_reply_does_not_go_to_a_mail_that_the_model_has_not_seen(mail, outbox):
    thinking = Slow(ToolCall("mail_reply", args={"text": "Your address is on file."}))

    async def script(request):
        return "Done." if thinking.started else await thinking(request)

    agent = Agent("helper", model=Scripted(script), tools=[mail.reply], hooks=[deliver()])
    async with Harness(agent) as harness:
        await harness.push(await received(letter()), wait=False)
        await until(lambda: thinking.started)
        await harness.push(await received(letter(sender="other@example.test")))
        thinking.finish()
        await harness.settle()
    assert [each.rcpt_tos for each in outbox.envelopes] == [["customer@example.test"]]


async def test_the_servers_refusal_reaches_the_model(mail, outbox):
    outbox.refusal = "552 Mailbox full"
    result = await use(mail.reply, letter(), text="Hello")
    assert result.is_error
    assert "Nothing was sent" in result.text
    assert "Mailbox full" in result.text


async def test_replies_need_verified_tls_and_the_right_login(tmp_path, outbox):
    pem, key = certificate(tmp_path)

    async def outcome(**options):
        usual = {"port": secure.port, "user": "help@example.test", "password": PASSWORD}
        smtp = Smtp("127.0.0.1", **usual | {"ca_file": pem} | options)
        return (await use(MailWebhook(SECRET, smtp=smtp).reply, letter(), text="Hello")).text

    with smtp_server(pem, key) as secure:
        assert "Sent to" in await outcome()
        assert "Sent to" in await outcome(password=None, token=lambda: PASSWORD)
        assert "ca_file=" in await outcome(ca_file=None)
        assert "Check the user and the password" in await outcome(password="mistyped")
        assert "STARTTLS" in await outcome(port=outbox.port)
        assert "Nothing was sent. The connection" in await outcome(port=free_port())
    assert (len(secure.envelopes), len(outbox.envelopes)) == (2, 0)


async def test_an_agent_wakes_on_the_answer_to_its_reply_and_never_on_the_reply(
    serve, mail, outbox
):
    script = Scripted([ToolCall("mail_reply", args={"text": "Which size?"}), "Asked.", "Noted."])
    agent = Agent("helper", model=script, tools=[mail.reply], hooks=[deliver()])
    daemon = await serve(App([agent], routes=[Route(mail, to=agent)]))

    async def post(raw):
        return (await daemon.http("POST", "/webhooks/mail", BEARER, data=raw)).json["status"]

    assert [await post(letter()), await post(letter())] == ["stored", "duplicate"]
    await daemon.rested("helper", "first@example.test")
    reply = outbox.envelopes[0].content
    sent_id = parsed(reply)["Message-ID"]
    assert await post(reply) == "ignored"
    assert await post(reply.replace(b"X-Wakeloop-Agent", b"X-Dropped")) == "ignored"
    assert await post(reply.replace(sent_id.encode(), b"<relay@example.test>")) == "ignored"

    await post(letter("Large.", message_id="<third@example.test>", in_reply_to=sent_id))
    state = await daemon.rested("helper", "first@example.test", run=2)
    assert "Large." in state.messages[-2].text
    assert len(script.requests) == 3


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (("a.csv", "text/csv", "Größe;1".encode("cp1252")), "Größe;1"),
        (("a.log", "application/octet-stream", b"Started"), "Started"),
        (("a.eml", "message/rfc822", letter()), "Where is my order?"),
        (("a.zip", "application/zip", b"PK\3\4\0"), "Only text, PDFs and PNG"),
        (("a.pdf", "application/pdf", b"%PDF-1.7"), "cannot be read as a PDF"),
    ],
    ids=["text", "mislabelled", "mail", "binary", "damaged"],
)
async def test_an_attachment_is_read_as_text_or_refused(file, text):
    result = await use(MailWebhook(SECRET).attachment, with_files(file), letter(), name=file[0])
    assert text in result.text


@pytest.mark.parametrize("kind", ["application/pdf", "application/octet-stream"])
async def test_a_pdf_is_given_as_a_file_with_its_text(kind):
    raw = with_files(("bill", kind, make_pdf("Invoice 77", "Total: 12 EUR")))
    [part] = (await use(MailWebhook(SECRET).attachment, raw, name="bill")).content
    assert "[Page 2]\nTotal: 12 EUR" in part["text"]
    assert (part["pdf"]["name"], part["pdf"]["pages"]) == ("bill", 2)


async def test_a_long_pdf_is_read_in_pages():
    tool = MailWebhook(SECRET).attachment
    raw = with_files(("a.pdf", "application/pdf", make_pdf(*["x" * 1000] * 55, "The end")))
    assert (await use(tool, raw, name="a.pdf")).text.endswith("Pass offset=50000 to read on.]")
    assert (await use(tool, raw, name="a.pdf", offset=50_000)).text.endswith("The end")


@pytest.mark.parametrize("padding", [0, 4_000_000])
async def test_an_image_is_shown_to_the_model(padding):
    raw = with_files(("scan", "application/octet-stream", PNG + bytes(padding)))
    [part] = (await use(MailWebhook(SECRET).attachment, raw, name="scan")).content
    assert (part["type"], part["media_type"]) == ("image", "image/png")


async def test_what_was_left_out_of_a_mail_can_be_read_as_its_body():
    body = "Large.\n\nhelp@example.test wrote:\n> Which size?"
    assert (await use(MailWebhook(SECRET).attachment, letter(body), name="body")).text == body


async def test_a_long_attachment_is_read_in_pages():
    tool, raw = (
        MailWebhook(SECRET).attachment,
        with_files(("a", "text/plain", b"x" * 50_000 + b"y")),
    )
    assert (await use(tool, raw, name="a")).text.endswith("Pass offset=50000 to read on.]")
    assert (await use(tool, raw, name="a", offset=50_000)).text == "y"
    assert "This conversation has: a." in (await use(tool, raw, name="b")).text


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: MailWebhook(SECRET).reply, "smtp=Smtp"),
        (lambda: MailWebhook(SECRET).draft, "Imap"),
        (lambda: MailWebhook(SECRET, smtp=Smtp("127.0.0.1")).reply, "address="),
        (lambda: MailWebhook(SECRET, smtp="127.0.0.1"), "takes an Smtp"),
        (lambda: MailWebhook(SECRET, address="help"), "not a mail address"),
        (lambda: Smtp("127.0.0.1", password=PASSWORD), "needs user="),
    ],
)
def test_a_tool_without_its_settings_says_what_to_pass(make, fix):
    with pytest.raises(SetupError, match=fix):
        make()
