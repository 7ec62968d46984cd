"""An app whose instances are worth archiving, and ways to see where they are."""

from contextlib import suppress

from support import until
from wakeloop import Agent, App, Event, Hold, Patch, Route, ToolCall, before, tool
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver

ANSWER = "An answer that is too long for the head of an archived instance. " * 20


@tool
async def pay(amount: int):
    """Pay an amount."""
    return f"paid {amount}"


def _answer(request):
    return ToolCall("pay", args={"amount": 5}) if request.messages[-1].text == "pay" else ANSWER


def _count(s):
    if s.change.kind in ("message", "event", "timer"):
        return Patch(ext={s.change.kind: s.ext.get(s.change.kind, 0) + 1})


def _obey(s):
    if s.change.kind == "message" and s.last.text == "remind me":
        return Patch(timers={"reminder": 2})
    if s.change.kind == "message" and s.last.text == "take an alias":
        return Patch(aliases=["nickname"])


def _ask_first(s):
    return Patch(calls={c.id: Hold("money") for c in s.calls if c.state == "proposed"})


class _ByAlias:
    name = "by-alias"

    async def receive(self, request):
        return [Event("ping", text="ping", key="another", aliases=["nickname"])]


def app(*hooks, **options):
    hooks = [deliver(), _count, _obey, before("tool", _ask_first), *hooks]
    agent = Agent("agent", model=Scripted(_answer), tools=[pay], hooks=hooks, **options)
    return App([agent], routes=[Route(_ByAlias(), to=agent)])


async def until_archived(redis, namespace, key, agent="agent"):
    async def has_moved():
        head = f"{namespace}:{{0}}:head:{agent}:{key}"
        seq, archived = await redis.hmget(head, "seq", "archived")
        return seq and seq == archived

    await until(has_moved)


def objects_in(folder):
    return sorted(path for path in folder.glob("*/instances/**/*") if path.is_file())


def bytes_in(folder):
    with suppress(FileNotFoundError):  # one was deleted meanwhile
        return sum(path.stat().st_size for path in objects_in(folder))
    return 0


async def everything_about(client, key, agent="agent"):
    """What the API says of an instance."""
    log = [commit async for commit in client.log(agent, key)]
    seqs = [commit["seq"] for commit in log]
    (head,) = [each async for each in client.instances(agent) if each["key"] == key]
    return {
        "head": {**head, "archived": None},
        "state": await client.state(agent, key),
        "log": log,
        "backwards": [commit async for commit in client.log(agent, key, backwards=True)],
        "states": [await client.state(agent, key, at=seq) for seq in seqs],
        "why": [await client.why(agent, key, seq) for seq in seqs],
        "differences": [await client.differences(agent, key, seq) for seq in seqs],
    }
