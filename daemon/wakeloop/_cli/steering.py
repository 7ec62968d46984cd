"""Commands that give an instance an input."""

import asyncio
import sys
from functools import partial
from typing import Annotated, Any

from cyclopts import Parameter

from .._client import instance_path
from .._core.errors import SetupError
from .._ingest.sources import Rejected, Request
from .inspecting import say_status
from .options import REMOTE, AgentName, Key, Remote
from .render import Json, message_text
from .terminal import Piece, one_line, say, say_json, say_table

Reason = Annotated[str | None, Parameter(help="Why, for the log.")]

_RESUMED_AT_ONCE = 20
_RESUME_QUERY = {"wait": 5}  # for the model call that may fail again


def text_or_stdin(text: str) -> str:
    try:
        return Request(sys.stdin.buffer.read()).text() if text == "-" else text
    except Rejected:
        raise SetupError("Standard input is not UTF-8. Convert it, such as with iconv.") from None


def json_or_text(text: str) -> Any:
    """JSON, or else the text itself. What looks like an object or a list must be valid."""
    try:
        return Request().json(text)
    except Rejected as error:
        if text.lstrip().startswith(("{", "[")):
            raise SetupError(error.cause.replace("The body", "That")) from None
        return text


async def request(
    remote: Remote, method: str, agent: str, key: str, action: str, body: Json, **query: object
) -> Json:
    async with remote.client() as client:
        path = instance_path(agent, key, action)
        reply = await client._transport.json(method, path, body=body, query=query)
    if remote.json:
        say_json(reply)
    return reply


async def control(remote: Remote, agent: str, key: str, action: str, **body: object) -> None:
    state = await request(remote, "POST", agent, key, action, body)
    if not remote.json:
        say_status(state)
        if state["pending"] and state["status"] in ("paused", "failed"):
            say((f"{state['pending']} input(s) wait for `wakeloop resume`.", "dim"))


async def send(
    agent: AgentName,
    key: Key,
    message: Annotated[str, Parameter(help="The text; - reads stdin.", allow_leading_hyphen=True)],
    /,
    *,
    wait: Annotated[float | None, Parameter(help="Seconds to wait for the answer.")] = None,
    remote: Remote = REMOTE,
) -> int:
    """Send a message, creating the instance if need be.

    With --wait it prints the answer, and exits with 1 if the run failed or has not ended.

    Example: `wakeloop send triage 'octo/app#12' 'Look again.' --wait 60`
    """
    body = {"content": text_or_stdin(message)}
    reply = await request(remote, "POST", agent, key, "messages", body, wait=wait)
    if not remote.json:
        if not wait:
            say("Stored.")
        elif reply["status"] == "idle" and reply["outcome"] not in (None, "stopped"):
            say(reply["result"]["text"])
        else:
            say_status(reply)
    return int(bool(wait) and reply["status"] != "idle")


async def send_event(
    agent: AgentName,
    key: Key,
    payload: Annotated[
        str | None, Parameter(help="JSON or text; - reads stdin.", allow_leading_hyphen=True)
    ] = None,
    /,
    *,
    type: Annotated[str, Parameter(help="The event's type.")] = "event",
    text: Annotated[str | None, Parameter(help="What the model reads; else the payload.")] = None,
    id: Annotated[str | None, Parameter(help="An id that is applied only once.")] = None,
    into: Annotated[str, Parameter(help="The key of ext that gets it.")] = "inbox",
    remote: Remote = REMOTE,
) -> None:
    """Give an instance an event, creating the instance if need be.

    Example: `wakeloop send-event triage 'octo/app#12' '{"job": "lint"}' --type ci.failed`
    """
    given = text_or_stdin(payload or "")
    value = json_or_text(given) if given else None
    text = text or (value if isinstance(value, str) else "")
    body = {"type": type, "id": id, "source": "cli", "text": text, "data": value, "into": into}
    reply = await request(remote, "POST", agent, key, "events", body)
    if not remote.json:
        say(
            "Stored." if reply["status"] == "stored" else "A duplicate: it has had that id already."
        )


