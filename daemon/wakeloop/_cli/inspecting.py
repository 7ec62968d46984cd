"""Commands that look at a running daemon."""

from collections.abc import AsyncIterator, Sequence, Set
from datetime import datetime
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from .._client import instance_path
from .._core.errors import SetupError
from .._core.state import Status
from .options import REMOTE, AgentName, Key, Remote
from .render import STATUS_STYLES, Json, call_text, compact, message_text, say_commit, usage_text
from .terminal import Piece, one_line, say, say_json, say_table

Full = Annotated[bool, Parameter(help="Do not cut long lines.")]
_ROLE_STYLES = {"user": "bold blue", "assistant": "bold green", "tool": "yellow"}


async def ls(
    agent: Annotated[str | None, Parameter(help="List this agent's instances.")] = None,
    /,
    *,
    status: Annotated[
        Status | Literal["held"] | None,
        Parameter(help="Only instances with this status, or with a call that is held."),
    ] = None,
    search: Annotated[str, Parameter(help="Only instances with this in their key.")] = "",
    where: Annotated[
        tuple[str, ...],
        Parameter(
            help="KEY=VALUE: only instances with this in an indexed key of ext. Repeatable.",
            negative=(),
        ),
    ] = (),
    limit: Annotated[
        int,
        Parameter(
            help="At most this many instances; 0 for all.", validator=validators.Number(gte=0)
        ),
    ] = 100,
    remote: Remote = REMOTE,
) -> None:
    """List the agents, or one agent's instances.

    Example: `wakeloop ls triage --status failed`
    """
    wanted = _conditions(where)
    async with remote.client() as client:
        if agent is None and status is None and not (search or wanted):
            return _list_agents(await client.agents(), remote.json)
        names = [agent] if agent else _searchable(await client.agents(), wanted.keys())
        lists = [client.instances(n, status=status, search=search, where=wanted) for n in names]
        heads = [head for each in lists for head in await _heads(each, limit)]
    heads.sort(key=lambda head: datetime.fromisoformat(head["updated"]), reverse=True)
    shown = heads[: limit or None]
    if len(shown) < len(heads):
        say(f"Showing the first {limit}. Pass --limit 0 for all.", stderr=True)
    if remote.json:
        return say_json(shown)
    rows: list[list[Piece]] = [
        [
            head["agent"],
            head["key"] + (" (dry)" if head.get("dry") else ""),
            (head["status"], STATUS_STYLES.get(head["status"], "")),
            str(head["seq"]),
            f"{head['usage']['usd']:.4f}",
            head["updated"][:19].replace("T", " "),
            one_line(head["reason"] or (head["result"] or {}).get("text", ""), 60),
        ]
        for head in shown
    ]
    say_table(["AGENT", "KEY", "STATUS", "SEQ", "USD", "UPDATED (UTC)", "LAST"], rows)


