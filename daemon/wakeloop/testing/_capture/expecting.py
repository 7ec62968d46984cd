"""Find what the app does with a recording, and the fewest variables that it needs for that.

It is tried as the test will run it: loaded afresh, with none of this process's variables.
"""

import glob
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import NamedTuple

from ..._app.app import App
from ..._config import collecting_asked, is_secret, mask
from ..._core.errors import SetupError
from .._acts import Acts
from .._recording import Recording
from .._replay import NEEDS_DEPS, Player

Load = Callable[[Mapping[str, str]], App]


class Expected(NamedTuple):
    acts: list[Acts]  # for each step
    env: dict[str, str]
    ignore: list[str]  # globs for the lines that differ from one try to the next
    needs_deps: bool = False  # so the hooks could not be tried, and `acts` are the log's


async def expect(
    load: Load, recording: Recording, asked: set[str], given: Mapping[str, str]
) -> Expected:
    """This removes from the environment the variables that the app has `asked` for, or will."""

    async def play(env: Mapping[str, str]) -> AsyncIterator[Acts]:
        player = Player(load(env), recording, env)
        for step in recording.steps():
            yield (await player.play(step))[0]

    async def is_enough(env: Mapping[str, str]) -> bool:
        expected = iter(acts)
        try:
            async for each in play(env):
                if each.without(ignore) != next(expected).without(ignore):
                    return False
        except SetupError:
            return False
        return True

    env: dict[str, str] = {}
    while True:  # again if a hook has read another variable
        env |= {name: _stand_in(name, os.environ.pop(name)) for name in _set(asked)} | dict(given)
        with collecting_asked() as asked:
            try:
                acts = [each async for each in play(env)]
            except SetupError as error:
                raise SetupError(
                    f"{error}\nThe test has placeholders for secrets. If the app needs a value of "
                    "some form, pass a harmless one with --env NAME=VALUE."
                ) from None
        if not _set(asked):
            break

    ignore: list[str] = []
    if any(NEEDS_DEPS in each.shown for each in acts):
        return Expected([*recording.logged_acts()], env, ignore, needs_deps=True)
    if await is_enough(given):
        env = dict(given)
    else:
        ignore = _unsteady(acts, [each async for each in play(env)])
    for name in sorted(env.keys() - given.keys()):
        if await is_enough(fewer := {key: value for key, value in env.items() if key != name}):
            env = fewer
    return Expected(acts, env, ignore)


def _set(names: set[str]) -> list[str]:
    return sorted(name for name in names if name in os.environ)


def _stand_in(name: str, value: str) -> str:
    """A short number is no secret, though its name may look like one: MAX_TOKENS."""
    if not is_secret(name) or re.fullmatch("[0-9]{,7}", value):
        return re.sub(r"(://[^/:@]*:)[^/]*@", r"\1password@", mask(value.strip()))
    return f"https://example.invalid/{name}" if value.startswith("http") else f"${{{name}}}"


def _unsteady(first: Sequence[Acts], second: Sequence[Acts]) -> list[str]:
    """A line begins with the name of its hook."""
    lines: set[str] = set()
    for a, b in zip(first, second, strict=True):
        lines |= {*a.shown, *a.details} ^ {*b.shown, *b.details}
    starts = (line.partition(": ")[:2] for line in lines)
    return sorted({glob.escape("".join(start)) + "*" for start in starts})
