"""Deliver what is in an instance's outbox: at least once, and in order for each destination."""

import base64
import hmac
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from io import BytesIO
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from .._agent.compiled import CompiledAgent
from .._config import mask, secrets_in, unmask
from .._core import records as r
from .._core.draft import Draft, commit_of
from .._core.errors import SetupError, WakeloopError
from .._core.events import Event
from .._core.instance import Address, Instance
from .._core.state import moment, spelled_out
from .._core.subscriptions import id_of
from .._core.values import encode, thaw
from .._http import http_session
from .._store.mailbox import Mailbox
from .._tasks import PerLoop, backoff
from ..models._errors import retry_after

if TYPE_CHECKING:
    import aiohttp

NOTIFY_SECRET = "WAKELOOP_NOTIFY_SECRET"
_TIMEOUT_SECONDS = 30
_LONGEST_BACKOFF_SECONDS = 3600


def _new_session() -> "aiohttp.ClientSession":
    import aiohttp

    return http_session(timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS))


_sessions = PerLoop(_new_session, lambda session: session.close())


class _Undelivered(Exception):
    def __init__(self, why: str, final: bool = False, wait: float | None = None) -> None:
        super().__init__(why)
        self.final, self.wait = final, wait


def new_signing_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def next_sends(i: Instance) -> list[r.Outgoing]:
    """The oldest send to each destination."""
    return list({(s.agent, s.key, s.url, s.tool): s for s in reversed(i.outbox)}.values())


class Courier:
    """`secret` signs what goes to a URL, as Standard Webhooks specifies."""

    def __init__(
        self, mailbox: Mailbox, secret: str, locate: Callable[[Address], Awaitable[Address]]
    ) -> None:
        self._mailbox, self._locate = mailbox, locate
        self.relay = mailbox.relay
        self._key = secret.encode()
        if secret.startswith("whsec_"):
            try:
                self._key = base64.b64decode(secret.removeprefix("whsec_") + "==")
            except ValueError:
                raise SetupError(f"{NOTIFY_SECRET} must be base64 after its whsec_.") from None

    async def deliver(
        self, sender: Address, send: r.Outgoing
    ) -> r.Sent | r.SendFailed | r.DeadLetter:
        try:
            await self._attempt(sender, send)
        except _Undelivered as failure:
            return self.failed(send, str(failure), failure.final, failure.wait)
        return r.Sent(send.id)

    def failed(
        self, send: r.Outgoing, why: str, final: bool = False, wait: float | None = None
    ) -> r.SendFailed | r.DeadLetter:
        is_internal = bool(send.input or send.look_back)
        # A parent would wait for ever for a child's answer that was given up on.
        if final or (send.attempts + 1 >= self._mailbox.limits.send_attempts and not is_internal):
            return r.DeadLetter(send, mask(why))
        longest = 5 if is_internal else _LONGEST_BACKOFF_SECONDS
        wait = min(wait or backoff(send.attempts, first=1, longest=longest), longest)
        return r.SendFailed(send.id, mask(why), self._mailbox.store.now() + int(wait * 1000))

    async def _attempt(self, sender: Address, send: r.Outgoing) -> None:
        address = Address(send.agent or "", send.key or "")
        if send.tool:
            raise _Undelivered("Only its instance can call a tool, and that has given up.", True)
        try:
            if send.look_back:
                await self._mailbox.look_back(sender, *send.look_back)
            elif send.event is None:
                await self._mailbox.relay(send)
            elif send.url is None:
                origin = (sender.agent, sender.key, commit_of(send.id))
                address = await self._locate(address)
                await self._mailbox.event(address, send.event, hops=send.hops, sender=origin)
            else:
                await self._post(send.event, unmask(send.url, send.secrets))
        except WakeloopError as error:
            raise _Undelivered(str(error)) from None

    async def _post(self, event: Event, url: str) -> None:
        import aiohttp

        id, timestamp, body = quote(event.id, safe=""), str(int(time.time())), encode(event)
        digest = hmac.digest(self._key, f"{id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": id,
            "webhook-id": id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        session = await _sessions.get()
        try:
            post = session.post(url, data=BytesIO(body), headers=headers, allow_redirects=False)
            async with post as reply:
                status, wait = reply.status, retry_after(reply.headers)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise _Undelivered(f"The request failed: {type(error).__name__}: {error}") from None
        if status >= 300:
            raise _Undelivered(f"The receiver answered {status}.", final=status == 410, wait=wait)


def look_backs(draft: Draft) -> Iterator[r.Outgoing]:
    """A task for each new subscription. From the outbox, it runs only once the index has that."""
    old, new = draft.base.subscriptions, draft.instance.subscriptions
    for name, subscription in new.items() if old is not new else ():
        if old.get(name) is not subscription:
            task = id_of(name, subscription), subscription
            yield r.Outgoing(id=draft.new_id(), look_back=task)


def notifications(draft: Draft, compiled: CompiledAgent) -> Iterator[r.Outgoing]:
    """What an agent's `notify` URL is told about a commit."""
    i = draft.instance
    if i.setup.notify is None and compiled.agent.notify:
        url, secrets = mask(compiled.agent.notify), secrets_in(compiled.agent.notify)
    elif i.setup.notify:
        url, secrets = i.setup.notify, i.setup.secrets
    else:
        return
    for kind, details in _news(draft):
        agent = compiled.agent.name
        data = {"agent": agent, "key": i.key, "seq": i.seq + 1, "status": i.status, **details}
        id = draft.new_id()
        event = Event(kind, id=id, source=agent, key=i.key, time=moment(i.now), data=thaw(data))
        yield r.Outgoing(event, id=id, url=url, secrets=secrets)


def _news(draft: Draft) -> Iterator[tuple[str, dict[str, Any]]]:
    i = draft.instance
    for call in i.calls:
        if call.state == "held" and call.since > i.seq:
            yield "call.held", {"call": spelled_out(call)}
    for record in draft.records:
        if isinstance(record, r.Rested):
            yield "run.ended", {**spelled_out(record), "usage": spelled_out(i.run_usage)}
        elif isinstance(record, r.Failed):
            error = record.error  # the traceback stays at home
            yield (
                "instance.failed",
                {"kind": error.kind, "reason": error.message, "hook": error.hook},
            )
