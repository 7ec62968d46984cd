"""The text of a captured test."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..._app.loader import file_of, split_target
from ..._core import records as r
from ..._core.state import moment
from .._acts import Acts, cause_of, clipped
from .._recording import Line
from .expecting import Expected

MOST_STEPS = 15  # that a test spells out
_WIDTH = 100

_TEMPLATE = '''\
"""What {agent} did in {key} on {day}, as `wakeloop capture` found it.

The app's hooks get the recorded inputs again. No model is called and no tool runs.
"""

from pathlib import Path

import pytest

from wakeloop.testing import Replay

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

APP = {app}
RECORDING = Path(__file__).with_suffix(".jsonl")
{constants}

async def {name}():
    replay = Replay({arguments})

{steps}
    await replay.finish()
'''


def source_of(
    file: Path, app: str, lines: Sequence[Line], expected: Expected, logged: Mapping[int, Acts]
) -> str:
    """`logged` has, by step, what the log says where the app does otherwise."""
    arguments, constants = ["APP", "RECORDING"], ""
    if expected.env:
        items = [f"{_literal(name)}: {_literal(value)}" for name, value in expected.env.items()]
        constants += _display("ENV = {", items, "}")
        arguments.append("env=ENV")
    if expected.ignore:
        constants += "# These hooks act otherwise each time, as one does that reads the clock.\n"
        constants += _display("UNSTEADY = [", [*map(_literal, expected.ignore)], "]")
        arguments.append("ignore=UNSTEADY")
    if expected.needs_deps:
        constants += "DEPS = None  # Set this to a stand-in for what the app's lifespan yields.\n"
        arguments.append("deps=DEPS")
    time, name = moment(lines[-1].time), re.sub(r"\W", "_", file.stem, flags=re.ASCII)
    return _TEMPLATE.format(
        agent=lines[0].agent,
        key=clipped(lines[0].key, 40).replace("\\", "/").replace('"', "'"),
        day=f"{time.day} {time:%B %Y}",
        app=_app(app, file),
        constants=constants,
        name=name if name.startswith("test_") else f"test_{name}",
        arguments=", ".join(arguments),
        steps="\n".join(_steps(lines, expected, logged)),
    )


def _app(target: str, test: Path) -> str:
    place, name = split_target(target)
    if (file := file_of(place)) is None:
        return _literal(target)
    path = Path(os.path.relpath(file.resolve(), test.resolve().parent)).as_posix()
    return f"Path(__file__).parent / {_literal(f'{path}:{name}' if name else path)}"


def _steps(lines: Sequence[Line], expected: Expected, logged: Mapping[int, Acts]) -> Iterator[str]:
    acts = {n: each.without(expected.ignore).short for n, each in enumerate(expected.acts, 1)}
    telling = [n for n in acts if acts[n] or isinstance(lines[n - 1].records[0], r.ChangeRecord)]
    if len(telling) > MOST_STEPS:
        earlier = telling[-MOST_STEPS] - 1
        yield f"    # The {earlier:,} step(s) before these are checked against the recording.\n"
    for number in telling[-MOST_STEPS:]:
        line = lines[number - 1]
        is_child = (line.agent, line.key) != (lines[0].agent, lines[0].key)
        comments = [f"[{line.agent}] " * is_child + cause_of(line.records)]
        if (then := logged.get(number)) and then.short != expected.acts[number - 1].short:
            comments += [f"In the log: {each}" for each in then.short or ["nothing was done"]]
        said = "".join(f"    # {clipped(each, _WIDTH - 6)}\n" for each in comments)
        start = f"    assert await replay.step({number}) == ["
        yield said + _display(start, [*map(_literal, acts[number])], "]")


def _display(start: str, items: Sequence[str], end: str) -> str:
    """A list or a dict, with a line for each item if there are several."""
    if len(items) < 2 and len(line := f"{start}{''.join(items)}{end}") <= _WIDTH:
        return f"{line}\n"
    margin = start[: len(start) - len(start.lstrip())]
    return "".join([f"{start}\n", *(f"{margin}    {x},\n" for x in items), f"{margin}{end}\n"])


def _literal(text: str) -> str:
    return repr(text) if '"' in text or "'" in text else f'"{repr(text)[1:-1]}"'
