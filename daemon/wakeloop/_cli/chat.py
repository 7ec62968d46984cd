"""Talk to an instance, and see its answers as they are written."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from .._client import ApiError, Client, instance_path
from .options import REMOTE, AgentName, Key, Remote
from .render import Json, call_text, message_text
from .terminal import one_line, say, say_json


def chat(agent: AgentName, key: Key = "chat", /, *, remote: Remote = REMOTE) -> None:
    """Talk to an instance, creating it if need be. Ctrl-C interrupts an answer; Ctrl-D leaves.

    Example: `wakeloop chat assistant me`
    """
    interactive = sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401  (gives input() editing and history)

    with asyncio.Runner() as runner:
        client = remote.client()
        runner.run(anext(client.instances(agent), None))  # refuse a wrong name before prompting
        while True:
            try:
                line = input("> " if interactive else "")
            except EOFError:
                return
            try:
                if line.strip():
                    runner.run(_exchange(client, agent, key, line, remote.json))
            except KeyboardInterrupt:
                with suppress(ApiError):
                    runner.run(client.interrupt(agent, key))
                say(("\n[interrupted]", "dim"))


async def _exchange(client: Client, agent: str, key: str, line: str, json: bool) -> None:
    async with client.feed(agent=agent, key=key, tokens=True) as feed:
        path = instance_path(agent, key, "messages")
        receipt = await client._transport.json("POST", path, body={"content": line})
        state = await client.state(agent, key)
        if state.status in ("paused", "failed"):
            return _say_held(state.status, state.reason)
        printer = _Printer()
        async for item in _of_the_run(feed, receipt["id"]):
            say_json(item) if json else printer.show(item)


async def _of_the_run(feed: AsyncIterator[Json], message_id: str) -> AsyncIterator[Json]:
    taken = False
    async for item in feed:
        yield item
        if item["kind"] == "commit":
            first = item["records"][0].get("id") if item["records"] else item.get("received")
            taken = taken or first == message_id
            if item["status"] in ("paused", "failed", "deleted") or (
                taken and item["status"] == "idle"
            ):
                return


def _say_held(status: str, reason: str | None) -> None:
    say((f"[{status}: {reason} `wakeloop resume` lets it go on.]", "red"))


class _Printer:
    """Tokens may be lost or late, so each answer is completed from its commit."""

    def __init__(self) -> None:
        self._shown = ""
        self._stop_reason: str | None = None
        self._closed = 0  # tokens of model calls up to this one are stale

    def show(self, item: Json) -> None:
        if item["kind"] == "token" and item["since"] > self._closed:
            self._shown += item["text"]
            say(item["text"], end="")
        for record in item.get("records", ()):
            self._show_record(record, item["seq"])
        for message in item.get("messages", ())[-1:]:  # all that a chat token gets
            if message["role"] == "assistant":
                self._show_record({"type": "response", "message": message}, item["seq"])
        if item.get("records") == [] and item["status"] in ("paused", "failed"):
            say((f"[{item['status']}]", "red"))

    def _end_line(self, seq: int, rest: str = "") -> None:
        if self._shown or rest:
            say(rest)
        self._shown, self._closed = "", seq - 1

    def _show_record(self, record: Json, seq: int) -> None:
        match record:
            case {"type": "response", "message": message}:
                text = message_text({**message, "tool_calls": ()})
                whole = text.startswith(self._shown)
                self._end_line(seq, text.removeprefix(self._shown) if whole else f"\n{text}")
                for call in message.get("tool_calls", ()):
                    say((f"[{one_line(call_text(call), 200)}]", "dim"))
            case {"type": "retry" | "cancelled" | "error" as kind}:
                self._end_line(seq)
                why = f": {record['error']['message']}" if "error" in record else ""
                say((f"[{kind}{why}]", "dim"))
            case {"type": "patch", "stop": True} | {"type": "rest", "outcome": "stopped"}:
                if record.get("reason") != self._stop_reason:
                    say((f"[stopped: {record.get('reason')}]", "yellow"))
                self._stop_reason = record.get("reason")
            case {"type": "failed", "error": error}:
                _say_held("failed", error["message"])
            case {"type": "paused", "reason": reason}:
                _say_held("paused", f"{reason}.")
