"""Outgoing requests and the proxy variables."""

import os

import aiohttp
import pytest
from aiohttp import web

from support.daemons import SECRET
from support.vendor_api import use
from support.web import serving
from wakeloop import SetupError, http_session
from wakeloop._client.transport import Transport
from wakeloop._http import proxy_for
from wakeloop_sources import SSE, Slack


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
async def proxy(monkeypatch):
    """The requests that reach the proxy, which answers them itself."""
    seen = []

    async def answer(request):
        seen.append(request)
        return web.json_response({"from": "proxy"})

    async with serving(answer) as port:
        monkeypatch.setenv("ALL_PROXY", f"http://me:hunter2@127.0.0.1:{port}")
        yield seen


@pytest.fixture
async def url():
    async def answer(request):
        return web.json_response({"from": "server"})

    async with serving(answer) as port:
        yield f"http://127.0.0.1:{port}"


async def test_each_request_goes_to_the_proxy_with_its_password(proxy, url):
    async with http_session() as session:
        for _ in range(2):
            assert await (await session.get(f"{url}/a")).json() == {"from": "proxy"}
    assert [each.headers["Proxy-Authorization"] for each in proxy] == ["Basic bWU6aHVudGVyMg=="] * 2


@pytest.mark.parametrize(
    ("no_proxy", "target", "direct"),
    [
        ("", "http://127.0.0.1:81", False),
        ("*", "https://a.test", True),
        ("b.test, .a.test", "https://api.a.test/x", True),
        ("a.test", "https://data.test", False),
        ("a.test:8443", "https://user:pass@a.test:8443", True),
        ("localhost,10.0.0.0/8", "http://10.1.2.3:81", True),
        ("10.0.0.0/8,fd00::/8", "http://11.1.2.3", False),
        ("::1", "http://[::1]:81", True),
    ],
)
def test_no_proxy_takes_names_ports_and_networks(monkeypatch, no_proxy, target, direct):
    monkeypatch.setenv("all_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(target) == (None if direct else "http://127.0.0.1:3128")


async def test_a_proxy_that_refuses_a_tunnel_is_named_without_its_password(proxy, url):
    async with http_session() as session:
        with pytest.raises(aiohttp.ClientConnectorError, match="the proxy answered 40") as caught:
            await session.get(url.replace("http:", "https:"))
    assert "hunter2" not in repr(caught.value)


async def test_a_socks_proxy_is_refused_and_not_bypassed(monkeypatch, url):
    monkeypatch.setenv("ALL_PROXY", url.replace("http:", "socks5:"))
    async with http_session() as session:
        with pytest.raises(aiohttp.ClientConnectorError, match=r"not an http.*NO_PROXY"):
            await session.get(url)


async def test_reply_tools_and_streams_go_through_the_proxy(proxy, url):
    await use(Slack(SECRET, token="token", base_url=url, channel="C1").reply, [], text="Hi")
    with pytest.raises(SetupError, match="is application/json"):
        await SSE(f"{url}/events").check()
    assert [each.path for each in proxy] == ["/chat.postMessage", "/events"]


async def test_the_client_uses_the_proxy_except_for_a_daemon_on_this_machine(proxy, url):
    for address, expected in [(url, "server"), ("http://daemon.test", "proxy")]:
        transport = Transport(address, "token", None)
        assert await transport.json("GET", "/v1/agents") == {"from": expected}
        await transport.close()
