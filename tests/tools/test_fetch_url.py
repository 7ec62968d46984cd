"""Names resolve only to loopback here. Other addresses meet the pure check and nothing else."""

import gzip
import socket
import tracemalloc
from ipaddress import ip_address
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web

from support import free_port
from support.agents import call, harness
from support.files import make_pdf
from support.web import serving
from wakeloop import SetupError, ToolError
from wakeloop.tools import _download, fetch_url
from wakeloop.tools._addresses import Allowed, as_address

PNG = b"\x89PNG\r\n\x1a\n\0"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    asked = []

    async def resolve(name):
        asked.append(name)
        if name == "unknown.test":
            raise socket.gaierror
        return [ip_address("127.0.0.1")]

    def refuse(*_, **__):
        raise AssertionError("the system's resolver was asked")

    monkeypatch.setattr(_download, "resolve", resolve)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    return asked


@pytest.fixture
async def site():
    """Serves `site.pages`, each the arguments of a response or a handler."""

    async def answer(request):
        site.hosts.append(request.url.host)
        page = site.pages[request.path]
        return await page(request) if callable(page) else web.Response(**page)

    async with serving(answer) as port:
        site = SimpleNamespace(pages={"/": {"text": "home"}}, hosts=[], port=port)
        site.url = f"http://site.test:{port}"
        yield site


def fetch(url, **bounds):
    return fetch_url(allow=["site.test"], **bounds)(url)


def redirect(location):
    return {"status": 302, "headers": {"Location": location}}


@pytest.mark.parametrize(
    "host",
    """10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 240.0.0.1
    255.255.255.255 192.0.0.192 198.18.0.1 168.63.129.16 2852039166 0xa9fea9fe 0251.0376.0251.0376
    10.1 0 10.0.0.1. :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:10.0.0.1
    ::ffff:a9fe:a9fe ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1""".split(),  # noqa: SIM905
)
def test_the_check_refuses_what_is_not_public(host):
    assert not Allowed([]).includes(host, as_address(host))


@pytest.mark.parametrize("host", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_the_check_passes_what_is_public(host):
    assert Allowed([]).includes(host, as_address(host))


def test_the_check_passes_only_the_names_and_networks_that_are_listed():
    allowed = Allowed(["Wiki.internal", "10.1.0.0/16"])
    assert allowed.includes("wiki.internal.", ip_address("192.168.0.1"))
    assert allowed.includes("other", ip_address("::ffff:10.1.2.3"))
    assert not allowed.includes("a.wiki.internal", ip_address("10.2.0.1"))


@pytest.mark.parametrize(
    "host", ["site.test", "127.0.0.1", "127.1", "2130706433", "0x7f.1", "[::1]", "[::ffff:7f00:1]"]
)
async def test_loopback_is_refused_however_it_is_spelled(host, site):
    with pytest.raises(ToolError, match="Refused"):
        await fetch_url()(f"http://{host}:{site.port}/")
    assert site.hosts == []


async def test_an_allowed_address_is_reached_in_any_spelling(site):
    assert await fetch_url(allow=["127.0.0.0/8"])(f"http://0x7f.1:{site.port}/") == "home"


async def test_it_connects_to_the_address_that_it_checked(site, lookups):
    assert await fetch(site.url) == "home"
    assert (lookups, site.hosts) == (["site.test"], ["site.test"])


@pytest.mark.parametrize(
    ("location", "complaint"),
    [
        ("http://inner.test:{}/", "Refused: inner.test"),
        ("//127.0.0.1:{}/", "Refused"),
        ("ftp://site.test:{}/", "redirects to 'ftp:"),
        ("/go", "more than 10 times"),
    ],
)
async def test_each_redirect_is_checked(location, complaint, site):
    site.pages["/go"] = redirect(location.format(site.port))
    with pytest.raises(ToolError, match=complaint):
        await fetch(f"{site.url}/go")
    assert set(site.hosts) == {"site.test"}


async def test_html_behind_a_redirect_arrives_as_text_with_its_links(site):
    html = '<meta charset="latin-1"><script>x()</script><h1>Café</h1><a href="/m">Menu</a>'
    site.pages["/go"] = redirect("page")
    site.pages["/page"] = {"body": html.encode("latin-1"), "content_type": "text/html"}
    assert (await fetch(f"{site.url}/go")).split() == ["Café", "[Menu](/m)"]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('<p>a</p><p style="padding-left:80000000px;margin-top:900000em">b</p>', "a\n\nb"),
        ("<table><tr><th>wide cell<th>b<tr><td>c<td>d</table>", "wide cell | b\nc | d"),
        ('<?xml version="1.0" encoding="utf-8"?><p>é<i style="display: none">b</i><o:p>', "é"),
        pytest.param("<ul>" * 200 + "a<br>b", "a\n" + " " * 20 + "b", id="deep lists"),
        ("<section>a</section><dl><dt>b<dd>c</dl>", "a\nb\nc"),
        ("<!-- nothing -->", "[The page has no text.]"),
    ],
)
async def test_a_pages_layout_does_not_pad_its_text(html, text, site):
    site.pages["/"] = {"text": html, "content_type": "text/html"}
    assert await fetch(site.url) == text


