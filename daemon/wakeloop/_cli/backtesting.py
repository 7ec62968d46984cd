"""`wakeloop backtest`. It reads Redis itself, and needs no daemon."""

import asyncio
import logging
import shlex
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from .._agent.agent import as_duration
from .._agent.compiled import NO_LIFESPAN, CompiledAgent
from .._app.app import compile_app
from .._config import Limits
from .._core.errors import SetupError
from .._core.instance import Address
from .._core.spelling import suggest
from .logs import log_to_stderr
from .moving import STORED, Stored, progress_bar, require_store, store_url
from .serve import AppFile, default_app, load
from .terminal import one_line, say, say_json

if TYPE_CHECKING:
    from .._history.backtest import Difference, Tested
    from .._store.base import Store
    from .._store.redis.store import RedisStore

_LISTED = 50
_SUMMARIES = {
    "deny": "denied {} call(s)",
    "hold": "held {} call(s)",
    "approve": "approved {} call(s)",
    "rewrite": "rewritten {} call(s)",
    "stop": "stopped {} run(s)",
    "pause": "paused or waited {} time(s)",
    "fail": "failed {} time(s)",
    "run": "started {} more action(s)",
    "ask": "asked {} new question(s)",
    "other": "acted otherwise {} time(s)",
    "ext": "kept other state {} time(s)",
}


def backtest(
    app: AppFile = None,
    /,
    *,
    agent: Annotated[str | None, Parameter(help="Only this agent.")] = None,
    since: Annotated[str | None, Parameter(help="Only this far back, such as 7d.")] = None,
    deps: Annotated[
        bool, Parameter(help="Enter the app's lifespan, for hooks that use deps().")
    ] = False,
    options: Stored = STORED,
) -> int:
    """Run the app's hooks over recorded history, and report where they would have acted otherwise.

    It calls no model and no tool, writes nothing, and exits with 1 if there is a difference.

    Example: `wakeloop backtest app.py --since 7d`
    """
    from .._history.backtest import PARTS

    log_to_stderr(logging.ERROR)
    compiled_agents = {
        compiled.agent.name: compiled
        for compiled in compile_app(load(app or default_app()), Limits.from_env())
    }
    if agent is not None and agent not in compiled_agents:
        raise SetupError(f"The app has no agent {agent!r}. {suggest(agent, compiled_agents)}")
    span_ms = since and int(as_duration("--since", since).total_seconds() * 1000)
    tested = asyncio.run(
        _test(
            [compiled_agents[agent]] if agent else list(compiled_agents.values()),
            span_ms or None,
            deps,
            options,
        )
    )

    found = [difference for each in tested for difference in each.differences]
    commits = sum(each.commits for each in tested)
    untested = [part for part in PARTS if any(part in each.untested for each in tested)]
    if options.json:
        counts = {"instances": len(tested), "commits": commits}
        say_json({**counts, "differences": found, "untested": untested})
    else:
        _report(found, f"{commits:,} commit(s) of {len(tested):,} instance(s)")
        if untested:
            say(
                (
                    f"Changed since the record, and not tested: the {', the '.join(untested)}.",
                    "yellow",
                ),
                " A backtest calls no model. To try that, run: ",
                f"wakeloop eval {shlex.quote(app or default_app())} --max-usd 1",
            )
    return int(bool(found))


@asynccontextmanager
async def opened_store(options: Stored, limits: Limits) -> AsyncIterator["RedisStore"]:
    """One that exists already, to read."""
    from .._store.redis.store import RedisStore

    require_store(options)
    async with store_url(options) as url:
        store = await RedisStore.open(
            url, options.namespace, limits, create=False, archive=options.archive
        )
        try:
            yield store
        finally:
            await store.close()


async def _test(
    compiled_agents: Sequence[CompiledAgent], span_ms: int | None, deps: bool, options: Stored
) -> list["Tested"]:
    from .._history.backtest import backtest
    from .._store.journal import Journal

    lifespan = compiled_agents[0].lifespan if deps and compiled_agents else NO_LIFESPAN
    async with opened_store(options, Limits.from_env()) as store, lifespan:
        since = store.now() - span_ms if span_ms else 0
        work = [
            (k, a)
            for k in compiled_agents
            for name in k.names
            async for a in _changed_since(store, name, since)
        ]
        tested = []
        with progress_bar("Testing") as progress:
            for compiled, address in work:
                tested.append(await backtest(compiled, Journal(store), address, since))
                progress(len(tested), len(work))
        return tested


async def _changed_since(store: "Store", agent: str, since: int) -> AsyncIterator[Address]:
    before = None
    while page := [
        x
        for x in await store.instances(agent, None, before, 1000, results=False)
        if x.updated >= since
    ]:
        for listed in page:
            yield Address(agent, listed.key)
        before = page[-1][:2]


def _report(found: Sequence["Difference"], scope: str) -> None:
    sure = [each for each in found if not each.after_divergence]
    if not sure:
        return say(f"No difference in {scope}.")
    for each in sure[:_LISTED]:
        say((f"{each.agent} {one_line(each.key)}, commit {each.seq}: ", "dim"), one_line(each.text))
    counts = Counter[str](each.kind for each in sure)
    did = ", ".join(
        words.format(counts[kind]) for kind, words in _SUMMARIES.items() if kind in counts
    )
    instances = len({(each.agent, each.key) for each in sure})
    saved = sum(each.usd_saved for each in sure)
    saving = f", saving ${saved:.2f}" if saved else ""
    say((f"\nOver {scope}, it would have {did} in {instances} instance(s){saving}.", "bold"))
    if later := len(found) - len(sure):
        say(
            f"{later} more difference(s) come after a divergence. The recorded future is no "
            "evidence there, so they are not counted above; --json lists them."
        )
