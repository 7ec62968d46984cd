"""The command for what accounts have used."""

from datetime import date
from typing import Annotated

import msgspec
from cyclopts import Parameter

from .._core.errors import SetupError
from .._core.usage import Usage
from .options import REMOTE, Remote
from .render import Json
from .terminal import Piece, say, say_json, say_table


async def accounts(
    account: Annotated[str | None, Parameter(help="Show this one, day by day.")] = None,
    /,
    *,
    since: Annotated[date | None, Parameter(help="The first UTC day, such as 2026-12-01.")] = None,
    until: Annotated[date | None, Parameter(help="The last UTC day.")] = None,
    delete: Annotated[bool, Parameter(help="Forget the account.", negative=())] = False,
    remote: Remote = REMOTE,
) -> None:
    """Show what each value of a `budget(scope=function)` has used.

    Example: `wakeloop accounts --since 2026-12-01 --until 2026-12-31 --json`
    """
    if delete and (account is None or since or until):
        raise SetupError("--delete forgets all of one account. Name it, and give no days.")
    async with remote.client() as client:
        if delete and account is not None:
            await client.delete_account(account)
            return say_json({"deleted": account}) if remote.json else say("Deleted.")
        found = [each async for each in client.accounts(account, since=since, until=until)]
    if remote.json:
        return say_json(found)
    if not found:
        return say("Nothing has been charged to an account. See budget(scope=function).")
    if account is not None and not any(found[0]["usage"].values()):
        return say(f"Nothing is charged to {account!r}. `wakeloop accounts` lists them.")
    rows = [_row(each["account"], each["usage"]) for each in found]
    if account is not None:
        rows = [*(_row(*day) for day in found[0]["days"].items()), _row("total", found[0]["usage"])]
    say_table(["ACCOUNT" if account is None else "DAY (UTC)", "USD", "TOKENS", "TURNS"], rows)


def _row(name: str, used: Json) -> list[Piece]:
    usage = msgspec.convert(used, Usage)
    unpriced = f" ({usage.unpriced_tokens:,} unpriced)" if usage.unpriced_tokens else ""
    return [name, f"{usage.usd:.4f}", f"{usage.tokens:,}{unpriced}", f"{usage.turns:,}"]
