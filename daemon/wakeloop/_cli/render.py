"""Commits and messages as lines for people. It reads JSON, as any consumer of the feed does."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from .._core.values import encode
from .terminal import Piece, console, one_line, say

Json = Mapping[str, Any]

STATUS_STYLES = {"running": "green", "waiting": "yellow", "paused": "magenta", "failed": "bold red"}
_LABEL_WIDTH = 10


def compact(value: object) -> str:
    return encode(value).decode()


def call_text(call: Json) -> str:
    args = ", ".join(f"{name}={compact(value)}" for name, value in call.get("args", {}).items())
    return f"{call['name']}({args})"


def message_text(message: Json) -> str:
    content = message.get("content", "")
    parts = [content] if isinstance(content, str) else [p.get("text", "[image]") for p in content]
    return " ".join(filter(None, [*parts, *map(call_text, message.get("tool_calls", ()))]))


def usage_text(usage: Json) -> str:
    tokens = sum(count for name, count in usage.items() if name.endswith("_tokens"))
    unpriced = usage.get("unpriced_tokens", 0)
    cost = f"${usage.get('usd', 0):.4f}" + (" and some at an unknown price" if unpriced else "")
    return f"{tokens - unpriced} tokens, {cost}"


def _patch_text(patch: Json) -> str:
    """What a hook did, in a few words for each field."""
    did = [name for name in ("restart", "interrupt", "pause", "remove") if patch.get(name)]
    did += {True: ["stop"], False: ["keep open"], None: []}[patch.get("stop")]
    did += [f"wait {patch['wait']:g} s"] if "wait" in patch else []
    rulings = patch.get("calls", {}).values()
    for ruling in rulings:
        why = f": {ruling['why']}" if ruling.get("why") else ""
        why += f" for {ruling['by']}" if ruling.get("by") else ""
        did.append(
            f"rewrite a call to {call_text(ruling)}"
            if "name" in ruling
            else f"{ruling['type']} a call{why}"
        )
    did += ["rewrite the transcript"] * ("rewrite" in patch)
    did += [f"set {name}" for name in ("system", "tools", "model", "aliases") if name in patch]
    for field in ("ext", "sections", "timers", "subscriptions"):
        changes = patch.get(field, {}).items()
        did += [f"{'clear' if value is None else 'set'} {field}.{name}" for name, value in changes]
    did += [f"append to ext.{name}" for name in patch.get("append", ())]
    did += [f"emit {send['event']['type']}" for send in patch.get("emit", ())]
    if "inbox" in patch:
        did.append("edit the inbox" if patch["inbox"] else "clear the inbox")
    added = [m for m in patch.get("inject", ()) if m["role"] != "tool" or not rulings]
    did += [f"inject {compact(one_line(message_text(message)))}" for message in added]
    return (f"({patch['reason']}) " if patch.get("reason") else "") + ", ".join(did)


def _line(record: Json) -> tuple[str, str, str] | None:
    """A label, its style and a text; None for a record that only machines need."""
    match record:
        case {"type": "message", "message": message}:
            return "message", "bold blue", message_text(message)
        case {"type": "event", "event": event}:
            text = f"{event['source']} {event['type']} → ext.{', ext.'.join(record['into'])}"
            return "event", "bold cyan", f"{text}: {event['text']}" if event["text"] else text
        case {"type": "match", "event": event}:
            return "match", "bold cyan", f"{event['source']} {event['type']}: {event['text']}"
        case {"type": "ext" | "repair" as kind, "ext": ext}:
            return kind, "bold cyan", compact(ext)
        case {"type": "response"}:
            return "model", "bold green", message_text(record.get("message", {})) or "(nothing)"
        case {"type": "tool_result", "message": message}:
            style = "red" if message.get("is_error") else "yellow"
            return "result", style, f"{message['tool_name']}: {message_text(message)}"
        case {"type": "timer" | "control" as kind, "name": name}:
            return kind, "bold cyan", " ".join(filter(None, [name, record.get("reason")]))
        case {"type": "patch", "hook": hook}:
            return "hook", "bold magenta", f"{hook}: {_patch_text(record)}"
        case {"type": "error" | "failed" | "retry" | "hook_error" as kind, "error": error}:
            return kind.replace("_", " "), "bold red", error["message"]
        case {"type": "tool_call", "name": name}:
            return "tool", "yellow", f"{name} {'runs again' if record.get('rerun') else 'starts'}"
        case {"type": "deferred", "id": id}:
            return "deferred", "yellow", f"the result of {id} will come later"
        case {"type": "completion", "hook": hook}:
            return "hook", "magenta", f"{hook}: asked {record['model']}"
        case {"type": "migration", "number": number, "name": name}:
            return "migration", "bold cyan", f"{number}, {name}: {compact(record.get('ext', {}))}"
        case {"type": "renamed"}:
            tools = (f"{old} → {new}" for old, new in record.get("tools", {}).items())
            return "renamed", "dim", ", ".join(tools) or f"the model is {record['model']}"
        case {"type": "dry"}:
            return "dry", "bold", "no tool will run, and nothing will be sent"
        case {"type": "replayed", "key": key, "seq": seq}:
            return "dry", "dim", f"no tool ran: the result is from {key}, commit {seq}"
        case {"type": "withheld"}:
            return "dry", "dim", "a send was withheld"
        case {"type": "run", "number": number}:
            return "run", "dim", f"{number} begins"
        case {"type": "cancelled"}:
            names = [result["tool_name"] for result in record.get("inject", ())]
            return "cancelled", "red", ", ".join(names) or "the model call"
        case {"type": "rest", "outcome": outcome}:
            return "rest", "bold", ": ".join(filter(None, [outcome, record.get("reason")]))
        case {"type": "child", "agent": agent, "key": key}:
            return "child", "yellow", f"{agent} {key}"
        case {"type": "invalid_output", "inject": [message]}:
            return "output", "red", message_text(message)
        case {
            "type": "definition"
            | "model_call"
            | "kept"
            | "usage"
            | "reading"
            | "accounts"
            | "shared"
            | "context"
            | "outbox"
            | "sent"
        }:
            return None
    return record["type"].replace("_", " "), "dim", record.get("why") or record.get("reason") or ""


def commit_lines(commit: Json, width: int | None) -> Iterator[list[Piece]]:
    time = datetime.fromisoformat(commit["time"]).astimezone().strftime("%H:%M:%S")
    who = f" {commit['agent']} {one_line(commit['key'])}" if "agent" in commit else ""
    margin = f"{time}{who} {commit['seq']:>3}  "
    for record in commit["records"]:
        if (line := _line(record)) is None:
            continue
        label, style, text = line
        if by := record.get("by"):
            text = f"(by {by}) {text}"
        room = width and max(40, width - len(margin) - _LABEL_WIDTH)
        yield [(margin, "dim"), (label.ljust(_LABEL_WIDTH - 1) + " ", style), one_line(text, room)]
        margin = " " * len(margin)


def say_commit(commit: Json, full: bool = False) -> None:
    """Lines are cut to the terminal's width, unless `full`."""
    width = console().width if console().is_terminal else 240
    for line in commit_lines(commit, None if full else width):
        say(*line)
