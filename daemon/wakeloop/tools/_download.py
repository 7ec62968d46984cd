"""Get a URL, connecting only to addresses that were checked."""

import socket
from collections.abc import Sequence

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from ._addresses import Address, Allowed, as_address, resolve
from ._bounds import PDF_START
from ._pages import Page
from ._tool import ToolError

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


class _Pinned(AbstractResolver):
    """Answers with what was checked, as a second look-up might give something else."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=str(address),
                port=port,
                family=socket.AF_INET if address.version == 4 else socket.AF_INET6,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        """There is nothing to release."""


async def download(link: str, allowed: Allowed, max_bytes: int, max_pdf_bytes: int) -> Page:
    url = _parse(link, URL())
    cookies = aiohttp.CookieJar()
    for _ in range(_MAX_REDIRECTS + 1):
        resolver = _Pinned(await _checked_addresses(url, allowed))
        try:
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(resolver=resolver, use_dns_cache=False),
                    cookie_jar=cookies,
                    headers={"User-Agent": "wakeloop"},
                    timeout=aiohttp.ClientTimeout(),
                ) as session,
                session.get(url, allow_redirects=False) as response,
            ):
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return await _read(response, max_bytes, max_pdf_bytes)
                url = _parse(response.headers["Location"], url)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ToolError(f"Cannot fetch from {url.host}: {error}") from None
    raise ToolError(f"The URL redirects more than {_MAX_REDIRECTS} times. Try another.")


def _parse(link: str, base: URL) -> URL:
    try:
        url = base.join(URL(link.strip()))
        if url.scheme in ("http", "https") and url.raw_host and url.host:
            address = as_address(url.raw_host)
            # aiohttp asks no resolver about a number, so it gets the one spelling that we check.
            return url if address is None else url.with_host(str(address))
    except ValueError:
        pass
    what = "The URL redirects to" if base else "The URL is"
    raise ToolError(f"{what} {link[:200]!r}. Only whole http:// and https:// URLs can be fetched.")


async def _checked_addresses(url: URL, allowed: Allowed) -> list[Address]:
    host = url.raw_host or ""
    try:
        spelled = as_address(host)
        found = await resolve(host) if spelled is None else [spelled]
    except (OSError, UnicodeError):
        raise ToolError(f"The host {url.host} is not known. Check its spelling.") from None
    if passed := [address for address in found if allowed.includes(host, address)]:
        return passed
    raise ToolError(
        f"Refused: {url.host} is a private, local or reserved address. "
        "Use a public URL, or ask the operator to list this host in fetch_url(allow=[...])."
    )


async def _read(response: aiohttp.ClientResponse, max_bytes: int, max_pdf_bytes: int) -> Page:
    body, limit = bytearray(), max_bytes
    while len(body) <= limit and (chunk := await response.content.read(65536)):
        body += chunk
        limit = max_pdf_bytes if body.startswith(PDF_START) else max_bytes
    return Page(
        name=response.url.name or "document.pdf",
        status=response.status,
        media_type=response.content_type,
        charset=response.charset,
        body=bytes(body[:limit]),
        cut=len(body) > limit,
    )
