"""`wakeloop erase`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from .._core.errors import SetupError
from .options import REMOTE, AgentName, Remote
from .render import Json
from .terminal import say, say_json, say_table

_REMAINS = (
    "What remains: backups and exports; Redis's own files, until they are rewritten; and what "
    "was sent elsewhere. The manual's page on forgetting has the whole list."
)


async def erase(
    agent: AgentName,
    key: Annotated[str | None, Parameter(help="The instance's key.")] = None,
    /,
    *,
    prefix: Annotated[str | None, Parameter(help="Erase every key that starts with this.")] = None,
    yes: Annotated[bool, Parameter(help="Do not ask first.")] = False,
    remote: Remote = REMOTE,
) -> int:
    """Remove an instance with its sub-agents, forks, feed entries and other traces.

    It lists the instances, and asks. If it is cut short, run it again.

    Example: `wakeloop erase support customer-7`, or `wakeloop erase triage --prefix octo/app#`
    """
    if (key is None) == (prefix is None) or not (key or prefix):
        raise SetupError("Name what to erase: either a key, or --prefix and the start of the keys.")
    async with remote.client() as client:
        erased = await client.erase(agent, key, prefix=prefix, dry_run=not yes)
        if _has_any(erased) and not yes:
            if not _is_confirmed(erased, remote.json):
                say("Nothing was erased. Answer y, or pass --yes.", stderr=True)
                return 1
            erased = await client.erase(agent, key, prefix=prefix)
    if remote.json:
        say_json(erased)
    elif _has_any(erased):
        _report(erased, has_listed=not yes)
    else:
        say(f"There is nothing to erase. `wakeloop ls {agent}` lists its instances.")
    return 0


def _has_any(found: Json) -> bool:
    return bool(found["instances"] or found["shared_entries"])


def _list(found: Json) -> None:
    rows = [[each["agent"], each["key"], each["relation"]] for each in found["instances"]]
    say_table(["AGENT", "KEY", "WHY"], rows)


def _is_confirmed(found: Json, as_json: bool) -> bool:
    if as_json:  # standard output is for the result alone
        for each in found["instances"]:
            say(f"{each['agent']} {each['key']!r} ({each['relation']})", stderr=True)
    else:
        _list(found)
    count = found["shared_entries"]
    notes = f" and {count:,} note(s) or other shared entries" * bool(count)
    say(
        f"Erase {len(found['instances']):,} instance(s){notes} for good? [y/N] ",
        end="",
        stderr=True,
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _report(erased: Json, has_listed: bool) -> None:
    if not has_listed:
        _list(erased)
    say(
        f"Erased {len(erased['instances']):,} instance(s), {erased['feed_entries']:,} feed "
        f"entries, {erased['dead_letters']:,} dead letter(s) and "
        f"{erased['delivery_notes']:,} delivery note(s)."
    )
    if count := erased["shared_entries"]:
        say(f"Erased {count:,} note(s) or other shared entries.")
    for warning in erased["warnings"]:
        say((warning, "yellow"))
    say((_REMAINS, "dim"))