def _conditions(where: Sequence[str]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for each in where:
        name, equals, text = each.partition("=")
        if not (name and equals):
            raise SetupError(f"--where takes KEY=VALUE, such as customer=c3, not {each!r}.")
        wanted.setdefault(name.removeprefix("ext."), []).append(text)
    return wanted


def _searchable(agents: Sequence[Json], keys: Set[str]) -> list[str]:
    names = [each["name"] for each in agents if keys <= set(each.get("index", ()))]
    if keys and not names:
        raise SetupError(f"No agent has index={sorted(keys)}. Add that to the one to be searched.")
    return names


async def _heads(instances: AsyncIterator[Json], limit: int) -> list[Json]:
    heads: list[Json] = []
    async for head in instances:
        heads.append(head)
        if 0 < limit < len(heads):
            break
    return heads


def _list_agents(agents: Sequence[Json], json: bool) -> None:
    if json:
        return say_json(agents)
    rows: list[list[Piece]] = [
        [
            agent["name"],
            ("not in the app", "red") if agent.get("removed") else agent["model"],
            ", ".join(f"{n} {status}" for status, n in agent["instances"].items() if n) or "none",
            ", ".join(agent["hooks"]),
        ]
        for agent in agents
    ]
    say_table(["AGENT", "MODEL", "INSTANCES", "HOOKS"], rows)


async def show(
    agent: AgentName,
    key: Key,
    /,
    *,
    at: Annotated[int | None, Parameter(help="The state after this commit.")] = None,
    remote: Remote = REMOTE,
) -> None:
    """Show an instance's state and transcript.

    Example: `wakeloop show triage 'octo/app#12'`
    """
    async with remote.client() as client:
        state = await client._transport.json("GET", instance_path(agent, key), query={"at": at})
    if remote.json:
        return say_json(state)
    say_status(state)
    facts = {
        "commit": f"{state['seq']}, run {state['run_number']}, turn {state['turn']}",
        "model": state["model"],
        "usage": state["model"] and usage_text(state["usage"]),  # a chat token gets neither
        "pending": state["pending"] and f"{state['pending']} input(s)",
        "inbox": state["inbox"] and f"{len(state['inbox'])} event(s)",
        **{f"ext.{k}": one_line(compact(v), 200) for k, v in state["ext"].items() if k != "inbox"},
        **{f"timer {name}": due for name, due in state["timers"].items()},
        **{f"child {c['agent']}": c["key"] for c in state["children"].values()},
        **{c["id"]: f"{c['state']}: {call_text(c)}" for c in state["calls"] + state["running"]},
    }
    for name, value in facts.items():
        if value:
            say((f"  {one_line(name):<9} ", "dim"), value)
    if state["error"] and state["error"]["traceback"]:
        say(("\n" + state["error"]["traceback"].rstrip(), "red"))
    for note, messages in (("", state["messages"]), (" (queued)", state["queued"])):
        for message in messages:
            hidden = " (hidden)" * message["hidden"]
            say((f"\n{message['role']}{hidden}{note}", _ROLE_STYLES[message["role"]]))
            say("  " + message_text(message).replace("\n", "\n  "))


def say_status(state: Json) -> None:
    status = (state["status"], STATUS_STYLES.get(state["status"], "bold"))
    outcome = f" ({state['outcome']})" if state["status"] == "idle" and state["outcome"] else ""
    reason = f": {state['reason']}" if state["reason"] else ""
    dry = " (dry)" if state.get("dry") else ""
    say(f"{state['agent']} {one_line(state['key'])}{dry} is ", status, outcome, reason)
    for wait in state.get("waiting", ()):
        until = f", until {wait['until'][:19].replace('T', ' ')} UTC" if wait["until"] else ""
        say(("  waits for ", "dim"), one_line(wait["text"], 300).rstrip("."), until)


async def log(
    agent: AgentName,
    key: Key,
    /,
    *,
    after: Annotated[int, Parameter(help="Start after this commit.")] = 0,
    full: Full = False,
    remote: Remote = REMOTE,
) -> None:
    """Show an instance's commits: each change, and which hook did what.

    Example: `wakeloop log triage 'octo/app#12' --full`
    """
    async with remote.client() as client:
        async for commit in client.log(agent, key, after=after):
            say_json(commit) if remote.json else say_commit(commit, full)


async def tail(
    agent: Annotated[str | None, Parameter(help="Only this agent.")] = None,
    key: Annotated[str | None, Parameter(help="Only this instance.")] = None,
    /,
    *,
    after: Annotated[str | None, Parameter(help="Resume after this id; 0 is the start.")] = None,
    full: Full = False,
    remote: Remote = REMOTE,
) -> None:
    """Follow every change as it happens, and which hook did what.

    Example: `wakeloop tail triage`
    """
    async with remote.client() as client, client.feed(agent=agent, key=key, after=after) as feed:
        say((f"Following {client.url}. Ctrl-C stops.", "dim"), stderr=True)
        async for item in feed:
            if remote.json:
                say_json(item)
            elif item["kind"] == "commit":
                say_commit(item, full)
            else:
                say(("Some commits left the feed unread; `wakeloop log` has them.", "yellow"))
