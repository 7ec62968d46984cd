import base64

import msgspec
import pytest

from support.files import make_pdf
from wakeloop import Message, pdf
from wakeloop._core.values import encode


def test_a_pdf_reads_as_text_and_keeps_its_file_through_storage():
    data = make_pdf("Total: 42 EUR", "")
    stored = encode(Message("user", content=[pdf(data, name="invoice.pdf")]))
    message = msgspec.json.decode(stored, type=Message)
    assert message.text == (
        "[PDF 'invoice.pdf', 2 pages]\n\n[Page 1]\nTotal: 42 EUR\n\n"
        "[Page 2]\n(This page has no text. It may be a scan.)"
    )
    assert base64.b64decode(message.content[0]["pdf"]["data"]) == data


def test_redacting_the_text_drops_the_file():
    part = pdf(make_pdf("Card 4242"))
    redacted = Message("user", content=[{**part, "text": part["text"].replace("4242", "****")}])
    assert redacted.content[0].keys() == {"type", "text"}


@pytest.mark.parametrize(
    "data", [make_pdf(*["Hello"] * 101), make_pdf("Hello", password="")], ids=["long", "locked"]
)
def test_a_pdf_that_providers_refuse_is_kept_as_text(data):
    part = pdf(data)
    assert "Hello" in part["text"]
    assert "pdf" not in part


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "cannot be read as a PDF"),
        (b"<html>Not found</html>", "cannot be read as a PDF"),
        (make_pdf("Hello")[:200], "cannot be read as a PDF"),
        (make_pdf("Hello", password="secret"), "needs a password"),
    ],
    ids=["empty", "html", "cut", "password"],
)
def test_an_unreadable_pdf_is_refused_by_name(data, complaint):
    with pytest.raises(ValueError, match=f"'a.pdf' {complaint}"):
        pdf(data, name="a.pdf")
