"""The daemon's HTTP API, for Python."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode

import anyio
import msgspec

from ._config import DEFAULT_DATA_DIR, DEFAULT_PORT, env, find_secret
from ._core.errors import SetupError, WakeloopError
from ._core.events import INBOX, Event
from ._core.messages import Content, ToolCall
from ._core.state import State, Status
from ._core.values import encode, thaw
from ._tasks import PerLoop, backoff

if TYPE_CHECKING:
    import aiohttp

Json = dict[str, Any]

_TIMEOUT_SECONDS = 60
_FEED_RECONNECTS = 20


class ApiError(WakeloopError):
    """The daemon refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _new_session() -> aiohttp.ClientSession:
    import aiohttp

    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace").replace(".", "%2E")  # a key may be ".."


def instance_path(agent: str, key: str, action: str = "") -> str:
    if not key:
        raise SetupError("An instance's key cannot be empty.")
    return f"/v1/agents/{_segment(agent)}/{_segment(key)}" + (f"/{action}" if action else "")


def call_action(call_id: str) -> str:
    return f"calls/{_segment(call_id)}"


class Client:
    """A connection to a daemon. Every method raises `ApiError` if it is refused.

    Args:
        url: Defaults to `WAKELOOP_URL`, or else http://127.0.0.1:8700.
        token: Defaults to `WAKELOOP_TOKEN`, or else the one in the daemon's `data_dir`.
        data_dir: Defaults to `WAKELOOP_DATA_DIR`, or else ./.wakeloop.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        data_dir: str | Path | None = None,
    ) -> None:
        url = url or env("WAKELOOP_URL", f"http://127.0.0.1:{DEFAULT_PORT}")
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._token = token
        self._data_dir = Path(data_dir or env("WAKELOOP_DATA_DIR", DEFAULT_DATA_DIR))
        self._sessions = PerLoop(_new_session, lambda session: session.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close its connections now, rather than when the event loop ends."""
        await self._sessions.close()

    async def agents(self) -> list[Json]:
        """The definitions, with how many instances of each have each status."""
        return list((await self._json("GET", "/v1/agents"))["agents"])

    async def instances(self, agent: str, *, status: Status | None = None) -> AsyncIterator[Json]:
        """A summary of each instance, the most recently changed first."""
        page: Json = {"next": ""}
        while page["next"] is not None:
            query = {"status": status, "cursor": page["next"] or None}
            page = await self._json("GET", f"/v1/agents/{_segment(agent)}", query=query)
            for head in page["instances"]:
                yield head

    async def state(self, agent: str, key: str, *, at: int | None = None) -> State:
        """The instance's state, now or after commit `at`."""
        return await self._state("GET", instance_path(agent, key), query={"at": at})

    async def log(self, agent: str, key: str, *, after: int = 0) -> AsyncIterator[Json]:
        """The instance's commits, oldest first."""
        page: Json = {"next": after}
        while page["next"] is not None:
            path = instance_path(agent, key, "log")
            page = await self._json("GET", path, query={"after": page["next"]})
            for commit in page["commits"]:
                yield commit

    async def send(
        self,
        agent: str,
        key: str,
        content: Content,
        *,
        wait: float | None = None,
        idempotency_key: str | None = None,
    ) -> State | None:
        """Send a message. With `wait`, return the state when its run ends or that time is up."""
        reply = await self._json(
            "POST",
            instance_path(agent, key, "messages"),
            body={"content": content},
            query={"wait": wait},
            headers={"Idempotency-Key": quote(idempotency_key)} if idempotency_key else None,
        )
        return msgspec.convert(reply, State) if wait else None

    async def send_event(
        self, agent: str, key: str, event: Event | Mapping[str, Any], *, into: str = INBOX
    ) -> bool:
        """Give the instance an event. Returns False if it has had that source and id already."""
        fields = {"into": into, **thaw(event)}
        fields["source"] = fields.get("source") or "api"
        reply = await self._json("POST", instance_path(agent, key, "events"), body=fields)
        return bool(reply["status"] == "stored")

    async def set_ext(self, agent: str, key: str, ext: Mapping[str, Any]) -> State:
        """Merge keys into `ext`. None removes one."""
        return await self._state("PATCH", instance_path(agent, key, "ext"), body=ext)

    async def pause(self, agent: str, key: str, *, reason: str | None = None) -> State:
        """Start no more work until `resume`."""
        return await self._control(agent, key, "pause", reason=reason)

    async def resume(self, agent: str, key: str, *, skip: bool = False) -> State:
        """Go on after a pause or a failure. `skip` sets aside the change that a hook failed on."""
        return await self._control(agent, key, "resume", skip=skip)

    async def restart(self, agent: str, key: str, content: Content | None = None) -> State:
        """Start over with an empty transcript, or with this message."""
        return await self._control(agent, key, "restart", content=content)

    async def interrupt(self, agent: str, key: str, *, reason: str | None = None) -> State:
        """Cancel the work in flight."""
        return await self._control(agent, key, "interrupt", reason=reason)

    async def cancel_tools(self, agent: str, key: str, *, reason: str | None = None) -> State:
        """Answer every open call as cancelled, and return to the model."""
        return await self._control(agent, key, "cancel-tools", reason=reason)

    async def start(
        self,
        agent: str,
        key: str,
        *,
        system: str | None = None,
        tools: Sequence[str] | None = None,
        model: str | None = None,
        context: Any = None,
        task: bool | None = None,
        notify: str | None = None,
    ) -> State:
        """Give the instance options of its own. One that is left out follows its agent."""
        body = {"system": system, "tools": tools, "model": model}
        more = {"context": context, "task": task, "notify": notify}
        return await self._state("PUT", instance_path(agent, key), body={**body, **more})

    async def approve(
        self,
        agent: str,
        key: str,
        call: ToolCall | str,
        *,
        args: Mapping[str, Any] | None = None,
        by: str | None = None,
    ) -> State:
        """Approve a held call, perhaps with other arguments.

        Given the `ToolCall` rather than its id, this is refused if the call has changed since.
        """
        return await self._answer(agent, key, call, approve=True, args=args, by=by)

    async def deny(
        self,
        agent: str,
        key: str,
        call: ToolCall | str,
        *,
        reason: str | None = None,
        by: str | None = None,
    ) -> State:
        """Deny a held call. The model reads `reason`."""
        return await self._answer(agent, key, call, approve=False, reason=reason, by=by)

    async def answer(
        self, agent: str, key: str, call: ToolCall | str, result: Any, *, is_error: bool = False
    ) -> State:
        """Give a deferred call its result."""
        return await self._answer(agent, key, call, result=result, is_error=is_error)

    async def _answer(self, agent: str, key: str, call: ToolCall | str, **body: object) -> State:
        id, since = (call, None) if isinstance(call, str) else (call.id, call.since)
        return await self._control(agent, key, call_action(id), since=since, **body)

    async def delete(self, agent: str, key: str) -> None:
        """Remove the instance, with its log and its pending inputs."""
        await self._json("DELETE", instance_path(agent, key))

    async def dead_letters(self) -> list[Json]:
        """Up to 1,000 of the sends that were given up on."""
        return list((await self._json("GET", "/v1/dead-letters"))["dead_letters"])

    async def resend_dead_letter(self, id: str) -> None:
        """Try a dead letter once more. If that fails, it stays."""
        await self._json("POST", f"/v1/dead-letters/{_segment(id)}")

    async def drop_dead_letter(self, id: str) -> None:
        """Forget a dead letter."""
        await self._json("DELETE", f"/v1/dead-letters/{_segment(id)}")

    @asynccontextmanager
    async def feed(
        self,
        *,
        agent: str | None = None,
        key: str | None = None,
        after: str | None = None,
        tokens: bool = False,
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Follow commits: `async with client.feed() as feed: async for item in feed: ...`.

        Nothing committed after entering is missed, across reconnections too. Each item has a
        `kind`: "commit", with an `id` to pass as `after` ("0" is the oldest kept); "token", with
        `tokens`; or "gap", if commits were trimmed before they were read.
        """
        query = {"agent": agent, "key": key, "after": after, "tokens": tokens or None}
        async with self._open("GET", "/v1/feed", query=query) as first:
            query["after"] = first.headers["Wakeloop-Position"]
            items = self._follow(first, query)
            try:
                yield items
            finally:
                await items.aclose()

    async def _follow(
        self, first: aiohttp.ClientResponse, query: Json
    ) -> AsyncGenerator[Json, None]:
        async for item in _server_sent(first, query):
            yield item
        failures = 0
        while True:
            await anyio.sleep(backoff(failures, first=0.1, longest=5))
            try:
                async with self._open("GET", "/v1/feed", query=query) as response:
                    failures = 0
                    async for item in _server_sent(response, query):
                        yield item
            except ApiError as error:
                if (failures := failures + 1) > _FEED_RECONNECTS or (error.status or 500) < 500:
                    raise

    async def _control(self, agent: str, key: str, action: str, **body: object) -> State:
        return await self._state("POST", instance_path(agent, key, action), body=body)

    async def _state(self, method: str, path: str, **options: Any) -> State:
        return msgspec.convert(await self._json(method, path, **options), State)

    async def _json(self, method: str, path: str, **options: Any) -> Json:
        async with self._open(method, path, **options) as response:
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
    async def _open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Json | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        import aiohttp
        import yarl

        given = {name: value for name, value in (query or {}).items() if value is not None}
        token = self._token or find_secret("WAKELOOP_TOKEN", self._data_dir / "token")
        session = await self._sessions.get()
        with self._network():
            response = await session.request(
                method,
                yarl.URL(f"{self.url}{path}?{urlencode(given)}", encoded=True),
                data=None if body is None else BytesIO(encode(body)),
                headers={
                    "Authorization": f"Bearer {token or ''}".strip(),
                    "Content-Type": "application/json",
                    **(headers or {}),
                },
                timeout=aiohttp.ClientTimeout(
                    connect=10, sock_read=_TIMEOUT_SECONDS + given.get("wait", 0)
                ),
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
        return f"{response.url.origin()} answered {response.status}. Is it a Wakeloop daemon?"


async def _server_sent(response: aiohttp.ClientResponse, query: Json) -> AsyncIterator[Json]:
    """The daemon's events until the connection ends, keeping `query["after"]` up to date."""
    import aiohttp

    buffer = bytearray()
    with suppress(aiohttp.ClientError, TimeoutError):
        async for chunk in response.content.iter_any():
            buffer += chunk
            if b"\n" not in chunk:
                continue
            *blocks, buffer = buffer.split(b"\n\n")
            for block in blocks:
                fields = dict(bytes(line).partition(b": ")[::2] for line in block.split(b"\n"))
                if b"data" in fields:
                    item = {"kind": fields.get(b"event", b"commit").decode()}
                    if b"id" in fields:
                        item["id"] = query["after"] = fields[b"id"].decode()
                    yield {**item, **msgspec.json.decode(fields[b"data"])}