async def set_ext(
    agent: AgentName,
    key: Key,
    /,
    *values: Annotated[str, Parameter(help="NAME=VALUE, or a JSON object. A null removes a key.")],
    now: Annotated[bool, Parameter(help="Repair a failed instance, past other inputs.")] = False,
    remote: Remote = REMOTE,
) -> None:
    """Merge keys into an instance's ext. A value is JSON, or else text.

    Example: `wakeloop set-ext triage 'octo/app#12' muted=true owner=payments`
    """
    changes: dict[str, Any] = {}
    for value in values or ("",):
        name, equals, text = value.partition("=")
        if value.lstrip().startswith("{"):
            changes |= json_or_text(value)
        elif name and equals:
            changes[name] = json_or_text(text)
        else:
            raise SetupError(f"{value!r} sets nothing. Write NAME=VALUE, or a JSON object.")
    state = await request(remote, "PATCH", agent, key, "ext", changes, now="true" if now else None)
    if not remote.json:
        say_status(state)
        is_set = all(state["ext"].get(name) == value for name, value in changes.items())
        if state["status"] == "failed" and not is_set:
            say(("It waits behind other inputs. Pass --now to repair the instance first.", "dim"))


async def pause(
    agent: AgentName, key: Key, /, *, reason: Reason = None, remote: Remote = REMOTE
) -> None:
    """Start no more work until a resume. Inputs stay pending.

    Example: `wakeloop pause triage 'octo/app#12' --reason 'looking into it'`
    """
    await control(remote, agent, key, "pause", reason=reason)


async def resume(
    agent: Annotated[str | None, Parameter(help="The agent's name.")] = None,
    key: Annotated[str | None, Parameter(help="The instance's key.")] = None,
    /,
    *,
    skip: Annotated[bool, Parameter(help="Set aside the change that a hook failed on.")] = False,
    all_failed: Annotated[bool, Parameter(help="Every failed instance, or AGENT's.")] = False,
    reason: Reason = None,
    remote: Remote = REMOTE,
) -> None:
    """Let a paused or failed instance go on, or ask a gate that made it wait again.

    Example: `wakeloop resume triage 'octo/app#12' --skip`
    """
    if all_failed == bool(key):
        raise SetupError("Name one instance as AGENT KEY, or pass --all-failed.")
    body = {"skip": skip, "reason": reason}
    if agent and key:
        return await _resume_one(remote, agent, key, body)
    async with remote.client() as client:
        names = [agent] if agent else [a["name"] for a in await client.agents() if a["model"]]
        failed = [(n, h["key"]) for n in names async for h in client.instances(n, status="failed")]
        paths = [instance_path(*address, "resume") for address in failed]
        states = []
        for start in range(0, len(paths), _RESUMED_AT_ONCE):
            post = partial(client._transport.json, "POST", body=body, query=_RESUME_QUERY)
            states += await asyncio.gather(*map(post, paths[start : start + _RESUMED_AT_ONCE]))
    again = sum(state["status"] == "failed" for state in states)
    if remote.json:
        return say_json({"resumed": len(states), "failed_again": again})
    say(f"Resumed {len(states)} instance(s)." + f" {again} failed again at once." * bool(again))


async def _resume_one(remote: Remote, agent: str, key: str, body: Json) -> None:
    state = await request(remote, "POST", agent, key, "resume", body, **_RESUME_QUERY)
    if remote.json:
        return
    if change := state.get("skipped"):
        event, kind = state["event"] or {}, change["kind"].replace("_", " ")
        what = message_text(change["message"]) if change["message"] else change["name"]
        say(f"Set aside the {kind}: ", one_line(what or event.get("type", ""), 200))
    if state["status"] == "failed":
        say(("It failed again.", "red"))
    say_status(state)


