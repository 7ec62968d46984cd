"""Commands that ask a daemon about the past: why something happened, and a copy of it."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated

from cyclopts import Parameter

from .._core.errors import SetupError
from .options import REMOTE, AgentName, Key, Remote
from .render import Json
from .steering import control
from .terminal import one_line, say, say_json


async def why(
    agent: Annotated[str | None, Parameter(help="The agent's name.")] = None,
    key: Annotated[str | None, Parameter(help="The instance's key.")] = None,
    seq: Annotated[int | None, Parameter(help="A commit. By default the last.")] = None,
    /,
    *,
    ext: Annotated[str | None, Parameter(help="Say who last set this key of ext.")] = None,
    system: Annotated[bool, Parameter(help="Say who last set the system prompt.")] = False,
    event: Annotated[str | None, Parameter(help="Say what became of this event's id.")] = None,
    effects: Annotated[bool, Parameter(help="Go forward: list all that it led to.")] = False,
    direct: Annotated[bool, Parameter(help="With --effects: leave out indirect ones.")] = False,
    limit: Annotated[int, Parameter(help="With --effects: the most to list.")] = 1000,
    remote: Remote = REMOTE,
) -> None:
    """Give the causes behind a commit, say what became of an event, or list the effects of either.

    Example: `wakeloop why triage 'octo/app#12' 7`, or `wakeloop why --event 72d3162e --effects`
    """
    if event is not None and (seq is not None or ext is not None or system):
        raise SetupError("--event takes no commit, --ext or --system. Ask one thing at a time.")
    if direct and not effects:
        raise SetupError("--direct narrows --effects. Pass both.")
    if effects:
        if ext is not None or system:
            raise SetupError("--effects takes no --ext or --system. Ask one thing at a time.")
        async with remote.client() as client:
            if event is not None:
                found = await client.event_effects(
                    event, agent=agent, key=key, direct=direct, limit=limit
                )
            elif agent is None or key is None or seq is None:
                raise SetupError("--effects starts from `AGENT KEY SEQ` or --event ID. Pass one.")
            else:
                found = await client.effects(agent, key, seq, direct=direct, limit=limit)
        return say_json(found) if remote.json else _say_effects(found)
    if event is not None:
        async with remote.client() as client:
            found = await client.why_event(event, agent=agent, key=key)
        return say_json(found) if remote.json else _say_whereabouts(found)
    if agent is None or key is None:
        raise SetupError("Name an instance, as in `wakeloop why AGENT KEY`, or pass --event ID.")
    async with remote.client() as client:
        causes = await client.why(agent, key, seq, ext=ext, system=system)
    if remote.json:
        return say_json(causes)
    _say_causes(causes)
    if not causes:
        say("Nothing in its log has set that.")


def _say_causes(causes: Sequence[Json], indent: str = "") -> None:
    for number, cause in enumerate(causes):
        where = f"  [{cause['agent']} {one_line(cause['key'])}, commit {cause['seq']}]"
        say(indent, ("because " if number else "", "dim"), one_line(cause["text"]), (where, "dim"))


def _say_whereabouts(found: Json) -> None:
    if [each["text"] for each in found["findings"]] != [found["summary"]]:
        say((one_line(found["summary"]), "bold"))
    for each in found["findings"]:
        what = one_line(f"{each['source']} {each['type'] or 'delivery'}")
        say((f"{each['time'][:19].replace('T', ' ')} UTC, {what}: ", "dim"), one_line(each["text"]))
        _say_causes(each["causes"], "  ")


def _say_effects(found: Json) -> None:
    effects = found["effects"]
    for (agent, key), stretch in groupby(effects, lambda each: (each["agent"], each["key"])):
        say((f"{agent} {one_line(key)}", "bold"))
        for each in stretch:
            time = each["time"][:19].replace("T", " ")
            where = f"{' ' if each['direct'] else '~'} {time} {each['seq']:>5}  {each['kind']:<8}"
            outcome = f"  [{each['outcome']}]" if each["outcome"] else ""
            say((where, "dim"), one_line(each["text"]), (outcome, "yellow"))
    if kinds := Counter(each["kind"] for each in effects if each["kind"] != "input"):
        instances = len({(each["agent"], each["key"]) for each in effects})
        counts = ", ".join(f"{kind} {count:,}" for kind, count in kinds.items())
        say(f"In {instances:,} instance(s): {counts}. Times are UTC.")
    elif not found["gaps"]:
        say("It has led to nothing so far.")
    if not all(each["direct"] for each in effects):
        say(("~ is indirect: a later run still had it in context, or a note or a fork did.", "dim"))
    for gap in found["gaps"]:
        say(("Incomplete: ", "yellow"), one_line(gap))


async def fork(
    agent: AgentName,
    key: Key,
    /,
    *,
    to: Annotated[str, Parameter(help="The copy's key.")],
    at: Annotated[int | None, Parameter(help="Copy the state after this commit.")] = None,
    dry: Annotated[
        bool, Parameter(help="Run no tool and send nothing: the record or you answer its calls.")
    ] = False,
    remote: Remote = REMOTE,
) -> None:
    """Make a paused copy of an instance, with no claim on its children, aliases or conversation.

    Example: `wakeloop fork triage 'octo/app#12' --at 7 --to experiment --dry`
    """
    only_if_set = {"dry": True} if dry else {}  # an earlier release refuses the field
    await control(remote, agent, key, "fork", to=to, at=at, **only_if_set)
    if dry and not remote.json:
        say(("No tool will run and nothing will be sent. Model calls are real, and paid.", "dim"))
