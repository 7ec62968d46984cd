"""`wakeloop eval`. It reads Redis or an export itself, and needs no daemon."""

import logging
import math
import os
import runpy
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import webencodings
from cyclopts import Parameter, validators

from .._agent.agent import as_duration
from .._agent.lifespan import Lifespan
from .._app.app import App, compile_app
from .._app.loader import split_target
from .._config import Limits
from .._core.errors import SetupError
from .._core.spelling import suggest
from .._core.values import as_text, encode
from .._store.memory import wall_clock
from .._usercode import users_traceback
from ..models._names import resolve
from .backtesting import opened_store
from .logs import log_to_stderr
from .moving import STORED, Stored, progress_bar, reading_file, run_interruptibly
from .serve import AppFile, default_app, load
from .terminal import harmless, one_line, say, say_table

if TYPE_CHECKING:
    from .._eval.agents import Agents
    from .._eval.comparison import Call, Comparison
    from .._eval.history import History
    from .._eval.judges import Judge
    from .._eval.meter import Meter
    from .._eval.picking import Choice
    from .._eval.report import Report

_LISTED = 10
_POSITIVE = validators.Number(gte=1)


def _option(help: str, validator: Any = ()) -> Parameter:
    return Parameter(help=help, validator=validator)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Evaluating:
    max_usd: Annotated[
        float,
        _option("Stop at this cost. Hooks' models and the judge count.", validators.Number(gte=0)),
    ]
    max_unpriced_tokens: Annotated[
        int | None, _option("The cap for models whose price is unknown.", _POSITIVE)
    ] = None
    agent: Annotated[str | None, _option("Only this agent.")] = None
    since: Annotated[str | None, _option("Only this far back, such as 7d.")] = None
    limit: Annotated[int | None, _option("Only this many runs, the newest.", _POSITIVE)] = None
    score: Annotated[
        tuple[str, ...], _option("Only runs with this score: merged, merged=0, 'rating<3'.")
    ] = ()
    from_export: Annotated[str | None, _option("Read this export, and no store.")] = None
    model: Annotated[str | None, _option("Use this model for every agent.")] = None
    tools: Annotated[
        str | None, _option("A .py or .json file of stand-ins, for calls that the record lacks.")
    ] = None
    judge: Annotated[
        str | None, _option("FILE.py[:FUNCTION], or a rubric for a model, as text or a file.")
    ] = None
    judge_model: Annotated[
        str | None, _option("The rubric's model. By default, the agent's in the app.")
    ] = None
    fail_under: Annotated[
        float | None,
        _option(
            "Exit with 1 unless this share of the runs pass, such as 0.9.",
            validators.Number(gte=0, lte=1),
        ),
    ] = None
    html: Annotated[Path | None, _option("Write a page with plots and each pair to this file.")] = (
        None
    )
    concurrency: Annotated[
        int, _option("How many runs to play at once.", validators.Number(gte=1, lte=256))
    ] = 4
    cache: Annotated[
        Path | None, _option("The file that keeps models' answers. By default, in the data folder.")
    ] = None
    no_cache: Annotated[bool, _option("Ask again, and pay again, where an answer is cached.")] = (
        False
    )
    connect: Annotated[bool, _option("Connect toolsets, only to list their tools.")] = False
    deps: Annotated[bool, _option("Enter the app's lifespan, for hooks that use deps().")] = False


def eval_(app: AppFile = None, /, *, how: Evaluating, options: Stored = STORED) -> int:
    """Play recorded runs again with the app's present prompt, model and hooks, and compare.

    Models are called. No tool runs, nothing is sent, and nothing is written to the store.

    Example: `wakeloop eval app.py --since 7d --max-usd 5 --html eval.html`
    """
    log_to_stderr(logging.ERROR)
    if math.isnan(how.max_usd) or math.isnan(how.fail_under or 0):
        raise SetupError("--max-usd and --fail-under take numbers.")
    if how.html and (how.html.is_dir() or not os.access(how.html.parent, os.W_OK)):
        raise SetupError(
            f"Cannot write the page to {how.html}. Name a file in a folder that exists."
        )
    target = app or default_app()
    loaded = load(target, unset := list[str]())  # its sources' and tools' secrets are not needed
    if names := [line.split()[0] for line in unset]:
        say(
            ("Warning: ", "yellow"),
            f'These variables read as "unset": {", ".join(names)}.',
            stderr=True,
        )

    with closing(run_interruptibly(_evaluate(loaded, how, options))) as report:
        _print_json(report) if options.json else _print(report)
        if how.html:
            _write_page(
                report, how.html, f"Eval of {target}" + f" with {how.model}" * bool(how.model)
            )
    summary = report.summary
    if how.fail_under is None or summary.pass_rate >= how.fail_under:
        return 0
    passed = f"{summary.passed:,} of {summary.picked:,} run(s) passed"
    say((f"{passed}, which misses --fail-under {how.fail_under:g}.", "bold red"), stderr=True)
    return 1


