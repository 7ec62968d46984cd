"""The set-up that every outgoing HTTP request shares, except `fetch_url`'s."""

from __future__ import annotations

import functools
import ipaddress
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession


def http_session(*, direct: bool = False, **options: Any) -> ClientSession:
    """An aiohttp session that honours `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

    It keeps no cookies, reads no `.netrc`, and has no timeout and no limit on connections, so one
    slow server holds up no other. `options` go to aiohttp, and replace these defaults. `direct`
    ignores the proxy variables.
    """
    import aiohttp
    from yarl import URL

    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)
    options.setdefault("timeout", aiohttp.ClientTimeout())
    options.setdefault("cookie_jar", aiohttp.DummyCookieJar())
    if direct:
        return aiohttp.ClientSession(**options)
    cached_proxy_for = functools.lru_cache(maxsize=256)(proxy_for)

    async def through_proxy(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        target = request.connection_key  # without the proxy, whose URL may hold a password
        try:
            proxy = cached_proxy_for(str(request.url.origin()))
            if proxy and not request.proxy:
                request.update_proxy(URL(proxy), None, None)
        except ValueError:
            cause = "the proxy's address is not an http(s) URL"
        else:
            try:
                return await send(request)
            except aiohttp.ClientHttpProxyError as error:
                cause = f"the proxy answered {error.status} {error.message}"
        fix = "correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or list the host in NO_PROXY"
        raise aiohttp.ClientProxyConnectionError(target, OSError(None, f"{cause}; {fix}"))

    middlewares = (*options.pop("middlewares", ()), through_proxy)
    return aiohttp.ClientSession(middlewares=middlewares, **options)


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for a URL. Raises ValueError unless it is http(s)."""
    import urllib.request

    target, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if (
        not proxy
        or urllib.request.proxy_bypass(target.netloc.rpartition("@")[2])
        or _in_listed_network(target.hostname or "", proxies.get("no", ""))
    ):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ValueError("only http and https proxies are supported")
    return proxy


def _in_listed_network(host: str, no_proxy: str) -> bool:
    """urllib knows neither 10.0.0.0/8 nor ::1, which curl and Go take in NO_PROXY."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
