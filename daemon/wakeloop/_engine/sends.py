"""Deliver what is in an instance's outbox: at least once, and in order for each destination."""

from typing import TYPE_CHECKING
from urllib.parse import quote

from .._config import mask, unmask
from .._core import records as r
from .._core.errors import WakeloopError
from .._core.instance import Address, Instance
from .._core.values import encode
from .._store.mailbox import Mailbox
from .._tasks import PerLoop, backoff
from ..models._provider import retry_after

if TYPE_CHECKING:
    import aiohttp

_TIMEOUT_SECONDS = 30
_LONGEST_BACKOFF_SECONDS = 3600


def _new_session() -> "aiohttp.ClientSession":
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
    return aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


_sessions = PerLoop(_new_session, lambda session: session.close())


class _Undelivered(Exception):
    def __init__(self, why: str, final: bool = False, wait: float | None = None) -> None:
        super().__init__(why)
        self.final, self.wait = final, wait


def next_sends(i: Instance) -> list[r.Outgoing]:
    """The oldest send to each destination."""
    return list({(s.agent, s.key, s.url): s for s in reversed(i.outbox)}.values())


async def deliver(mailbox: Mailbox, send: r.Outgoing) -> r.Sent | r.SendFailed | r.DeadLetter:
    try:
        try:
            if send.url:
                await _post(send, unmask(send.url, send.secrets))
            else:
                address = Address(send.agent or "", send.key or "")
                await mailbox.event(address, send.event, hops=send.hops)
        except WakeloopError as error:
            raise _Undelivered(str(error)) from None
    except _Undelivered as failure:
        why = mask(str(failure))
        if failure.final or send.attempts + 1 >= mailbox.limits.send_attempts:
            return r.DeadLetter(send, why)
        wait = failure.wait or backoff(send.attempts, first=1, longest=_LONGEST_BACKOFF_SECONDS)
        return r.SendFailed(send.id, why, mailbox.store.now() + int(wait * 1000))
    return r.Sent(send.id)


async def _post(send: r.Outgoing, url: str) -> None:
    import aiohttp

    headers = {"Content-Type": "application/json", "Idempotency-Key": quote(send.event.id, safe="")}
    session = await _sessions.get()
    try:
        async with session.post(
            url, data=encode(send.event), headers=headers, allow_redirects=False
        ) as reply:
            status, wait = reply.status, retry_after(reply.headers)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise _Undelivered(f"The request failed: {type(error).__name__}: {error}") from None
    if status >= 300:
        raise _Undelivered(f"The receiver answered {status}.", final=status == 410, wait=wait)