async def _evaluate(app: App, how: Evaluating, options: Stored) -> "Report":
    from .._eval.agents import Agents
    from .._eval.evaluation import evaluate
    from .._eval.meter import AnswerCache, Meter

    limits, stand_ins = Limits.from_env(), _stand_ins(how.tools) if how.tools else {}
    async with AsyncExitStack() as stack:
        history = await stack.enter_async_context(_history(how.from_export, options, limits))
        cache = AnswerCache(how.cache or options.data_dir / "eval-cache.sqlite", not how.no_cache)
        stack.callback(cache.close)
        meter = Meter(how.max_usd, how.max_unpriced_tokens, cache)
        judge = _judge(app, how, meter, limits)
        lifespan = Lifespan(app.lifespan) if how.deps else None
        agents = Agents(
            app,
            limits,
            model=how.model,
            stand_ins=stand_ins,
            former_names=history.former_names,
            lifespan=lifespan,
        )
        choice = _choice(how, agents)
        if lifespan:
            await stack.enter_async_context(lifespan)
        if how.connect:
            await agents.list_toolsets()
        with progress_bar("Playing") as progress:
            return await evaluate(
                history,
                agents,
                choice,
                meter,
                judge=judge,
                at_once=how.concurrency,
                progress=progress,
            )


@asynccontextmanager
async def _history(export: str | None, options: Stored, limits: Limits) -> AsyncIterator["History"]:
    from .._eval.history import of_export, of_store
    from .._store.export.reading import Export

    if export:
        with reading_file(export) as file:
            history = of_export(Export(file, export))
        yield history
    else:
        async with opened_store(options, limits) as store:
            yield await of_store(store)


def _choice(how: Evaluating, agents: "Agents") -> "Choice":
    from .._eval.picking import Choice, ScoreCondition

    if how.agent and how.agent not in agents.by_name:
        raise SetupError(
            f"The app has no agent {how.agent!r}. {suggest(how.agent, agents.by_name)}"
        )
    span = as_duration("--since", how.since).total_seconds() if how.since else None
    return Choice(
        [
            name
            for each in ([how.agent] if how.agent else agents.top)
            for name in agents.by_name[each].names
        ],
        with_children=bool(how.agent),
        since=0 if span is None else wall_clock() - int(span * 1000),
        limit=how.limit,
        scores=list(map(ScoreCondition.parse, how.score)),
    )