async def test_the_size_is_capped_after_decompression(site):
    site.pages["/"] = {
        "body": gzip.compress(b"a" * 50_000_000, 1),
        "headers": {"Content-Encoding": "gzip"},
    }
    tracemalloc.start()
    try:
        assert await fetch(site.url, max_bytes=5) == "[Only the first 5 bytes were read.]\naaaaa"
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


async def test_a_body_that_never_ends_times_out(site):
    async def stall(request):
        await web.StreamResponse().prepare(request)
        await anyio.sleep_forever()

    site.pages["/"] = stall
    with pytest.raises(ToolError, match=r"timed out after 0.1 s"):
        await fetch(site.url, timeout=0.1)


async def test_an_image_reaches_the_model_as_an_image(site):
    site.pages["/"] = {"body": PNG, "content_type": "image/png"}
    h = harness([call("fetch_url", url=site.url), "ok"], tools=[fetch_url(allow=["site.test"])])
    assert (await h.send("go")).messages[2].content[0]["media_type"] == "image/png"


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ({"status": 404, "text": "Try /docs"}, "answered 404.\nTry /docs"),
        ({"body": b"PK\0\0", "content_type": "application/zip"}, r"\(application/zip\) is binary"),
        ({"body": b"junk", "headers": {"Content-Encoding": "gzip"}}, "Cannot fetch"),
    ],
)
async def test_an_answer_that_is_of_no_use_is_an_error(page, complaint, site):
    site.pages["/"] = page
    with pytest.raises(ToolError, match=complaint):
        await fetch(site.url)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("file:///no/such/file", "Only whole http"),
        ("site.test/page", "Only whole http"),
        ("http://[", "Only whole http"),
        ("http://unknown.test/", "is not known"),
        ("http://site.test:{}/", "Cannot fetch from site.test"),
    ],
)
async def test_a_url_that_leads_nowhere_is_an_error(url, complaint):
    with pytest.raises(ToolError, match=complaint):
        await fetch(url.format(free_port()))


@pytest.mark.parametrize("allow", ["wiki.internal", True, ["http://wiki.internal"], ["*.internal"]])
def test_a_wrong_allow_list_is_refused_at_once(allow):
    with pytest.raises(SetupError, match="allow="):
        fetch_url(allow=allow)


async def test_a_page_that_says_latin_1_is_read_as_browsers_read_it(site):
    html = '<meta charset="ISO-8859-1">“5 €”'
    site.pages["/page"] = {"body": html.encode("cp1252"), "content_type": "text/html"}
    assert await fetch(f"{site.url}/page") == "“5 €”"


@pytest.mark.parametrize(
    ("body", "label"),
    [
        ("Café".encode("utf-16"), "text/plain"),
        ("Café".encode("utf-8-sig"), "text/plain; charset=latin-1"),
        ("Café".encode("latin-1"), "text/plain; charset=ISO-8859-1"),
        ("Café".encode(), "text/plain; charset=nonsense"),
        ("Café".encode(), "text/plain; charset=hex"),
        (b"\xff>" + "Café".encode(), "text/plain"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>Café'.encode("latin-1"), "application/xml"),
    ],
)
async def test_text_is_decoded_by_its_mark_or_else_its_label(body, label, site):
    site.pages["/"] = {"body": body, "headers": {"Content-Type": label}}
    assert (await fetch(site.url)).rpartition(">")[2] == "Café"


async def test_a_pdf_is_read_whatever_its_label_and_has_a_bound_of_its_own(site):
    site.pages["/a.pdf"] = {"body": make_pdf("Total: 5")}
    part = await fetch(f"{site.url}/a.pdf", max_bytes=10)
    assert (part["pdf"]["name"], "Total: 5" in part["text"]) == ("a.pdf", True)
    with pytest.raises(ToolError, match="over the limit of 10 bytes"):
        await fetch(f"{site.url}/a.pdf", max_pdf_bytes=10)
    site.pages["/a.pdf"] = {"body": b"%PDF-1.7 and no more"}
    with pytest.raises(ToolError, match="cannot be read as a PDF"):
        await fetch(f"{site.url}/a.pdf")


async def test_the_proxy_variables_are_ignored(site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert await fetch(site.url) == "home"
