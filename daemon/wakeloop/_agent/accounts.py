"""Accounts: sums of usage that any instances of any agents can be charged to."""

from .._core import records as r
from .._core.errors import SetupError
from .._core.spelling import suggest
from .._core.usage import NO_USAGE, Usage
from .._core.values import clean
from .._store.base import WINDOW_MS, Window
from .scope import Recorded, current_scope

LONGEST_NAME = 512


def charge_to(account: str) -> None:
    """In a hook that is not a gate: add what this instance uses to an account, such as a tenant's.

    That holds until the next change, so call it at each. A sub-agent is charged to the accounts
    that its parent had when it started. Usage is added with the commit that logs it, exactly once.
    """
    if (scope := current_scope()) is None or scope.accounts is None:
        raise SetupError("charge_to() can be called only from a hook that is not a gate.")
    scope.accounts.add(_checked(account))


async def account_usage(account: str, window: Window = "lifetime") -> Usage:
    """In a hook or tool: what has been charged to an account this UTC hour, day, or ever."""
    if (scope := current_scope()) is None:
        raise SetupError("account_usage() can be called only from a hook or a tool.")
    if window not in WINDOW_MS:
        raise SetupError(f"There is no window {window!r}. {suggest(window, WINDOW_MS)}")
    account = _checked(account)
    if isinstance(scope.store, Recorded):
        reading = scope.store.reading(window, account)
    else:
        total = await scope.store.account_usage(account, window)
        if account in scope.instance.accounts:
            total += sum(filter(None, map(r.own_usage, scope.records)), NO_USAGE)
        reading = r.Read(window, total, account)
    scope.noted.append(reading)
    return reading.total


def _checked(account: str) -> str:
    if not (isinstance(account, str) and 0 < len(account) <= LONGEST_NAME):
        raise SetupError(
            f"An account's name is a text of 1 to {LONGEST_NAME} characters, not {account!r:.80}."
        )
    return clean(str.__str__(account))