def _read_text(path: str) -> str:
    try:
        return str(webencodings.decode(Path(path).read_bytes(), "utf-8")[0])
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def _run_file(path: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise SetupError(f"There is no file {path}.")
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        return runpy.run_path(path)
    except (Exception, SystemExit) as error:
        raise SetupError(f"{path} could not be loaded:\n{users_traceback(error)}") from None


def _stand_ins(path: str) -> Mapping[str, Any]:
    if path.endswith(".py"):
        if not isinstance(given := _run_file(path).get("tools"), Mapping):
            raise SetupError(
                f'{path} needs a dict of stand-ins, such as tools = {{"reply": "Sent."}}.'
            )
        return given
    try:
        return msgspec.json.decode(_read_text(path), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise SetupError(
            f"{path} must be a JSON object of results by tool, or a .py file: {error}"
        ) from None


def _is_path(given: str) -> bool:
    """Or else it is a rubric. A misspelt file must not become one, since judging is paid for."""
    is_file_name = len(given.split()) == 1 or given.endswith((".txt", ".md"))
    return is_file_name or os.access(given, os.F_OK)


def _judge(app: App, how: Evaluating, meter: "Meter", limits: Limits) -> "Judge | None":
    from .._eval.judges import by_function, by_rubric

    place, name = split_target(how.judge or "")
    is_function = place.endswith(".py") and _is_path(place)
    if how.judge_model and (is_function or not how.judge):
        raise SetupError("--judge-model is for a rubric. Pass one with --judge.")
    if how.judge is None:
        return None
    if is_function:
        if not callable(function := _run_file(place).get(name or "judge")):
            raise SetupError(f"{place} has no function {name or 'judge'}(old, new).")
        return by_function(function, limits.model_seconds)

    if not (rubric := (_read_text(how.judge) if _is_path(how.judge) else how.judge).strip()):
        raise SetupError("The rubric is empty. Say what makes one run better than another.")
    chosen = resolve(how.judge_model) if how.judge_model else None
    models = {
        each.agent.name: chosen or each.model(each.models.own_name)
        for each in compile_app(app, limits)
    }
    for model in models.values():
        if model._key_of:
            raise SetupError(
                f"The key of {model.name} depends on the instance. Pass --judge-model."
            )
        model.check()
        if complaint := meter.unpriced_complaint(model):
            raise SetupError(complaint)
    return by_rubric(rubric, models.__getitem__)


def _print(report: "Report") -> None:
    from .._eval import wording

    summary = report.summary
    for pair in islice(report, _LISTED):
        if pair.differences or pair.verdict == "loss":
            _print_pair(pair)
    if summary.changed > _LISTED:
        say((f"{summary.changed - _LISTED:,} more differ. --html and --json show them.\n", "dim"))
    say((wording.headline(summary), "bold"))
    if summary.played:
        say_table(["", "old", "new"], [[*row] for row in wording.rows(summary)])
    if summary.played and summary.judged:
        say((wording.verdicts(summary.judged), "bold"))
        if unjudged := next((p for p in report if not p.verdict), None):
            say(one_line(unjudged.why, 300))
    for remark in wording.remarks(summary):
        say(remark)


def _print_pair(pair: "Comparison") -> None:
    from .._eval.wording import cost

    verdict = (
        f": {pair.verdict}" + " (model-labelled)" * bool(pair.labelled_by) if pair.verdict else ""
    )
    say((f"{pair.agent} {one_line(pair.key)}, commit {pair.seq}{verdict}", "bold"))
    for title, side in (("old", pair.old), ("new", pair.new)):
        ending = side.outcome + (f" ({one_line(side.reason, 200)})" if side.reason else "")
        say(
            (f"  {title}  ", "dim"),
            f"{ending}, {side.turns} turn(s), {cost(side.usd, side.unpriced_tokens)}",
        )
        for call in side.calls[-_LISTED:] if "calls" in pair.differences else ():
            shown = f"{call.name}({one_line(as_text(call.args), 100)})"
            say(f"       {shown}", (_note_on(call), "yellow"))
        for send in side.sends[-_LISTED:] if "sends" in pair.differences else ():
            say(f"       send to {one_line(send.to)}: {one_line(send.text, 100)}")
        if side.answer and "answer" in pair.differences:
            say(f'       "{one_line(side.answer, 100)}"')
    say()


def _note_on(call: "Call") -> str:
    if call.divergence:
        return "  not in the record"
    if not call.ran:
        return "  not run"
    return f"  failed: {one_line(call.result or '', 100)}" if call.is_error else ""


def _print_json(report: "Report") -> None:
    """A run at a time, so that they need not fit in memory."""

    def write(text: str) -> None:
        sys.stdout.buffer.write(harmless(text).encode())

    write(f'{{"summary":{encode(report.summary).decode()},"runs":[')
    for number, pair in enumerate(report):
        write("," * bool(number) + encode(pair).decode())
    write("]}\n")
    sys.stdout.flush()


def _write_page(report: "Report", path: Path, title: str) -> None:
    from .._eval.page import page

    try:
        with path.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(page(report, title))
    except OSError as error:
        raise SetupError(f"Cannot write the page to {path}: {error.strerror}.") from None
