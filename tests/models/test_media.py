"""No image or PDF blocks an instance."""

import base64
import io
import json
import random
import re

import pytest
from PIL import Image

from support.agents import event, on
from support.files import make_image, make_pdf
from support.providers import Fail, Say
from wakeloop import Agent, Patch, Tool, image, pdf
from wakeloop.models._media import MAX_BYTES, REFUSED_IMAGE, scaled
from wakeloop.testing import Harness

GOOD, BAD, OTHER = (image(make_image(size, size)) for size in (1, 2, 3))


@pytest.fixture(params=["anthropic", "openai", "responses"])
def kind(request):
    return request.param


def harness(providers, kind, *hooks, returning=None, name=None):
    tools = [Tool(lambda: returning, name="look")]
    return Harness(Agent("agent", model=providers.model(kind, name), tools=tools, hooks=hooks))


def opened(data):
    return Image.open(io.BytesIO(base64.b64decode(data)))


def holds(request, *parts):
    return [part["data"] in json.dumps(request) for part in parts]


def refusing(part, failure):
    return lambda body: all(holds(body, part)) and failure


async def test_a_large_image_is_sent_scaled_and_stored_whole(providers, kind):
    page = image(make_image(800, 10_000))
    providers.script(Say(calls=[("look", {})]), "ok")
    state = await harness(providers, kind, returning=page).send("go")
    (sent,) = re.findall(r'iVBOR[^"]+', json.dumps(providers.requests[1]))
    assert (opened(sent).size, state.messages[2].content[0]) == ((160, 2000), page)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        ("JPEG", "CMYK"),
        ("JPEG", "L"),
        ("GIF", "P"),
        ("WEBP", "RGBA"),
        ("PNG", "I;16"),
        ("PNG", "1"),
    ],
)
def test_each_kind_of_image_is_scaled(format, mode):
    assert opened(scaled(image(make_image(4000, 2, format, mode)))["data"]).size == (2000, 1)


def test_a_scan_in_16_bits_keeps_its_greys():
    Image.new("I;16", (4000, 2), 100 * 256).save(file := io.BytesIO(), "PNG")
    assert opened(scaled(image(file.getvalue()))["data"]).getpixel((0, 0)) == (100, 100, 100)


def test_a_scaled_photo_stands_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    assert opened(scaled(image(make_image(4000, 100, "JPEG", exif=exif)))["data"]).size == (
        50,
        2000,
    )


def test_an_image_of_too_many_bytes_is_compressed():
    noise = Image.frombytes("RGB", (1200, 1200), random.Random(0).randbytes(3 * 1200 * 1200))
    noise.save(file := io.BytesIO(), "PNG")
    assert len(base64.b64decode(scaled(image(file.getvalue()))["data"])) <= MAX_BYTES < file.tell()


@pytest.mark.parametrize(
    "failure",
    [
        Fail(400, "Could not process image"),
        Fail(400, "invalid type: sequence, expected a string"),
        Fail(404, "No endpoints found that support image input"),
        Fail(500, "image input is not supported"),
    ],
    ids=lambda failure: failure.message,
)
async def test_a_refused_image_is_replaced_by_a_note_for_good(providers, kind, failure, caplog):
    providers.rules.append(refusing(BAD, failure))
    providers.script(Say(calls=[("look", {})]), "ok", "still ok")
    h = harness(providers, kind, returning=BAD)
    await h.send(["Like this one:", GOOD])
    state = await h.send("And now?")
    assert (state.result.text, len(providers.requests)) == ("still ok", 4)
    assert holds(providers.requests[3], GOOD, BAD) == [True, False]
    assert REFUSED_IMAGE in json.dumps(providers.requests[3])
    assert failure.message in caplog.text


async def test_only_the_image_that_claude_names_is_replaced(providers):
    error = {"message": "No.", "details": {"paths": ["messages.2.content.0.content.1"]}}
    providers.rules.append(refusing(BAD, Fail(400, body={"error": error})))
    providers.script(Say(calls=[("look", {})]), "ok")
    await harness(providers, "anthropic", returning=[GOOD, BAD, OTHER]).send("go")
    assert holds(providers.requests[-1], GOOD, BAD, OTHER) == [True, False, True]


async def test_an_old_image_whose_link_has_died_is_replaced(providers, kind):
    providers.script("a", "b")
    h = harness(providers, kind)
    await h.send(["Look:", image("https://example.test/cat.png")])
    providers.rules.append(lambda body: "cat.png" in str(body) and Fail(400, "Unable to download"))
    assert (await h.send("And now?")).result.text == "b"


@pytest.mark.parametrize("failure", [Fail(413), Fail(400, "Too many images in request")])
async def test_the_oldest_images_make_room_in_a_request_that_is_too_large(providers, kind, failure):
    providers.rules.append(lambda body: all(holds(body, OTHER, GOOD)) and failure)
    providers.script("a", "b")
    h = harness(providers, kind)
    await h.send([OTHER])
    await h.send([GOOD])
    assert holds(providers.requests[-1], OTHER, GOOD) == [False, True]


async def test_an_image_stays_when_it_was_not_the_cause(providers, kind):
    providers.script(*[Fail(400, "Bad temperature")] * 2, "ok")
    h = harness(providers, kind)
    assert "Bad temperature" in (await h.send([GOOD])).error.message
    await h.resume()
    assert holds(providers.requests[-1], GOOD) == [True]


async def test_an_image_that_one_model_refused_is_shown_to_the_next(providers):
    providers.script(Fail(400, "No images"), "a", "b")
    h = harness(providers, "openai", on("event", Patch(model=providers.model("openai", "sighted"))))
    await h.send([GOOD])
    await h.push(event())
    await h.send("And now?")
    assert holds(providers.requests[-1], GOOD) == [True]


INVOICE = pdf(make_pdf("Total: 42 EUR"), name="invoice")


@pytest.mark.parametrize(
    ("kind", "name", "as_file"),
    [
        ("anthropic", None, True),
        ("bedrock", "profile", True),
        ("anthropic", "qwen3", False),
        ("openai", None, False),
        ("responses", None, False),
    ],
)
async def test_a_pdf_goes_as_a_file_or_else_as_its_text(providers, kind, name, as_file):
    providers.script("42")
    await harness(providers, kind, name=name).send(["How much?", INVOICE])
    (request,) = providers.requests
    assert (*holds(request, INVOICE["pdf"]), "42 EUR" in str(request)) == (as_file, not as_file)


async def test_openai_gets_a_pdf_as_a_file(providers, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{providers.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    providers.script("42")
    await Harness(Agent("agent", model="openai:gpt-6.1-sol")).send([INVOICE])
    (part,) = providers.requests[0]["input"][0]["content"]
    assert (part["type"], part["filename"]) == ("input_file", "invoice.pdf")
    assert part["file_data"] == f"data:application/pdf;base64,{INVOICE['pdf']['data']}"


async def test_a_refused_pdf_goes_as_its_text(providers):
    providers.rules.append(refusing(INVOICE["pdf"], Fail(400, "The PDF specified was not valid.")))
    providers.script("42")
    assert (await harness(providers, "anthropic").send([INVOICE])).result.text == "42"
    assert "42 EUR" in str(providers.requests[1])


async def test_a_tools_pdf_reaches_the_model(providers, kind):
    providers.script(Say(calls=[("look", {})]), "42")
    await harness(providers, kind, returning=INVOICE).send("How much?")
    sent = providers.requests[1]
    assert all(holds(sent, INVOICE["pdf"])) if kind == "anthropic" else "42 EUR" in str(sent)
