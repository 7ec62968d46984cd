"""A vendor's HTTP API, with its rate limits, pages and redirects."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

import anyio

from wakeloop import SetupError, ToolError, http_session, keep_secret

from .._payload import Payload, clip
from .._tokens import TokenFunction, fresh_token

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession
    from yarl import URL

_ATTEMPTS = 5
_MOST_REDIRECTS = 5
_MOST_PAGES = 50
_MASKED_TOKENS = 100
_LONGEST_WAIT_SECONDS = 90  # in all, for one request
_SILENCE_SECONDS = 30
_UNKNOWN = "It may have been posted all the same, so posting it again could double it."
_FIXES = {
    401: "The token is wrong or has expired; the operator must replace token=.",
    403: "The token lacks a permission, or the conversation is locked; tell the operator.",
    404: "It is gone, the token cannot see it, or base_url= is wrong; tell the operator.",
    410: "It has expired or was deleted.",
}

Body = Mapping[str, Any] | None


class Refused(ToolError):
    """The API answered 4xx, and so did nothing."""


class NotFound(Refused):
    """The API answered 404."""


class Api:
    FIXES: ClassVar[Mapping[int, str]] = _FIXES

    def __init__(self, vendor: str, base_url: str, token: str | TokenFunction | None) -> None:
        self.vendor = vendor
        self.base_url = base_url.rstrip("/")
        if not base_url.startswith(("https://", "http://")) or not urlsplit(base_url).hostname:
            raise SetupError(f"{vendor}()'s base_url= is not a URL. Start it with https://.")
        if not (token is None or isinstance(token, str) or callable(token)):
            raise SetupError(f"{vendor}()'s token= is a string, or a function that returns one.")
        self.token = token if callable(token) else (token or "").strip()
        self._recent_tokens: deque[str] = deque(maxlen=_MASKED_TOKENS)
        if isinstance(self.token, str):
            keep_secret(f"{vendor.upper()}_TOKEN", self.token)
            if not (self.token.isascii() and self.token.isprintable()):
                raise SetupError(
                    f"{vendor}()'s token= has a character no token has. Copy it again."
                )

    async def get(self, path: str) -> Payload:
        """Nothing, if the answer is 204."""
        async with self._request("GET", path) as response:
            return Payload(None) if response.status == 204 else await self._json(response)

    async def query(self, url: str, body: Mapping[str, Any]) -> Payload:
        """A POST that changes nothing, such as GraphQL's, to a URL at the API's origin."""
        async with self._request("POST", url, body, repeatable=True) as response:
            return await self._json(response)

    async def post(self, path: str, body: Mapping[str, Any]) -> Payload:
        async with self._request("POST", path, body) as response:
            return await self._json(response)

    async def patch(self, path: str, body: Mapping[str, Any]) -> Payload:
        async with self._request("PATCH", path, body, repeatable=True) as response:
            return await self._json(response)

    async def pages(self, path: str, field: str | None = None) -> list[Payload]:
        """Every item of a list, which is the answer itself or its `field`."""
        items: list[Payload] = []
        path, _, first_query = path.partition("?")
        query = first_query
        for number in range(1, _MOST_PAGES + 1):
            async with self._request("GET", f"{path}?{query}") as response:
                page = await self._json(response)
            items += (found := (page[field] if field else page).items)
            if following := response.links.get("next"):
                # Only its query, since a server behind a proxy may not know its own address.
                query = urlsplit(str(following["url"])).query
            elif found and len(items) < (
                Payload(response.headers.get("X-Total-Count")).serial or 0
            ):
                query = f"{first_query}&page={number + 1}"  # some of Gitea's lists have no links
            else:
                break
        return items

    @asynccontextmanager
    async def download(self, path: str) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self._request("GET", path) as response:
            yield response.content.iter_any()

    def error(self, text: str) -> ToolError:
        return ToolError(self._masked(text))

    def _masked(self, text: str) -> str:
        for token in self._recent_tokens:
            text = text.replace(token, "[token]")
        return text

    async def access_token(self) -> str:
        token = self.token
        try:
            return await fresh_token(token, self.vendor) if callable(token) else token
        except SetupError as error:
            raise ToolError(f"Nothing was sent. Tell the operator: {error}") from None

    def may_renew(self, refused: str) -> bool:
        """Whether `access_token` may give another token than the one that has just met a 401."""
        return callable(self.token)

    async def _authorization(self) -> str:
        if (token := await self.access_token()) not in self._recent_tokens:
            self._recent_tokens.append(token)
        return f"Bearer {token}"

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Body = None, *, repeatable: bool = False
    ) -> AsyncIterator[ClientResponse]:
        import aiohttp

        repeatable = repeatable or method == "GET"
        timeout = aiohttp.ClientTimeout(connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        try:
            async with (
                http_session(timeout=timeout) as session,
                await self._persist(session, method, path, body, repeatable) as response,
            ):
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            unsent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            harmless = repeatable or isinstance(error, unsent)
            fix = "Try later; if it lasts, the operator must check base_url= and the network."
            is_proxys = isinstance(error, aiohttp.ClientProxyConnectionError)
            raise self.error(
                f"The connection to {self.vendor} failed "
                f"({error if is_proxys else type(error).__name__}). "
                f"{fix if harmless else _UNKNOWN}"
            ) from None

    async def _persist(
        self, session: ClientSession, method: str, path: str, body: Body, repeatable: bool
    ) -> ClientResponse:
        """Wait out rate limits. After a server's error, repeat only what does no harm twice."""
        waited, attempt = 0.0, 0
        while (response := await self._follow(session, method, path, body)).status >= 300:
            async with response:
                said = (await response.content.read(10_000)).decode(errors="replace")
            attempt += 1
            sent = response.request_info.headers.get("Authorization", "").removeprefix("Bearer ")
            if response.status == 401 and attempt == 1 and self.may_renew(sent):
                continue  # it may have expired on the way
            wait = _rate_limit_wait(response, said, attempt)
            if wait is None:
                if not repeatable or response.status < 500 or attempt == _ATTEMPTS:
                    raise self._refusal(method, path, response.status, said, repeatable)
                wait = _retry_after(response) or 2**attempt / 8
            if attempt == _ATTEMPTS or waited + wait > _LONGEST_WAIT_SECONDS:
                raise self.error(
                    f"{self.vendor} is over its rate limit or busy, and did nothing. "
                    f"Try again in {max(wait, 1):.0f} s."
                )
            waited += wait
            await anyio.sleep(wait)
        return response

    async def _follow(
        self, session: ClientSession, method: str, path: str, body: Body
    ) -> ClientResponse:
        """Follow redirects. The token, and anything posted, go to the API's own origin only."""
        from yarl import URL

        url = URL(self.base_url + path if path.startswith("/") else path, encoded=True)
        home = _origin(url)
        for _ in range(_MOST_REDIRECTS):
            headers = {"User-Agent": "wakeloop"}
            if _origin(url) == home:
                headers["Authorization"] = await self._authorization()
            response = await session.request(
                method, url, json=body, headers=headers, allow_redirects=False
            )
            if response.status // 100 != 3 or "Location" not in response.headers:
                break
            url = url.join(URL(response.headers["Location"], encoded=True))
            if method != "GET" and (response.status < 307 or _origin(url) != home):
                break
            response.release()
        return response

    async def _json(self, response: ClientResponse) -> Payload:
        try:
            return Payload(json.loads(await response.read()))
        except ValueError:
            raise self.error(
                f"{self.vendor}'s answer is not JSON. The operator must check base_url=."
            ) from None

    def _refusal(
        self, method: str, path: str, status: int, said: str, repeatable: bool
    ) -> ToolError:
        with suppress(ValueError):
            answer = Payload(json.loads(said))
            said = (answer["message"] or answer["error"]).text or said
            details = (each["message"].text for each in answer["errors"].items)
            said = ": ".join([said, *filter(None, details)])
        if status >= 500:
            fix = "Try again later." if repeatable else _UNKNOWN
        elif status < 400:
            fix = "The API has moved; the operator must correct base_url=."
        else:
            fix = self.FIXES.get(status, "Correct that, and try again.")
        reason = clip(self._masked(said), 300) or "no reason given"
        kind = NotFound if status == 404 else Refused if status // 100 == 4 else ToolError
        return kind(
            f"{self.vendor} answered {status} to {method} {path.partition('?')[0]}: {reason}. {fix}"
        )


def _origin(url: URL) -> tuple[object, ...]:
    return url.scheme, url.host, url.port


def _rate_limit_wait(response: ClientResponse, said: str, attempt: int) -> float | None:
    """Seconds until the limit lifts, or None if this refusal is not a rate limit."""
    if response.status not in (403, 429):
        return None
    if (seconds := _retry_after(response)) is not None:
        return seconds
    for prefix in ("X-RateLimit", "RateLimit"):  # GitHub's and GitLab's
        reset = Payload(response.headers.get(f"{prefix}-Reset")).serial
        if reset and response.headers.get(f"{prefix}-Remaining", "0") == "0":
            return max(reset - time.time(), 1)
    if "secondary rate limit" in said:
        return 60  # what GitHub asks for when it names no time
    return 2**attempt / 2 if response.status == 429 else None


def _retry_after(response: ClientResponse) -> float | None:
    given = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(given))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(given).timestamp() - time.time())
    return None