async def pending(
    agent: AgentName,
    key: Key,
    /,
    *,
    withdraw: Annotated[str | None, Parameter(help='Take this one back, or "all".')] = None,
    remote: Remote = REMOTE,
) -> None:
    """List the inputs that an instance has yet to apply, or withdraw them.

    Example: `wakeloop pending triage 'octo/app#12' --withdraw all`
    """
    async with remote.client() as client:
        if withdraw == "all":
            for each in [each async for each in client.pending(agent, key)]:
                if each["can_be_withdrawn"]:
                    await client.withdraw(agent, key, each["id"])
        elif withdraw:
            await client.withdraw(agent, key, withdraw)
        inputs = [each async for each in client.pending(agent, key)]
    if remote.json:
        return say_json(inputs)
    rows: list[list[Piece]] = [
        [each["id"], each["time"][:19].replace("T", " "), each["type"], one_line(each["text"], 60)]
        for each in inputs
    ]
    say_table(["ID", "STORED (UTC)", "TYPE", "TEXT"], rows) if rows else say("Nothing is pending.")


async def restart(
    agent: AgentName,
    key: Key,
    message: Annotated[str | None, Parameter(help="The new transcript's first message.")] = None,
    /,
    *,
    reason: Reason = None,
    remote: Remote = REMOTE,
) -> None:
    """Cancel work and start over with an empty transcript. ext and timers stay.

    Example: `wakeloop restart triage 'octo/app#12' 'Start from the newest run.'`
    """
    await control(remote, agent, key, "restart", content=message, reason=reason)


async def interrupt(
    agent: AgentName, key: Key, /, *, reason: Reason = None, remote: Remote = REMOTE
) -> None:
    """Cancel the model call or the tools in flight.

    Example: `wakeloop interrupt triage 'octo/app#12'`
    """
    await control(remote, agent, key, "interrupt", reason=reason)


async def cancel_tools(
    agent: AgentName, key: Key, /, *, reason: Reason = None, remote: Remote = REMOTE
) -> None:
    """Cancel the open tool calls and their sub-agents, and return to the model.

    Example: `wakeloop cancel-tools triage 'octo/app#12'`
    """
    await control(remote, agent, key, "cancel-tools", reason=reason)


async def start(
    agent: AgentName,
    key: Key,
    /,
    *,
    system: Annotated[str | None, Parameter(help="Its system prompt.")] = None,
    tools: Annotated[list[str] | None, Parameter(help="Its tools: NAME,NAME.")] = None,
    model: Annotated[str | None, Parameter(help="Its model.")] = None,
    context: Annotated[
        str | None,
        Parameter(help="What it is told first; - reads stdin.", allow_leading_hyphen=True),
    ] = None,
    task: Annotated[bool | None, Parameter(help="Add agent_finish.", negative="--no-task")] = None,
    notify: Annotated[str | None, Parameter(help="A URL to tell when a run ends.")] = None,
    remote: Remote = REMOTE,
) -> None:
    """Give an instance options of its own, creating it if need be.

    Example: `wakeloop start support ticket-7 --context '{"plan": "pro"}' --task`
    """
    names = tools and [name.strip() for each in tools for name in each.split(",") if name.strip()]
    body = {"system": system, "tools": names, "model": model, "task": task, "notify": notify}
    state = await request(
        remote, "PUT", agent, key, "", {**body, "context": context and text_or_stdin(context)}
    )
    if not remote.json:
        say_status(state)


async def rm(agent: AgentName, key: Key, /, *, remote: Remote = REMOTE) -> None:
    """Remove an instance, with its log and its pending inputs.

    Example: `wakeloop rm triage 'octo/app#12'`
    """
    async with remote.client() as client:
        await client.delete(agent, key)
    say_json({"status": "deleted"}) if remote.json else say("Deleted.")


COMMANDS = (
    start,
    send,
    send_event,
    set_ext,
    pause,
    resume,
    restart,
    interrupt,
    cancel_tools,
    pending,
    rm,
)
