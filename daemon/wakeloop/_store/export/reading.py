"""Read an export, and refuse one that is cut, damaged or out of order."""

import io
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import IO, Annotated, NoReturn

import msgspec
import webencodings

from ..._config import MIB
from ..._core import records, snapshot
from ..._core.errors import WakeloopError
from ..._core.instance import Address
from ..._core.state import Status
from . import lines
from .roster import Roster

_LONGEST_LINE = 512 * MIB  # no Redis value is longer
_GZIP = b"\x1f\x8b"
DERIVED = {"incarnation", "seq", "snapshot", "bytes", "start", "mark", "manifest", "archived"}
"""The fields of a guard that an import works out, so that no file has them."""

_AGAIN = "Export it again, or copy the file again."

_decoder: msgspec.json.Decoder[lines.Line] = msgspec.json.Decoder(lines.Line)


class BadExport(WakeloopError):
    """A file cannot be imported."""


class _Opening(msgspec.Struct):
    """What the first line has in every format."""

    type: str
    format: int


class Export:
    """A file that can be read more than once. Each reading checks all of it."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name
        self._number = 0
        self.size = file.seek(0, io.SEEK_END)

    @property
    def position(self) -> int:
        return self._file.tell()

    def __iter__(self) -> Iterator[lines.Line]:
        count, ended = 0, False
        with closing(Roster()) as roster, closing(self._texts()) as texts:
            order = _Order(roster)
            for count, text in enumerate(texts, 1):
                if count == 1:
                    self._check_opening(text)
                if ended:
                    self._fail("there is more after the end. Import one export at a time.")
                try:
                    line = _decoder.decode(text)
                    order.take(line)
                except (ValueError, RecursionError) as error:
                    cut = "" if text.endswith("\n") else "the file is cut short: "
                    self._fail(f"{cut}{str(error)[:300]}. {_AGAIN}")
                if isinstance(line, lines.End):
                    ended = True
                    if line.lines != count:
                        self._fail(f"it had {line.lines} lines, and has {count}. {_AGAIN}")
                yield line
        if count == 0:
            raise BadExport(f"{self._name} is empty. Pass a file that `wakeloop export` wrote.")
        if not ended:
            self._fail(f"the file is cut short after this line. {_AGAIN}")

    def _texts(self) -> Generator[str, None, None]:
        self._file.seek(0)
        start, self._number = self._file.read(2), 0
        self._file.seek(0)
        if start == _GZIP:
            raise BadExport(f"{self._name} is compressed. Run: gunzip -c FILE | wakeloop import -")
        # Windows PowerShell's > writes UTF-16. Bad UTF-8 is let through to fail on its own line.
        _, encoding = webencodings.decode(start, "utf-8")
        reader = io.TextIOWrapper(self._file, encoding.name, "surrogateescape")
        try:
            while text := reader.readline(_LONGEST_LINE):
                self._number += 1
                text = text.removeprefix("\ufeff")
                if text and not text.isspace():
                    yield text
        except UnicodeError:
            self._fail(f"what follows this line is not valid UTF-16. {_AGAIN}")
        finally:
            reader.detach()

    def _check_opening(self, text: str) -> None:
        try:
            opening = msgspec.json.decode(text, type=_Opening)
        except (ValueError, RecursionError):
            opening = None
        if opening is None or opening.type != "header":
            self._fail("this is not an export's header. Pass a file that `wakeloop export` wrote.")
        if opening.format > lines.FORMAT:
            self._fail(
                f"it has format {opening.format}, and this Wakeloop reads up to format "
                f"{lines.FORMAT}. Upgrade Wakeloop."
            )

    def _fail(self, problem: str) -> NoReturn:
        raise BadExport(f"{self._name}, line {self._number}: {problem}") from None


class _Order:
    """The rules that reach past a line's own fields. A broken one raises ValueError."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._begun = False
        self._instance: _Parts | None = None

    def take(self, line: lines.Line) -> None:
        if isinstance(line, lines.Header) and self._begun:
            raise ValueError("a second export begins before the first has ended")
        self._begun = True
        if isinstance(line, lines.Part):
            if self._instance is None:
                raise ValueError("this line does not follow its instance")
            return self._instance.take(line)
        if self._instance:
            self._instance.finish()
        self._instance = None
        if isinstance(line, lines.Instance):
            self._instance = _Parts(line)
            if not self._roster.add(address := Address(line.agent, line.key)):
                raise ValueError(f"{address} is in the file twice")
        elif isinstance(line, lines.DeadLetter):
            msgspec.json.decode(line.letter, type=lines.Sender)


class _Parts:
    """The lines of one instance. They must be enough for a daemon to wake it."""

    def __init__(self, instance: lines.Instance) -> None:
        self._name = Address(instance.agent, instance.key)
        self._last = instance.seq
        self._snapshot = 0
        self._bases: list[int] = []
        self._seq = 0
        self._empty = True
        self._inputs: set[str] = set()
        if derived := instance.guard.keys() & DERIVED:
            raise ValueError(f"the guard of {self._name} cannot hold {min(derived)!r}")
        if instance.head:
            msgspec.convert(instance.head, _Head)

    def take(self, part: lines.Part) -> None:
        if isinstance(part, lines.Snapshot):
            self._take_snapshot(part)
        elif isinstance(part, lines.Base):
            self._take_base(part)
        elif isinstance(part, lines.Commit):
            self._take_commit(part)
        elif isinstance(part, lines.Input):
            if part.id in self._inputs:
                raise ValueError(f"{self._name} has the input {part.id!r} twice")
            if not records.decode(bytes(part.records)):
                raise ValueError(f"an input of {self._name} has no record")
            self._inputs.add(part.id)
        self._empty = False

    def _take_snapshot(self, part: lines.Snapshot) -> None:
        if not self._empty:
            raise ValueError(f"the snapshot of {self._name} does not come first")
        self._check_state(part)
        self._snapshot = part.seq

    def _take_base(self, part: lines.Base) -> None:
        is_next = max(self._bases, default=0) < part.seq <= self._snapshot
        if self._seq or not is_next or len(self._bases) == 2:
            raise ValueError(f"this base of {self._name} is out of place")
        self._check_state(part)
        self._bases.append(part.seq)

    def _check_state(self, part: lines.Snapshot | lines.Base) -> None:
        state = snapshot.load(bytes(part.state))
        if (state.address, state.seq) != (self._name, part.seq) or part.seq > self._last:
            raise ValueError(f"this is not the snapshot of {self._name} at commit {part.seq}")

    def _take_commit(self, part: lines.Commit) -> None:
        # A log that was trimmed starts anywhere up to just after its snapshot.
        starts = self._seq == 0 and 1 <= part.seq <= self._snapshot + 1
        if not (starts or part.seq == self._seq + 1):
            expected = (self._seq or self._snapshot) + 1
            raise ValueError(f"commit {expected} of {self._name} belongs here, not {part.seq}")
        records.decode(bytes(part.records))
        self._seq = part.seq

    def finish(self) -> None:
        if (reached := self._seq or self._snapshot) != self._last:
            raise ValueError(
                f"the log of {self._name}, above, ends at commit {reached} and not at {self._last}"
            )


class _Head(msgspec.Struct):
    """The fields that an instance is listed by."""

    status: Status
    updated: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,13}\Z")]
