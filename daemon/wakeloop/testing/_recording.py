"""The file that `wakeloop capture` writes beside a test: a header, then a line for each commit."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from .._core import records as r
from .._core import snapshot
from .._core.errors import SetupError
from .._core.fold import fold
from .._core.instance import Address, Instance
from .._core.values import encode
from .._store.journal import Step
from ._acts import Acts, acts_of

FORMAT = 1


class Header(msgspec.Struct, omit_defaults=True):
    recording: int  # the format
    steps: int
    former_names: dict[str, list[str]] = {}  # of agents, as the store remembered them


class Line(msgspec.Struct, omit_defaults=True):
    """An instance's first has its `incarnation`, or the state `before` it if that is not blank."""

    agent: str
    key: str
    seq: int
    time: int
    records: list[r.Record]
    acts: Acts | None = None  # what the app did when it was captured
    incarnation: str = ""
    before: dict[str, object] | None = None


class Recording(msgspec.Struct):
    header: Header
    lines: Sequence[Line]

    def steps(self) -> Iterator[Step]:
        states: dict[Address, Instance] = {}
        for line in self.lines:
            address, commit = (
                Address(line.agent, line.key),
                r.Commit(line.seq, line.time, line.records),
            )
            if line.before:
                states[address] = snapshot.load(encode(line.before))
            before = states.get(address) or Instance(*address, line.incarnation)
            states[address] = fold(before, commit)
            yield Step(before, commit, states[address])

    def logged_acts(self) -> Iterator[Acts]:
        return (acts_of(step.commit.records, step.after) for step in self.steps())

    def dump(self) -> bytes:
        return b"".join(encode(each) + b"\n" for each in (self.header, *self.lines))


def read(file: Path) -> Recording:
    again = "Restore it, or run `wakeloop capture` again."
    try:
        first, _, rest = file.read_text("utf-8-sig").partition("\n")
        header = msgspec.json.decode(first, type=Header)
        if header.recording > FORMAT:
            raise SetupError(f"A later Wakeloop wrote {file}. Upgrade.")
        lines = msgspec.json.Decoder(Line).decode_lines(rest)
    except OSError as error:
        raise SetupError(f"Cannot read the recording {file}: {error.strerror}. {again}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SetupError(f"{file} is not a whole recording ({error}). {again}") from None
    if len(lines) != header.steps:
        raise SetupError(f"{file} has {len(lines)} of its {header.steps} steps. {again}")
    return Recording(header, lines)
