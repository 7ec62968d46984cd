"""A tool that reads a web page."""

from collections.abc import Sequence
from typing import Any

import anyio

from .._config import MIB
from ._addresses import Allowed
from ._bounds import check_amounts
from ._pages import readable
from ._tool import Tool, ToolError

_EXCERPT_CHARACTERS = 1000


def fetch_url(
    *,
    allow: Sequence[str] = (),
    max_bytes: int = 2 * MIB,
    max_pdf_bytes: int = 32 * MIB,
    timeout: float = 30,
) -> Tool:
    """A tool that gets a public http(s) URL, and gives HTML as text.

    Args:
        allow: Host names, addresses and networks that may be reached although they are not public.
        max_bytes: How much of a body is read, counted after decompression.
        max_pdf_bytes: The largest PDF that is read.
        timeout: Seconds for the whole call, redirects included.
    """
    allowed = Allowed(allow)
    check_amounts("fetch_url", max_bytes=max_bytes, max_pdf_bytes=max_pdf_bytes, timeout=timeout)

    async def fetch(url: str) -> Any:
        """Get a web page as text, or a JSON, text, PDF or image file.

        Args:
            url: The whole address, starting with https:// or http://.
        """
        from ._download import download  # aiohttp is slow to import

        with anyio.move_on_after(timeout):
            page = await download(url, allowed, max_bytes, max_pdf_bytes)
            content = await anyio.to_thread.run_sync(readable, page, abandon_on_cancel=True)
            if page.status >= 300:
                excerpt = content[:_EXCERPT_CHARACTERS] if isinstance(content, str) else ""
                raise ToolError(f"The server answered {page.status}.\n{excerpt}".rstrip())
            if content is None:
                why = f"over the limit of {len(page.body)} bytes" if page.cut else "binary"
                raise ToolError(
                    f"The content ({page.media_type}) is {why}. Look for a text or HTML version."
                )
            if page.cut:
                return f"[Only the first {max_bytes} bytes were read.]\n{content}"
            return content or "[The page has no text.]"
        raise ToolError(f"The fetch timed out after {timeout:g} s. Try later, or another URL.")

    return Tool(fetch, name="fetch_url", idempotent=True, timeout=timeout + 1)
