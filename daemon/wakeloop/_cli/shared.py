"""The command for shared tables, such as the notes of `memory()`."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from cyclopts import Parameter

from .._core.errors import SetupError
from .._core.values import as_text
from .options import REMOTE, Remote
from .render import Json
from .terminal import Piece, say, say_json, say_table


async def shared(
    table: Annotated[str | None, Parameter(help='Such as "notes" or "pinned-notes".')] = None,
    /,
    *,
    agent: Annotated[str | None, Parameter(help="The table is this agent's.")] = None,
    scope: Annotated[str | None, Parameter(help="Or it is this scope's.")] = None,
    set: Annotated[
        tuple[str, str] | None, Parameter(help="A key and its new value, as JSON or else as text.")
    ] = None,
    delete: Annotated[str | None, Parameter(help="Delete this key.")] = None,
    remote: Remote = REMOTE,
) -> None:
    """List the notes and other tables that instances share, or correct or delete an entry.

    Example: `wakeloop shared notes --agent support --set 3f2a9c01de "Ann moved to Lisbon."`
    """
    if table is None and (set or delete):
        raise SetupError("Name the table, as in `wakeloop shared notes --agent NAME`.")
    async with remote.client() as client:
        if table is None:
            found = [
                each
                for each in await client.shared_tables()
                if agent in (None, each["agent"]) and scope in (None, each["scope"])
            ]
            return say_json(found) if remote.json else _say_tables(found)
        if set:
            await client.set_shared(table, set[0], _value(set[1]), agent=agent, scope=scope)
        if delete is not None:
            await client.delete_shared(table, delete, agent=agent, scope=scope)
        entries = await client.shared(table, agent=agent, scope=scope)
    if remote.json:
        say_json(entries)
    elif set or delete:
        say(f"Done. The table has {len(entries):,} key(s).")
    else:
        _say_entries(entries)


def _value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return text


def _say_tables(tables: Sequence[Json]) -> None:
    rows: list[list[Piece]] = [
        [each["name"], each["agent"] or "", each["scope"] or "", str(each["entries"])]
        for each in tables
    ]
    say_table(["TABLE", "AGENT", "SCOPE", "KEYS"], rows) if rows else say("No shared tables.")


def _say_entries(entries: Sequence[Json]) -> None:
    """Not as columns, which would cut off the text that a person has come to check."""
    for entry in entries:
        writer = entry["writer"]
        by = ["{agent} {key!r}, commit {seq}".format(**writer)] if writer else []
        by += ["a person"] * entry["edited"]
        origin = f"  {entry['time'][:10]}  by {', then '.join(by)}"
        say((entry["key"], "bold"), (origin, "dim"), ("  untrusted" * entry["untrusted"], "yellow"))
        say(f"  {as_text(entry['value'])}")
    if not entries:
        say("The table is empty. `wakeloop shared` lists the tables.")
