"""What accounts have used, for billing. `budget(scope=function)` keeps one for each value."""

import asyncio
from datetime import date, timedelta
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .._core.state import spelled_out
from .._core.usage import NO_USAGE, Usage
from .._core.values import clean
from .._ingest.sources import Rejected
from .._store.base import window_number
from .._store.redis.accounts import DAYS_KEPT
from .call import Call
from .replies import json_reply

_PAGE = 100


class AccountQuery(Struct):
    account: Annotated[str, Meta(min_length=1)]


class AccountsQuery(Struct):
    account: Annotated[str, Meta(min_length=1, description="Only this one.")] | None = None
    since: Annotated[date, Meta(description="The first UTC day to count.")] | None = None
    until: Annotated[date, Meta(description="The last UTC day to count.")] | None = None
    cursor: str = ""


class Account(Struct):
    account: str
    usage: Usage  # with no `since`, from the account's start
    days: dict[str, Usage]


class Accounts(Struct):
    accounts: list[Account]
    next: str | None


async def list_accounts(call: Call) -> web.Response:
    """What each account has used, in all and by UTC day. Pass `next` as `cursor`.

    A scoped token gets only its own. For the prefix "acme:", those are "acme" and "acme:...".
    """
    query, accounts = call.query(AccountsQuery), call.engine.store.accounts
    prefix, scope = _prefix(call), call.caller.scope
    oldest = _day(window_number("day", call.engine.store.now()) - DAYS_KEPT)
    since, until = query.since or oldest, query.until or date.max
    if min(since, until) < oldest:
        raise Rejected(410, f"Days are kept from {oldest} on. Give no days for a lifetime's total.")
    if since > until:
        raise Rejected(400, f"since ({since}) is after until ({until}). Swap them.")
    if query.account is None:
        names = await accounts.names(prefix, clean(query.cursor), _PAGE + 1)
        bare = prefix[:-1]  # it sorts before them all
        if scope and scope.owns(bare) and bare > query.cursor and await accounts.periods(bare):
            names.insert(0, bare)
    elif scope is None or scope.owns(query.account):
        names = [clean(query.account)]
    else:
        raise Rejected(403, f"This token reads only the accounts of the prefix {prefix!r}.")

    async def read(name: str) -> Account:
        periods = await accounts.periods(name)
        kept = {_day(number): each for (window, number), each in periods.items() if window == "day"}
        days = {day.isoformat(): each for day, each in kept.items() if since <= day <= until}
        if query.since:
            return Account(name, sum(days.values(), NO_USAGE), days)
        later = sum((each for day, each in kept.items() if day > until), NO_USAGE)
        return Account(name, periods.get(("lifetime", 0), NO_USAGE) - later, days)

    found = await asyncio.gather(*map(read, names[:_PAGE]))
    return json_reply(spelled_out(Accounts(found, names[_PAGE - 1] if names[_PAGE:] else None)))


async def delete_account(call: Call) -> web.Response:
    """Forget what an account has used. Its caps start again from nothing."""
    account = clean(call.query(AccountQuery).account)
    if not await call.engine.store.accounts.delete(account):
        raise Rejected(404, f"There is no account {account!r}. `wakeloop accounts` lists them.")
    return web.Response(status=204)


def _prefix(call: Call) -> str:
    """An account is no agent's, so only a prefix can tell that it is the caller's own."""
    scope = call.caller.scope
    if scope and not scope.prefix:
        raise Rejected(403, "A scoped token needs a prefix to read an account.")
    return scope.prefix if scope else ""


def _day(number: int) -> date:
    return date(1970, 1, 1) + timedelta(number)
