"""Give an app's hooks the inputs of a recording, and check what they do."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import unified_diff
from pathlib import Path
from typing import Any

from .._agent.compiled import CompiledAgent, recall_names
from .._agent.lifespan import Lifespan
from .._app.app import App, compile_app
from .._config import Limits, mask, providing
from .._core.errors import SetupError, WakeloopError
from .._core.instance import Address, Instance
from .._core.state import State
from .._engine.dry import seeming_dry
from .._history.backtest import replay_commit
from .._store.journal import Step
from ._acts import Acts, acts_of, cause_of, clipped
from ._recording import Recording, read
from ._stand_ins import load

_LONGEST_DIFFERENCE = 60  # lines
NEEDS_DEPS = "a hook calls deps(): pass deps= to Replay"


class Player:
    """Plays a recording's commits in order, as a backtest does."""

    def __init__(
        self,
        app: App | str | os.PathLike[str],
        recording: Recording,
        env: Mapping[str, str],
        deps: Any = None,
    ) -> None:
        self._env, self._own = env, dict[Address, Instance]()
        with providing(**env):
            agents = compile_app(app if isinstance(app, App) else load(app, env), Limits.from_env())
        for each in agents if deps is not None else ():
            each.lifespan = Lifespan.of_value(deps)
        recall_names(agents, recording.header.former_names)
        self._family: Mapping[str, CompiledAgent] = agents[0].family
        for name in {line.agent for line in recording.lines} - self._family.keys():
            raise SetupError(
                f"The recording is of the agent {name!r}, which the app does not have. "
                f"If that was renamed, give it formerly={name!r}."
            )

    async def play(self, step: Step) -> tuple[Acts, Instance]:
        address = step.before.address
        compiled, step = self._family[address.agent], step._replace(before=seeming_dry(step.before))
        with providing(**self._env):
            draft, recorded = await replay_commit(compiled, step, self._own.get(address))
        commit, after = draft.seal()
        self._own[address] = draft.instance
        shown, details = acts_of(commit.records, after)
        if (recorded.unanswered or "").startswith("use deps()"):
            shown = [NEEDS_DEPS]
        elif recorded.unanswered:
            shown = [f"{recorded.unanswered}, which the recording cannot answer"]
        return Acts([*map(mask, shown)], [*map(mask, details)]), after


class Replay:
    """Gives an app's hooks the recorded inputs of an instance. `wakeloop capture` writes its tests.

    It calls no model, runs no tool and sends nothing. Each step begins in the recorded state,
    except that `ext` is the one which the hooks have built up, and that hooks see `s.dry`.

    Args:
        app: An `App`, or the path of an `app.py` or a `wakeloop.toml`.
        recording: The file that `wakeloop capture` wrote.
        env: Variables for the app. One that is neither here nor set reads as "unset".
        ignore: Globs of lines to leave out, such as "clock: *" for all that one hook does.
        deps: What hooks get from `deps()`. The app's `lifespan=` is never entered.
    """

    def __init__(
        self,
        app: App | str | os.PathLike[str],
        recording: str | os.PathLike[str],
        /,
        *,
        env: Mapping[str, str] | None = None,
        ignore: str | Sequence[str] = (),
        deps: Any = None,
    ) -> None:
        recorded = read(Path(recording))
        self._player = Player(app, recorded, env or {}, deps)
        self._lines, self._steps, self._played = recorded.lines, recorded.steps(), 0
        self._ignore = [ignore] if isinstance(ignore, str) else ignore
        self._instance: Instance | None = None

    @property
    def state(self) -> State:
        """The instance that the last step was about, as the hooks have left it."""
        if self._instance is None:
            raise WakeloopError("No step has been played yet. Await step() first.")
        return self._instance.view()

    async def step(self, number: int) -> list[str]:
        """Play up to this step, and return a short line for each thing that was done in it.

        Raises `AssertionError` if a step on the way goes otherwise than in the recording, or if
        this one differs only in what the lines leave out: the end of a long text, `ext`, the inbox,
        subscriptions, the tools on offer, or the data of a send.
        """
        __tracebackhide__ = True
        if not self._played < number <= len(self._lines):
            raise WakeloopError(
                f"Step {number} is not ahead: {self._played} of {len(self._lines)} are played."
            )
        await self._check_up_to(number - 1)
        then, now = await self._play()
        if then.short == now.short:
            self._compare(then, now)
        return now.short

    async def finish(self) -> State:
        """Play the remaining steps. Raises `AssertionError` if one goes otherwise than recorded."""
        __tracebackhide__ = True
        await self._check_up_to(len(self._lines))
        return self.state

    async def _check_up_to(self, number: int) -> None:
        __tracebackhide__ = True
        while self._played < number:
            self._compare(*await self._play())

    async def _play(self) -> tuple[Acts, Acts]:
        now, self._instance = await self._player.play(next(self._steps))
        then = self._lines[self._played].acts or Acts([], [])
        self._played += 1
        return then.without(self._ignore), now.without(self._ignore)

    def _compare(self, then: Acts, now: Acts) -> None:
        __tracebackhide__ = True
        if then != now:
            line = self._lines[self._played - 1]
            raise AssertionError(
                f"The hooks act otherwise at step {self._played} "
                f"({line.agent} {line.key!r}, commit {line.seq}).\n"
                f"{clipped(cause_of(line.records))}\n\n{difference(then, now)}\n\n"
                "If that is intended, capture it again, or pass ignore= to Replay."
            )


def difference(then: Acts, now: Acts) -> str:
    """Lines with - were done then, and those with + are done now."""

    def wrapped(acts: Acts) -> Iterator[str]:
        for act in (*acts.shown, *acts.details):
            first, *more = re.findall(r".{1,100}(?:\s|$)|.{100}|\n", act)
            yield from (first.rstrip(), *(f"    {each}".rstrip() for each in more))

    lines = [*unified_diff([*wrapped(then)], [*wrapped(now)], "then", "now", lineterm="")]
    lines = [line for line in lines if not line.startswith("@@")]
    return "\n".join(lines[:_LONGEST_DIFFERENCE] + ["..."] * (len(lines) > _LONGEST_DIFFERENCE))
