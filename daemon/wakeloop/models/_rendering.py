"""A transcript as a provider's JSON, with each message encoded once.

Every request repeats the one before and adds a little. So the renderings of recent transcripts are
kept, and a call pays only for the messages that are new.

An answer's `native` holds two things for later requests:

- `replay`: what the server sent beside the text and the calls, such as reasoning, signatures and
  its own ids. It goes back to that server and model alone, while the answer's text is unchanged.
- `omitted`: what had to be left out before the server would answer. It stays out from then on.
"""

import copy
import operator
import threading
import zlib
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from .._core.messages import Content, Message, Part
from .._core.values import encode
from .._tasks import in_thread
from . import _media
from ._dialects import Dialect

NO_OUTPUT = "(no output)"
CONTINUED = "(continued)"

_KEPT_BYTES = 32 * 2**20
_BYTES_TO_KEEP_A_MESSAGE = 256  # beside its JSON
_BYTES_TO_KEEP_A_RENDERING = 2048


class Plan(msgspec.Struct, frozen=True):
    """How to write one request. `origin` names the server and the model that it is for."""

    origin: str
    dialect: Dialect
    without_replay: bool = False
    without_media: frozenset[str] = frozenset()  # fingerprints

    def recorded_in(self, answer: Message) -> Message:
        if not (self.without_replay or self.without_media):
            return answer
        omitted = {
            "origin": self.origin,
            "replay": self.without_replay,
            "media": sorted(self.without_media),
        }
        return replace(answer, native={**answer.native, "omitted": omitted})


class Rendering(ABC):
    """`messages` is the JSON so far. `basis` is what else it depends on, beside the transcript.

    `has_replay` and `media` (fingerprints, oldest first) say what a next try could leave out. The
    first `answered_media` of those came before the last answer, so a server has taken them.
    """

    def __init__(self, plan: Plan, basis: object = None) -> None:
        self.plan = plan
        self.messages: list[Raw] = []
        self.has_replay = False
        self.media: tuple[str, ...] = ()
        self.answered_media = 0
        self._basis = plan, basis
        self._size = _BYTES_TO_KEEP_A_RENDERING
        self._rendered: list[Message] = []
        self._open: Mapping[str, Any] | None = None  # the last one, which the next may yet join
        self._replay_from = 0
        self._refused_media = plan.without_media

    async def of(self, transcript: Sequence[Message]) -> Self:
        """Call this on a new rendering. What it returns is complete, and never changes."""
        messages = list(transcript)
        key = (type(self), id(messages[0]) if messages else None)
        kept = _kept.take(key)
        usable = kept is not None and kept._leads_to(messages, self._basis)
        growing = cast(Self, kept) if usable else self
        new = messages[len(growing._rendered) :]
        if all(isinstance(message.content, str) for message in new):
            growing._extend(new)
        else:  # there may be images to scale
            await in_thread(lambda: growing._extend(new))
        complete = growing._copy()
        complete._end()
        _kept.put(key, growing, complete._size)
        return complete

    def _leads_to(self, messages: list[Message], basis: object) -> bool:
        if basis != self._basis or len(messages) < len(self._rendered):
            return False
        if any(map(self._omitted, messages[len(self._rendered) :])):
            return False
        # Messages are read-only, so identity is enough. Equality would take `True` for `1`.
        return all(map(operator.is_, self._rendered, messages))

    def _omitted(self, message: Message) -> Mapping[str, Any] | None:
        omitted = message.native.get("omitted")
        return omitted if omitted and omitted["origin"] == self.plan.origin else None

    def _extend(self, messages: list[Message]) -> None:
        for position, message in enumerate(messages, len(self._rendered)):
            if message.native and (omitted := self._omitted(message)):
                self._refused_media |= set(omitted["media"])
                self._replay_from = position if omitted["replay"] else self._replay_from
        for message in messages:
            if message.role == "assistant":
                self._prompt()
                self.answered_media = len(self.media)
            self._add(message)
            self._rendered.append(message)

    def _prompt(self) -> None:
        """Providers want something to answer. It stays once answered, or the cache would miss."""
        if not self._rendered or self._rendered[-1].role == "assistant":
            self._add(Message("user", content=CONTINUED))

    def _content(self, message: Message) -> Content:
        """The content with its images scaled, and text for what this server does not take."""
        if isinstance(message.content, str):
            return message.content
        parts = map(self._part, message.content)
        return [part for part in parts if part["type"] != "text" or part["text"].strip()]

    def _part(self, part: Part) -> Part:
        if "pdf" in part and not self.plan.dialect.takes_pdf_files:
            return _media.text_instead(part)
        part = _media.scaled(part)
        if source := _media.source_of(part):
            if (fingerprint := _media.fingerprint(source)) in self._refused_media:
                return _media.text_instead(part)
            self.media += (fingerprint,)
        return part

    @property
    def _may_replay(self) -> bool:
        """Whether the answer that is being added may take its server's data back."""
        return not self.plan.without_replay and len(self._rendered) >= self._replay_from

    def _replay(self, answer: Message) -> Mapping[str, Any]:
        """What `native_with` stored, if it is to go back."""
        replay: Mapping[str, Any] = answer.native.get("replay", {})
        if not (replay and self._may_replay and replay["source"] == self._source(answer.text)):
            return {}
        self.has_replay = True
        return replay

    def native_with(self, text: str, replay: Mapping[str, Any]) -> dict[str, Any]:
        """The `native` of an answer with this text."""
        replay = {name: value for name, value in replay.items() if value}
        return {"replay": {"source": self._source(text), **replay}} if replay else {}

    def _source(self, text: str) -> list[Any]:
        return [self.plan.origin, self.plan.dialect.api, zlib.crc32(encode(text))]

    @abstractmethod
    def _add(self, message: Message) -> None:
        """Replace `_open`, after `_close()` unless the message joins it. Never change it."""

    def _close(self) -> None:
        if self._open is not None:
            self._append(encode(self._open))
            self._open = None

    def _append(self, encoded: bytes) -> None:
        self.messages.append(Raw(encoded))
        self._size += len(encoded) + _BYTES_TO_KEEP_A_MESSAGE

    def _copy(self) -> Self:
        """A copy that `_end` may change."""
        other = copy.copy(self)
        other.messages = self.messages.copy()
        return other

    def _end(self) -> None:
        self._prompt()
        self._close()


class _Cache:
    """The latest renderings, up to a size. One that is in use is taken out."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._items: OrderedDict[Hashable, tuple[Rendering, int]] = OrderedDict()
        self._lock = threading.RLock()  # `run_sync` may be called from several threads

    def take(self, key: Hashable) -> Rendering | None:
        with self._lock:
            rendering, size = self._items.pop(key, (None, 0))
            self._room += size
            return rendering

    def put(self, key: Hashable, rendering: Rendering, size: int) -> None:
        with self._lock:
            self.take(key)
            self._items[key] = rendering, size
            self._room -= size
            while self._room < 0:
                self.take(next(iter(self._items)))


_kept = _Cache(_KEPT_BYTES)
