"""The AG-UI events that keep a client's copy of a thread equal to ours. Nothing here does I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..._config import MIB
from ..._core.values import encode

Json = dict[str, Any]

_SNAPSHOT_BYTES = 8 * MIB  # the reference client gives up on an event of over 10 MiB


class ClientCopy:
    """What one client holds. Each method yields the events that change it."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = list(ids)  # of the messages that it came with
        self._messages: list[Json] | None = None
        self._state: Mapping[str, Any] | None = None
        self._open_id: str | None = None  # of the answer that is being written
        self._written: list[str] = []

    def write(self, id: str, text: str) -> Iterator[Json]:
        """Add to an answer that is not stored yet. The next `show` ends it."""
        if text and self._open_id is None:
            self._open_id = id
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
        if text:
            self._written.append(text)
            yield _text(id, text)

    def show(self, messages: list[Json]) -> Iterator[Json]:
        """Messages that only add to its own are sent one by one, and any others as a snapshot."""
        if self._messages is None:
            yield from _snapshots(self._ids, messages)
        else:
            yield from self._end_answer(self._messages, messages)
            had, added = self._messages, messages[len(self._messages) :]
            if had == messages[: len(had)] and all(isinstance(m["content"], str) for m in added):
                for message in added:
                    yield from _events_of(message)
            else:
                yield from _snapshots([message["id"] for message in had], messages)
        self._messages = list(messages)

    def _end_answer(self, had: list[Json], messages: Sequence[Json]) -> Iterator[Json]:
        """What was written may have been cut off by a retry, or changed by a hook."""
        if (id := self._open_id) is None:
            return
        written = "".join(self._written)
        self._open_id, self._written = None, []
        partial: Json = {"id": id, "role": "assistant", "content": written}
        answer = next((m for m in reversed(messages) if m["id"] == id), partial)
        if answer["role"] != "assistant" or not answer["content"].startswith(written):
            answer = partial
        if rest := answer["content"][len(written) :]:
            yield _text(id, rest)
        yield {"type": "TEXT_MESSAGE_END", "messageId": id}
        yield from _call_events(answer)
        had.append(answer)

    def set_state(self, state: Mapping[str, Any]) -> Iterator[Json]:
        old, self._state = self._state, state
        if old is None:
            yield {"type": "STATE_SNAPSHOT", "snapshot": state}
            return
        delta = [{"op": "remove", "path": _pointer(key)} for key in old if key not in state]
        delta += [
            {"op": "add", "path": _pointer(key), "value": value}
            for key, value in state.items()
            if old.get(key) is not value
        ]
        if delta:
            yield {"type": "STATE_DELTA", "delta": delta}


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _text(id: str, delta: str) -> Json:
    return {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta}


def _events_of(message: Json) -> Iterator[Json]:
    id, role, content = message["id"], message["role"], message["content"]
    if role == "tool":
        answers = {"toolCallId": message["toolCallId"], "content": content}
        extra = {"metadata": message["metadata"]} if "metadata" in message else {}
        yield {"type": "TOOL_CALL_RESULT", "messageId": id, **answers, **extra}
    elif content:
        yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": role}
        yield _text(id, content)
        yield {"type": "TEXT_MESSAGE_END", "messageId": id}
    yield from _call_events(message)


def _call_events(message: Json) -> Iterator[Json]:
    for call in message.get("toolCalls", ()):
        about, function = {"toolCallId": call["id"]}, call["function"]
        start = {"toolCallName": function["name"], "parentMessageId": message["id"]}
        yield {"type": "TOOL_CALL_START", **about, **start}
        yield {"type": "TOOL_CALL_ARGS", **about, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", **about}


def _snapshots(ids: Sequence[str], messages: Sequence[Json]) -> Iterator[Json]:
    """A client keeps the order of the ids that it knows, and puts new ones last. So those that
    would end up out of order are taken away first."""
    messages = _newest_that_fit(messages)
    wanted = {message["id"] for message in messages}
    kept = [id for id in ids if id in wanted]
    for count, (id, message) in enumerate(zip(kept, messages, strict=False)):
        if id != message["id"]:
            yield {"type": "MESSAGES_SNAPSHOT", "messages": messages[:count]}
            break
    yield {"type": "MESSAGES_SNAPSHOT", "messages": messages}


def _newest_that_fit(messages: Sequence[Json]) -> list[Json]:
    fitting, room = list[Json](), _SNAPSHOT_BYTES
    for message in reversed(messages):
        if (size := len(encode(message))) > room // 2 and not isinstance(message["content"], str):
            texts = (part.get("text", f"[{part['type']}]") for part in message["content"])
            message = {**message, "content": "\n".join(texts)}
            size = len(encode(message))
        if (room := room - size) < 0:
            break
        fitting.append(message)
    while fitting and fitting[-1]["role"] == "tool":  # its call did not fit
        fitting.pop()
    return fitting[::-1]
