"""The custom sources of docs/events.md, run as they are printed."""

import hmac
import re

from aiohttp import web

from support import ROOT, until
from support.pulling import collecting, inbox
from support.web import serving


def from_the_page(name):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/events.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if f"class {name}:" in block)
    assert len(code.splitlines()) < 30
    defined = {}
    exec(code, defined)
    return defined[name]


async def test_the_push_source_takes_a_signed_order_once(serve):
    async def post(body, secret=b"secret"):
        headers = {"X-Signature": hmac.new(secret, body, "sha256").hexdigest()}
        return (await daemon.http("POST", "/webhooks/shop", headers, data=body)).status

    daemon = await serve(collecting(from_the_page("Shop")("secret")))
    one, two = (b'{"id": "%d", "customer": "c"}' % n for n in (1, 2))
    assert [await post(one, b"wrong"), await post(b"[]")] == [401, 400]
    assert [await post(one), await post(one), await post(two)] == [200, 200, 200]
    assert [event.id for event in await inbox(daemon, 2)] == ["1", "2"]


async def test_the_pull_source_reads_on_from_its_cursor(serve):
    tickets, asked = [{"id": 1, "title": "Slow"}, {"id": 2, "title": "Down"}], []

    async def answer(request):
        asked.append(int(request.query["after"]))
        return web.json_response(tickets[asked[-1] :][:1])

    async with serving(answer) as port:
        daemon = await serve(collecting(from_the_page("Tickets")(f"http://127.0.0.1:{port}/")))
        assert [event.text for event in await inbox(daemon, 2)] == ["Slow", "Down"]
        await until(lambda: asked == [0, 1, 2])
