"""Pick runs, play several at once, have them judged, and add them to a report."""

from collections.abc import Callable, Iterator
from contextlib import closing

import anyio

from .._agent.compiled import require_no_problems
from .._core.errors import SetupError, WakeloopError
from .._core.spelling import suggest
from ..models._interception import intercepted
from .agents import Agents
from .comparison import Comparison, compare
from .history import History
from .judges import Judge
from .matching import Tree
from .meter import Account, Meter
from .picking import Choice, Picks
from .replay import replay
from .report import Report


async def evaluate(
    history: History,
    agents: Agents,
    choice: Choice,
    meter: Meter,
    *,
    judge: Judge | None = None,
    at_once: int = 4,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    require_no_problems(agents.all)
    await agents.ready_for({})  # refuses a stand-in for no tool
    for model in (each.agent.model for each in agents.all):
        if model and (complaint := meter.unpriced_complaint(model)):
            raise SetupError(complaint)

    report, turn = Report(has_judge=judge is not None), anyio.Lock()
    with closing(Picks(history, choice)) as picks:
        await picks.choose()
        trees = aiter(picks)

        async def keep_playing() -> None:
            while not meter.stopped:
                async with turn:
                    tree = await anext(trees, None)
                if tree is None:
                    return
                if pair := await _play(tree, history, agents, meter, judge):
                    report.add(pair)
                    progress(report.summary.played, picks.count)

        progress(0, picks.count)
        try:
            async with anyio.create_task_group() as group:
                for _ in range(at_once):
                    group.start_soon(keep_playing)
        except ExceptionGroup as errors:  # in `except*`, Python 3.11.2 would wrap it again
            if isinstance(first := errors.exceptions[0], WakeloopError):
                raise first from None
            raise

    summary = report.summary
    summary.picked, summary.notes = picks.count, list(_notes(history, picks, choice, agents))
    summary.spent, summary.reused, summary.stopped = meter.spent, meter.reused, meter.stopped
    return report


async def _play(
    recorded: Tree, history: History, agents: Agents, meter: Meter, judge: Judge | None
) -> Comparison | None:
    """None if the cap has cut it short."""
    name = f"{recorded.run.before.incarnation} {recorded.run.before.seq}"
    with intercepted(playing := Account(meter, name)):
        played, divergences = await replay(recorded, agents, history)
    if playing.was_refused:
        return None
    pair = compare(recorded, played, divergences, agents.by_name)
    if judge and pair.new.outcome == "diverged":
        pair.why = "Not judged, since it stopped at a divergence."
    elif judge and pair.new.outcome == "failed" and "outcome" in pair.differences:
        # It did nothing, and so no harm, which a judge might take for a win.
        pair.why = f"Not judged, since it failed. {pair.new.reason}"
    elif judge:
        with intercepted(judging := Account(meter, f"{name} judge")):
            pair.verdict, pair.why = await judge(pair)
        if judging.was_refused:
            return None
        if pair.verdict and judging.models:
            pair.labelled_by = ", ".join(sorted(judging.models))
    return pair


def _notes(history: History, picks: Picks, choice: Choice, agents: Agents) -> Iterator[str]:
    for name in sorted(history.exported_agents - agents.by_name.keys()):
        yield f"The export has an agent {name!r}, and the app does not. If renamed, add formerly=."
    if picks.unreadable:
        yield f"{picks.unreadable} instance(s) were left out. {picks.first_problem}"
    for name in (each.name for each in choice.scores if each.name not in picks.scores_seen):
        yield f"No run has the score {name!r}. {suggest(name, picks.scores_seen)}".strip()
    if agents.lacked_deps:
        yield "A hook or a stand-in failed for lack of deps. To enter the lifespan, pass --deps."
    if agents.guesses_toolsets:
        yield "Toolsets have their recorded schemas. For today's, pass --connect."
