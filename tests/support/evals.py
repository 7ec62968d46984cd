"""Evaluate an app on what a Harness or a store has recorded."""

from wakeloop import App
from wakeloop._config import Limits
from wakeloop._eval.agents import Agents
from wakeloop._eval.evaluation import evaluate
from wakeloop._eval.history import History, newest_instances
from wakeloop._eval.meter import AnswerCache, Meter
from wakeloop._eval.picking import Choice
from wakeloop._store.journal import Journal


def history_of(harness):
    store = harness._store
    return History(Journal(store), lambda a: newest_instances(store, a), store.tables.entries, {})


async def evaluated(
    history,
    agent,
    *,
    model=None,
    tools=None,
    max_usd=100,
    tokens=None,
    cache=None,
    choice=None,
    **options,
):
    """The summary, and the comparisons from the oldest on."""
    history = history if isinstance(history, History) else history_of(history)
    agents = Agents(App([agent]), Limits(), model=model, stand_ins=tools)
    meter = Meter(max_usd, tokens, cache or AnswerCache(None))
    chosen = Choice(agents.by_name[agent.name].names, **choice or {})
    report = await evaluate(history, agents, chosen, meter, **options)
    return report.summary, sorted(report, key=lambda pair: (pair.key, pair.seq))
