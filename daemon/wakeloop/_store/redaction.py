"""`Agent(redact=)`: map the text of what comes in, before it is stored.

What says where an input goes is left as it is: ids, types, keys, aliases and the names in `ext`.
"""

import logging
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from .._core import records as r
from .._core.errors import WakeloopError
from .._core.events import INBOX, Event
from .._core.instance import Instance
from .._core.messages import Content, Message, Part, ToolCall
from .._core.values import as_json, as_text, clean, same, thaw
from .._usercode import Raised, begin

log = logging.getLogger("wakeloop")

Redact = Callable[[str], str]
RedactData = Callable[[Event, Redact], Any]
R = TypeVar("R", bound=r.Record)

WITHHELD = "The text was withheld, because the agent's redact= function failed on it."


class RedactionError(WakeloopError):
    """An agent's `redact=` function failed. The message has nothing of the text."""


class Redactions:
    """Each agent's function, and what sources do about text that they store encoded."""

    def __init__(self) -> None:
        self.by_agent: Mapping[str, Redact] = {}
        self.by_source: Mapping[str, RedactData] = {}
        self.above: Mapping[str, Sequence[str]] = {}  # a subscribing agent -> all that may call it

    def of(self, agent: str, parent: r.Parent | None = None) -> "Redaction | None":
        """A sub-agent has its own function and those of the agents above it."""
        if not self.by_agent:
            return None
        return self._of_all((agent, *reversed(parent.lineage if parent else ())))

    def of_subscribers(self, agent: str) -> "Redaction | None":
        """An event is kept before its taker is known, so that of any possible parent applies."""
        return self._of_all((agent, *self.above.get(agent, ())))

    def _of_all(self, agents: Sequence[str]) -> "Redaction | None":
        functions = {self.by_agent[name]: name for name in agents if name in self.by_agent}
        return Redaction(functions, self.by_source) if functions else None

    def record(self, i: Instance, record: R) -> R:
        """A control or a result as it is stored for this instance."""
        redaction = self.of(i.agent, i.parent)
        return redaction.record(record, i) if redaction else record


class Redaction:
    """For one input. Every method but `or_withheld` raises `RedactionError`."""

    def __init__(
        self,
        functions: Mapping[Redact, str],
        by_source: Mapping[str, RedactData],
    ) -> None:
        self._functions, self._by_source = functions, by_source
        self.text = cache(self._text)  # a payload repeats its keys and many of its values

    def _text(self, text: str) -> str:
        for function, agent in self._functions.items() if text else ():
            try:
                text = begin(function, text, name=f"The redact= of agent {agent!r}")
            except Raised as raised:
                # Its message, and so its traceback, may quote the text.
                frame = traceback.extract_tb(raised.error.__traceback__)[-1]
                place = f"{Path(frame.filename).name}:{frame.lineno}"
                problem = f"raised {type(raised.error).__name__} at {place}"
            else:
                if isinstance(text, str):
                    continue
                problem = f"returned {type(text).__name__}, not a string"
            raise RedactionError(
                f"The redact= function of agent {agent!r} {problem}. The text was not stored. "
                "Fix the function."
            )
        return clean(str.__str__(text))

    def json(self, value: Any) -> Any:
        try:
            return self._mapped(thaw(value))
        except RecursionError:
            raise ValueError("The data is nested too deeply. Flatten it.") from None

    def _mapped(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._mapped(item) for item in value]
        if not isinstance(value, dict):
            return value
        mapped: dict[str, Any] = {}
        for key, item in value.items():
            name = self.text(key)
            if name in mapped:  # two keys have become one, and neither value may be lost
                name = f"{name} ({len(mapped) + 1})"
            mapped[name] = self._mapped(item)
        return mapped

    def _values(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.json(value) for name, value in named.items()}

    def ext(self, ext: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: [self.event(each) for each in value] if name == INBOX else self.json(value)
            for name, value in ext.items()
        }

    def event(self, event: Event) -> Event:
        of_source = self._by_source.get(event.source)
        if (data := of_source and of_source(event, self.text)) is None:
            data = self.json(event.data)
        facts = self._values(event.facts)
        return replace(event, text=self.text(event.text), data=data, facts=facts)

    def content(self, content: Content) -> Content:
        if not isinstance(content, str):
            return [self._part(part) for part in content]
        if content.startswith(("{", "[")) and "\\" in content:  # JSON's escapes can hide a match
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(content)
                content = content if (new := self._mapped(value)) == value else as_text(new)
        return self.text(content)

    def _part(self, part: Part) -> Part:
        """A PDF whose text changes is left out, as is an image whose URL does."""
        old = part.get("text") or part.get("url", "")
        return part if (new := self.text(old)) == old else {"type": "text", "text": new}

    def or_withheld(self, message: Message) -> Message:
        """For a text that nobody can send again: a tool's result, or a sub-agent's."""
        try:
            return self.message(message)
        except RedactionError as error:
            log.error("%s", error)
            return replace(message, content=WITHHELD, is_error=message.role == "tool")

    def message(self, message: Message) -> Message:
        return replace(message, content=self.content(message.content))

    def record(self, record: Any, i: Instance | None = None) -> Any:
        match record:
            case r.MessageReceived():
                return replace(
                    record, message=self.message(record.message), ext=self.ext(record.ext)
                )
            case r.ToolAnswered():
                return replace(record, message=self.message(record.message))
            case r.ExtChanged():
                return replace(record, ext=self.ext(record.ext))
            case r.Controlled(message=message, setup=setup, call=call):
                if setup and setup.context:
                    setup = replace(setup, context=self.text(setup.context))
                return replace(
                    record,
                    reason=record.reason and self.text(record.reason),
                    message=message and self.message(message),
                    setup=setup,
                    call=call and self._edited(call, i.open_call(call.id) if i else None),
                )
        return record

    def _edited(self, call: ToolCall, held: ToolCall | None) -> ToolCall:
        """The arguments that an approval leaves alone are the model's, and stored already."""
        old = held.args if held else {}
        edits = {name: value for name, value in call.args.items() if not same(value, old.get(name))}
        return replace(call, args={**call.args, **self._values(edits)})

    def patch(self, patch: r.Patched, i: Instance) -> r.Patched:
        """What a tool adds to its instance besides its result. The patch has whole values."""

        def added(pieces: Sequence[Any] | None, had: Sequence[Any], clean: Any) -> Any:
            known = set(map(id, had))
            return pieces and tuple(each if id(each) in known else clean(each) for each in pieces)

        return replace(
            patch,
            inject=tuple(map(self.message, patch.inject)),
            rewrite=added(patch.rewrite, i.messages, self.message),
            inbox=added(patch.inbox, [stored.event for stored in i.inbox], self.event),
            system=patch.system and self.text(patch.system),
            sections=self._values(patch.sections),
            ext=as_json(self._values(patch.ext)),
            append=as_json(self._values(patch.append)),
            emit=tuple(replace(s, event=s.event and self.event(s.event)) for s in patch.emit),
            reason=patch.reason and self.text(patch.reason),
        )
