"""Requests to a daemon, its refusals as errors, and its feed across reconnections."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import anyio
import msgspec

from .._config import DEFAULT_DATA_DIR, DEFAULT_PORT, env, find_secret
from .._core.errors import SetupError, WakeloopError
from .._core.values import encode
from .._http import http_session
from .._tasks import PerLoop, backoff

if TYPE_CHECKING:
    import aiohttp

Json = dict[str, Any]

_TIMEOUT_SECONDS = 60
_FEED_RECONNECTS = 20
_THIS_MACHINE = re.compile(r"\w+://(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?])([:/]|$)")


class ApiError(WakeloopError):
    """The daemon refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _new_session(url: str) -> aiohttp.ClientSession:
    import aiohttp

    # A proxy cannot reach a daemon on this machine, and should not be handed its token.
    return http_session(direct=bool(_THIS_MACHINE.match(url)), cookie_jar=aiohttp.CookieJar())


def segment(text: str) -> str:
    return quote(text, safe="", errors="replace").replace(".", "%2E")  # a key may be ".."


def instance_path(agent: str, key: str, action: str = "") -> str:
    if not key:
        raise SetupError("An instance's key cannot be empty.")
    return f"/v1/agents/{segment(agent)}/{segment(key)}" + (f"/{action}" if action else "")


def call_action(call_id: str) -> str:
    return f"calls/{segment(call_id)}"


class Transport:
    def __init__(self, url: str | None, token: str | None, data_dir: str | Path | None) -> None:
        url = url or env("WAKELOOP_URL", f"http://127.0.0.1:{DEFAULT_PORT}")
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._token = token
        self._data_dir = Path(data_dir or env("WAKELOOP_DATA_DIR", DEFAULT_DATA_DIR))
        self._sessions = PerLoop(lambda: _new_session(self.url), lambda session: session.close())

    async def close(self) -> None:
        await self._sessions.close()

    async def follow(
        self, first: aiohttp.ClientResponse, query: Json
    ) -> AsyncGenerator[Json, None]:
        async for item in _server_sent(first, query):
            yield item
        failures = 0
        while True:
            await anyio.sleep(backoff(failures, first=0.1, longest=5))
            try:
                async with self.open("GET", "/v1/feed", query=query) as response:
                    failures = 0
                    async for item in _server_sent(response, query):
                        yield item
            except ApiError as error:
                if (failures := failures + 1) > _FEED_RECONNECTS or (error.status or 500) < 500:
                    raise

    async def json(self, method: str, path: str, **options: Any) -> Json:
        async with self.open(method, path, **options) as response:
            with self._network():
                body = await response.read()
        try:
            return dict(msgspec.json.decode(body or b"{}"))
        except (TypeError, ValueError):
            raise ApiError(f"{self.url} is not a Wakeloop daemon. Check the URL.") from None

    @contextmanager
    def _network(self) -> Iterator[None]:
        import aiohttp

        try:
            yield
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ApiError(
                f"Cannot reach a daemon at {self.url} ({cause}). "
                "Start one with `wakeloop serve APP`, or correct --url or WAKELOOP_URL."
            ) from None

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Json | None = None,
        headers: Mapping[str, str] | None = None,
        is_slow: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        import aiohttp
        import yarl

        given = {name: value for name, value in (query or {}).items() if value is not None}
        token = self._token or find_secret("WAKELOOP_TOKEN", self._data_dir / "token")
        if token and not token.strip().isprintable():
            raise SetupError("The token has a line break or a control character. Copy it again.")
        try:
            target = f"{path}?{urlencode(given, doseq=True)}"
        except UnicodeEncodeError as error:
            raise SetupError(f"{error.object!r} is not valid Unicode.") from None
        data = None if body is None else BytesIO(encode(body))
        patience = None if is_slow else _TIMEOUT_SECONDS + given.get("wait", 0)
        session = await self._sessions.get()
        with self._network():
            response = await session.request(
                method,
                yarl.URL(self.url + target, encoded=True),
                data=data,
                headers={
                    "Authorization": f"Bearer {token or ''}".strip(),
                    "Content-Type": "application/json",
                    **(headers or {}),
                },
                timeout=aiohttp.ClientTimeout(connect=10, sock_read=patience),
            )
        async with response:
            if response.status >= 400:
                with self._network():
                    raise ApiError(_detail(await response.read(), response), response.status)
            yield response


def _detail(body: bytes, response: aiohttp.ClientResponse) -> str:
    try:
        return str(msgspec.json.decode(body)["detail"])
    except (LookupError, TypeError, ValueError):
        return _not_a_daemon(response)


def _not_a_daemon(response: aiohttp.ClientResponse) -> str:
    return f"{response.url.origin()} answered {response.status}. Is it a Wakeloop daemon?"


async def _server_sent(response: aiohttp.ClientResponse, query: Json) -> AsyncIterator[Json]:
    """The daemon's events until the connection ends, keeping `query["after"]` up to date."""
    import aiohttp
    import httpx2

    stream = httpx2.Response(
        response.status,
        headers=response.raw_headers,
        content=response.content.iter_any(),
        request=httpx2.Request("GET", str(response.url)),
    )
    stream.headers.pop("Content-Encoding", None)  # aiohttp has undone it
    try:
        with suppress(aiohttp.ClientError, TimeoutError):
            async for event in httpx2.EventSource(stream, max_event_size=None):
                item = {"kind": event.event}
                if event.event == "message":
                    item = {"kind": "commit", "id": event.id}
                    query["after"] = event.id
                yield {**item, **msgspec.json.decode(event.data)}
    except httpx2.SSEError:
        raise ApiError(_not_a_daemon(response), response.status) from None
