"""The list of messages, and what makes one fit to send to a model."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import overload

from msgspec.structs import replace

from .messages import Message, ToolCall, is_blank, message_tokens, result_of
from .values import refuse

is_call_id = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch


class Transcript(Sequence[Message]):
    """A read-only list that grows in constant time, so that turn 10,000 costs what turn 1 does.

    Each version sees the first `len` items of a list that it shares with the versions after it.
    """

    __slots__ = ("_calls", "_items", "_length", "last", "tokens")
    __setitem__ = __delitem__ = __iadd__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._items: list[Message] = []
        self._calls: dict[str, tuple[int, ToolCall]] = {}
        self._length = self.tokens = 0
        self.last: Message | None = None
        for message in messages:
            self._push(message)

    def _push(self, message: Message) -> None:
        for call in message.tool_calls:
            self._calls[call.id] = (self._length, call)
        self._items.append(message)
        self._length += 1
        self.last = message
        self.tokens += message_tokens(message)

    def plus(self, message: Message) -> Transcript:
        if self._length < len(self._items):  # a discarded draft has grown the shared list
            return Transcript([*self, message])
        grown = Transcript.__new__(Transcript)
        grown._items, grown._calls = self._items, self._calls
        grown._length, grown.tokens = self._length, self.tokens
        grown._push(message)
        return grown

    def call(self, call_id: str) -> ToolCall | None:
        """The call with this id, as the model made it."""
        position, call = self._calls.get(call_id, (0, None))
        return call if position < self._length else None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return islice(self._items, self._length)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self._items[position] for position in range(self._length)[index]]
        return self._items[range(self._length)[index]]

    def __add__(self, other: Iterable[Message]) -> list[Message]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Message]) -> list[Message]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return repr(list(self))


def open_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls at the end of a valid transcript that have no result yet."""
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            return [call for call in message.tool_calls if call.id not in answered]
        answered.add(message.tool_call_id)
    return []


def with_sound_ids(
    messages: Iterable[Message], taken: Callable[[str], object], mint: Callable[[], str]
) -> Iterator[Message]:
    """Replace each call id that is missing, repeated or malformed, in its result too."""
    seen: set[str] = set()
    renamed: dict[str | None, str] = {}
    for message in messages:
        if message.tool_calls:
            calls, renamed = [], {}
            for call in message.tool_calls:
                sound = is_call_id(call.id) and call.id not in seen and not taken(call.id)
                calls.append(ToolCall(call.name, args=call.args, id=call.id if sound else mint()))
                seen.add(calls[-1].id)
                renamed.setdefault(call.id, calls[-1].id)
            if calls != message.tool_calls:
                message = replace(message, tool_calls=calls)
        elif (new_id := renamed.get(message.tool_call_id)) and new_id != message.tool_call_id:
            message = replace(message, tool_call_id=new_id)
        yield message


def repair(
    messages: Iterable[Message], closed: Callable[[str], bool], mint: Callable[[], str]
) -> list[Message]:
    """Make any list of messages a valid transcript.

    Each result moves to just after its call; one without a call is dropped. A call without a
    result gets an error. Those at the very end stay open, unless they were `closed` before: losing
    a result must not make a tool run twice.
    """
    turns: list[tuple[Message, list[Message]]] = []
    unanswered: dict[str | None, list[Message]] = {}
    for message in with_sound_ids(messages, lambda _: False, mint):
        if message.role == "tool":
            unanswered.pop(message.tool_call_id, []).append(message)
        elif not is_blank(message):
            turns.append((message, []))
            unanswered.update({call.id: turns[-1][1] for call in message.tool_calls})

    repaired: list[Message] = []
    for number, (message, results) in enumerate(turns, 1):
        repaired += [message, *results]
        repaired += [
            result_of(call, "This call's result is no longer available.", is_error=True)
            for call in message.tool_calls
            if call.id in unanswered and (number < len(turns) or closed(call.id))
        ]
    return repaired
