"""The HTTP client that the SDKs are given.

Their own client parses HTTP in Python, goes through all its connections at the start and the end
of each request, and reads each stream as fast as it comes. This one sends through aiohttp, and
reads at the pace that `_pacing.py` sets.
"""

import ssl
import urllib.request
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager

import aiohttp
import anyio
import httpx2
import yarl

from ._pacing import pacer

_SECONDS_TO_KEEP_ALIVE = 5  # less than servers do, so that none closes a connection under a request


def client(tls: ssl.SSLContext) -> httpx2.AsyncClient:
    made = httpx2.AsyncClient(transport=_Transport(tls), follow_redirects=True)
    made.headers.clear()  # the SDKs bring their own, and merging the two is slow
    return made


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._proxies: dict[tuple[str, bytes], str | None] = {}
        self._session = aiohttp.ClientSession(
            # The only limit on connections is the engine's on calls.
            connector=aiohttp.TCPConnector(
                ssl=tls, limit=0, keepalive_timeout=_SECONDS_TO_KEEP_ALIVE
            ),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, timeouts = request.url, request.extensions["timeout"]
        if (origin := (url.scheme, url.netloc)) not in self._proxies:
            self._proxies[origin] = _proxy_for(url)
        with _as_httpx_errors():
            with anyio.fail_after(timeouts["read"]):
                response = await self._session.request(
                    request.method,
                    yarl.URL(str(url), encoded=True),
                    headers=request.headers.multi_items(),
                    data=request.stream,
                    proxy=self._proxies[origin],
                    allow_redirects=False,
                )
        body = _Body(response, timeouts)
        return httpx2.Response(response.status, headers=response.raw_headers, stream=body)

    async def aclose(self) -> None:
        await self._session.close()


def _proxy_for(url: httpx2.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx2.ReadTimeout("timed out") from error
    except aiohttp.ClientResponseError as error:  # its text would show a proxy's password
        raise httpx2.NetworkError(f"{error.status} {error.message}") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise httpx2.NetworkError(str(error)) from error


class _Body(httpx2.AsyncByteStream):
    """The timeout is looked up at each read, so its reader can change it on the way."""

    def __init__(self, response: aiohttp.ClientResponse, timeouts: Mapping[str, float]) -> None:
        self._response, self._timeouts = response, timeouts

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pace, content = pacer(), self._response.content
        with _as_httpx_errors():
            while not content.at_eof():
                if not (chunk := content.read_nowait()):
                    with anyio.move_on_after(self._timeouts["read"]) as waiting:
                        chunk = await content.readany()
                    if waiting.cancelled_caught:
                        raise TimeoutError
                if not pace.crowded:
                    yield chunk
                    continue
                with self._left_in_the_socket():
                    await pace.turn_to_read()
                    yield chunk
                    if not content.is_eof():
                        await pace.rest()

    @contextmanager
    def _left_in_the_socket(self) -> Iterator[None]:
        connection = self._response.connection
        if transport := connection and connection.transport:
            transport.pause_reading()
        try:
            yield
        finally:
            if transport and not transport.is_closing():
                transport.resume_reading()

    async def aclose(self) -> None:
        self._response.release()  # which closes the connection, unless it was read to its end
