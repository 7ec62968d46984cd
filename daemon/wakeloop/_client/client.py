"""A method for each route."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, cast
from urllib.parse import quote

import msgspec

from .._core.errors import SetupError
from .._core.events import INBOX, Event
from .._core.messages import Content, ToolCall
from .._core.state import State, Status
from .._core.usage import Usage
from .._core.values import as_text, thaw
from .transport import Json, Transport, call_action, instance_path, segment

Role = Literal["read", "chat", "review", "full"]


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
        self._transport = Transport(url, token, data_dir)
        self.url = self._transport.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close its connections now, rather than when the event loop ends."""
        await self._transport.close()

    async def agents(self) -> list[Json]:
        """The definitions, with how many instances of each have each status."""
        return list((await self._transport.json("GET", "/v1/agents"))["agents"])

    async def overview(self, *, hours: int = 48) -> Json:
        """Events and spend by the hour, each source's health, and what needs a person."""
        return await self._transport.json("GET", "/v1/overview", query={"hours": hours})

    async def role(self) -> Role:
        """The role of this client's token."""
        return cast(Role, (await self.token_info())["role"])

    async def token_info(self) -> Json:
        """Its token's `role` and, for a scoped one, `scope`, `name`, `id` and when it `expires`."""
        return await self._transport.json("GET", "/v1/token")

    async def mint_token(
        self,
        agent: str | Sequence[str],
        *,
        role: Role,
        prefix: str | None = None,
        all_keys: bool = False,
        ttl: str | float | timedelta = "1h",
        name: str | None = None,
    ) -> str:
        """Make a token that reaches only some instances and their sub-agents, and expires.

        Args:
            agent: The agent whose instances it reaches, or several.
            role: "read" sees all of them, "review" also approves, and "full" also steers. "chat"
                sends messages, and sees only the visible conversation.
            prefix: What their keys start with. End it with a separator, as in "acme:".
            all_keys: In place of a prefix.
            ttl: How long it lasts: seconds, or a time such as "15m".
            name: Who the log says has acted.
        """
        body = {
            "agents": [agent] if isinstance(agent, str) else agent,
            "ttl": ttl.total_seconds() if isinstance(ttl, timedelta) else ttl,
            "role": role,
            "prefix": prefix,
            "all_keys": all_keys,
            "name": name,
        }
        return str((await self._transport.json("POST", "/v1/tokens", body=body))["token"])

    async def revoke_tokens(
        self, token: str | None = None, *, name: str | None = None, prefix: str | None = None
    ) -> int:
        """Revoke the scoped tokens that match all that is given, and return how many there were.

        `token` is a token or its id. `prefix` matches each token whose prefix starts with it.
        """
        body = {"token": token, "name": name, "prefix": prefix}
        return int((await self._transport.json("POST", "/v1/tokens/revoke", body=body))["revoked"])

    async def instances(
        self,
        agent: str,
        *,
        status: Status | Literal["held"] | None = None,
        search: str = "",
        where: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[Json]:
        """A summary of each instance whose key has `search`, the most recently changed first.

        `where` has keys of the agent's `index`, each with a value that `ext` must hold there, or
        with a list of values that it must all hold.
        """
        page: Json = {"next": ""}
        wanted = {f"ext.{name}": _texts(name, value) for name, value in (where or {}).items()}
        while page["next"] is not None:
            query = {"status": status, "search": search or None, "cursor": page["next"] or None}
            path = f"/v1/agents/{segment(agent)}"
            page = await self._transport.json("GET", path, query=query | wanted)
            for head in page["instances"]:
                yield head

    async def state(
        self,
        agent: str,
        key: str,
        *,
        at: int | None = None,
        messages: int | None = None,
        before: int | None = None,
    ) -> State:
        """The instance's state, now or after commit `at`.

        With `messages`, it has only that many: the last ones, or the last `before` an index.
        """
        query = {"at": at, "messages": messages, "before": before}
        return await self._state("GET", instance_path(agent, key), query=query)

    async def log(
        self, agent: str, key: str, *, after: int = 0, backwards: bool = False
    ) -> AsyncIterator[Json]:
        """The instance's commits after a given one, oldest first or `backwards`."""
        page: Json = {"next": "end" if backwards else after}
        while page["next"] is not None:
            query = {"after": after, "before" if backwards else "after": page["next"]}
            page = await self._transport.json("GET", instance_path(agent, key, "log"), query=query)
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
        reply = await self._transport.json(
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
        if fields.get("for_subscribers") is False:  # a daemon of an earlier release refuses it
            del fields["for_subscribers"]
        reply = await self._transport.json("POST", instance_path(agent, key, "events"), body=fields)
        return bool(reply["status"] == "stored")

    async def set_ext(
        self, agent: str, key: str, ext: Mapping[str, Any], *, now: bool = False
    ) -> State:
        """Merge keys into `ext`. None removes one.

        A failed instance takes them before its resume if no other input is pending, or with `now`.
        """
        path, query = instance_path(agent, key, "ext"), {"now": "true" if now else None}
        return await self._state("PATCH", path, body=ext, query=query)

    async def pending(self, agent: str, key: str) -> AsyncIterator[Json]:
        """The inputs that are stored and not yet applied, in the order in which they will be."""
        path, offset = instance_path(agent, key, "pending"), 0
        while page := (await self._transport.json("GET", path, query={"offset": offset}))["inputs"]:
            for input in page:
                yield input
            offset += len(page)

    async def withdraw(self, agent: str, key: str, id: str, *, by: str | None = None) -> State:
        """Take back a pending input, by the `id` that `pending` gives."""
        path = instance_path(agent, key, f"pending/{segment(id)}")
        return await self._state("DELETE", path, query={"by": by})

    async def pause(
        self, agent: str, key: str, *, reason: str | None = None, by: str | None = None
    ) -> State:
        """Start no more work until `resume`. Like any control, it logs `reason` and `by`."""
        return await self._post(agent, key, "pause", reason=reason, by=by)

    async def resume(
        self,
        agent: str,
        key: str,
        *,
        skip: bool = False,
        reason: str | None = None,
        by: str | None = None,
    ) -> State:
        """Go on after a pause or a failure. `skip` sets aside the change that a hook failed on."""
        return await self._post(agent, key, "resume", skip=skip, reason=reason, by=by)

    async def restart(
        self,
        agent: str,
        key: str,
        content: Content | None = None,
        *,
        reason: str | None = None,
        by: str | None = None,
    ) -> State:
        """Start over with an empty transcript, or with this message."""
        return await self._post(agent, key, "restart", content=content, reason=reason, by=by)

    async def interrupt(
        self, agent: str, key: str, *, reason: str | None = None, by: str | None = None
    ) -> State:
        """Cancel the work in flight."""
        return await self._post(agent, key, "interrupt", reason=reason, by=by)

    async def cancel_tools(
        self, agent: str, key: str, *, reason: str | None = None, by: str | None = None
    ) -> State:
        """Answer every open call as cancelled, and return to the model."""
        return await self._post(agent, key, "cancel-tools", reason=reason, by=by)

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
        reason: str | None = None,
        by: str | None = None,
    ) -> State:
        """Approve a held call, perhaps with other arguments.

        Given the `ToolCall` rather than its id, this is refused if the call has changed since.
        """
        return await self._answer(agent, key, call, approve=True, args=args, reason=reason, by=by)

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
        return await self._post(agent, key, call_action(id), since=since, **body)

    async def delete(self, agent: str, key: str) -> None:
        """Remove the instance, with its log and its pending inputs."""
        await self._transport.json("DELETE", instance_path(agent, key))

    async def erase(
        self,
        agent: str,
        key: str | None = None,
        *,
        prefix: str | None = None,
        dry_run: bool = False,
    ) -> Json:
        """Remove an instance, or all with a key `prefix`, and their sub-agents, forks and traces.

        The reply lists them. With `dry_run`, nothing is removed. If it fails, call it again.
        """
        path = f"/v1/agents/{segment(agent)}/erase"
        body = {"key": key, "prefix": prefix, "dry_run": dry_run}
        return await self._transport.json("POST", path, body=body, is_slow=True)

    async def why(
        self,
        agent: str,
        key: str,
        seq: int | None = None,
        *,
        ext: str | None = None,
        system: bool = False,
    ) -> list[Json]:
        """The causes behind a commit, or behind a key of `ext` or the system prompt."""
        path = instance_path(agent, key, f"why/{'last' if seq is None else seq}")
        query = {"ext": ext, "system": system or None}
        return list((await self._transport.json("GET", path, query=query))["causes"])

    async def why_event(
        self,
        id: str,
        *,
        source: str | None = None,
        agent: str | None = None,
        key: str | None = None,
    ) -> Json:
        """What became of an event. With `agent` and `key`, that log is searched too."""
        query = {"id": id, "source": source, "agent": agent, "key": key}
        return await self._transport.json("GET", "/v1/events/why", query=query)

    async def stats(
        self,
        agent: str | None = None,
        *,
        by: str | Sequence[str] = ("prompt", "model", "version"),
        limit: int = 100,
    ) -> Json:
        """Each score with its count and cost, as `rows` that are split `by` what did the work."""
        query = {"agent": agent, "by": by if isinstance(by, str) else ",".join(by), "limit": limit}
        return await self._transport.json("GET", "/v1/stats", query=query)

    async def effects(
        self, agent: str, key: str, seq: int, *, direct: bool = False, limit: int = 1000
    ) -> Json:
        """What a commit led to, across instances, as `effects`; and the `gaps` in that search."""
        path = instance_path(agent, key, f"effects/{seq}")
        query = {"direct": direct or None, "limit": limit}
        return await self._transport.json("GET", path, query=query)

    async def event_effects(
        self,
        id: str,
        *,
        source: str | None = None,
        agent: str | None = None,
        key: str | None = None,
        direct: bool = False,
        limit: int = 1000,
    ) -> Json:
        """Like `effects`, for an event. With `agent` and `key`, that log is searched for it too."""
        query = {"id": id, "source": source, "agent": agent, "key": key}
        options = {"direct": direct or None, "limit": limit}
        return await self._transport.json("GET", "/v1/events/effects", query=query | options)

    async def differences(self, agent: str, key: str, seq: int) -> list[Json]:
        """What each hook's patch changed in a commit."""
        path = instance_path(agent, key, f"differences/{seq}")
        return list((await self._transport.json("GET", path))["patches"])

    async def fork(
        self, agent: str, key: str, to: str, *, at: int | None = None, dry: bool = False
    ) -> State:
        """Make a paused copy of the state after commit `at`, under the key `to`.

        A `dry` one runs no tool and sends nothing.
        """
        only_if_set = {"dry": True} if dry else {}  # an earlier release refuses the field
        return await self._post(agent, key, "fork", to=to, at=at, **only_if_set)

    async def dead_letters(self) -> list[Json]:
        """The sends that were given up on, oldest first."""
        letters: dict[str, Json] = {}
        for offset in count(0, 1000):
            page = await self._transport.json("GET", "/v1/dead-letters", query={"offset": offset})
            known = len(letters)
            letters |= {each["id"]: each for each in page["dead_letters"]}
            if len(letters) == known or offset + 1000 >= page["total"]:
                break
        return list(letters.values())

    async def resend_dead_letter(self, id: str) -> None:
        """Try a dead letter once more. If that fails, it stays."""
        await self._transport.json("POST", f"/v1/dead-letters/{segment(id)}")

    async def drop_dead_letter(self, id: str) -> None:
        """Forget a dead letter."""
        await self._transport.json("DELETE", f"/v1/dead-letters/{segment(id)}")

    async def account_usage(
        self, account: str, *, since: date | str | None = None, until: date | str | None = None
    ) -> Usage:
        """What one value of a `budget(scope=)` has used: ever, or on these UTC days, inclusive."""
        (found,) = [each async for each in self.accounts(account, since=since, until=until)]
        return msgspec.convert(found["usage"], Usage)

    async def accounts(
        self,
        account: str | None = None,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
    ) -> AsyncIterator[Json]:
        """Each `account`, or just the one, with its `usage` in all and by `days`."""
        page: Json = {"next": ""}
        while page["next"] is not None:
            query = {"account": account, "since": since, "until": until, "cursor": page["next"]}
            page = await self._transport.json("GET", "/v1/accounts", query=query)
            for each in page["accounts"]:
                yield each

    async def delete_account(self, account: str) -> None:
        """Forget what an account has used. Its caps start again from nothing."""
        await self._transport.json("DELETE", "/v1/accounts", query={"account": account})

    async def shared_tables(self) -> list[Json]:
        """The shared tables that have entries: `name`, `agent` or `scope`, and how many."""
        return list((await self._transport.json("GET", "/v1/shared"))["tables"])

    async def shared(
        self, table: str, *, agent: str | None = None, scope: str | None = None
    ) -> list[Json]:
        """The entries of an agent's or a scope's shared table, oldest first."""
        path, query = f"/v1/shared/{segment(table)}", {"agent": agent, "scope": scope}
        return list((await self._transport.json("GET", path, query=query))["entries"])

    async def set_shared(
        self,
        table: str,
        key: str,
        value: Any,
        *,
        agent: str | None = None,
        scope: str | None = None,
    ) -> Json:
        """Add or correct an entry of a shared table. It counts as trusted from then on."""
        path = f"/v1/shared/{segment(table)}/entry"
        query = {"agent": agent, "scope": scope, "key": key}
        return await self._transport.json("PUT", path, query=query, body={"value": value})

    async def delete_shared(
        self, table: str, key: str, *, agent: str | None = None, scope: str | None = None
    ) -> None:
        """Delete an entry of a shared table."""
        query = {"agent": agent, "scope": scope, "key": key}
        await self._transport.json("DELETE", f"/v1/shared/{segment(table)}/entry", query=query)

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
        async with self._transport.open("GET", "/v1/feed", query=query) as first:
            query["after"] = first.headers["Wakeloop-Position"]
            items = self._transport.follow(first, query)
            try:
                yield items
            finally:
                await items.aclose()

    async def _post(self, agent: str, key: str, action: str, **body: object) -> State:
        return await self._state("POST", instance_path(agent, key, action), body=body)

    async def _state(self, method: str, path: str, **options: Any) -> State:
        return msgspec.convert(await self._transport.json(method, path, **options), State)


def _texts(name: str, wanted: Any) -> list[str]:
    values = thaw(wanted if isinstance(wanted, list | tuple | set) else [wanted])
    if not values or not all(isinstance(each, str | int | float) for each in values):
        raise SetupError(f"where= takes text, numbers and booleans, not {wanted!r} for {name!r}.")
    return [as_text(v).removesuffix(".0") if isinstance(v, float) else as_text(v) for v in values]
