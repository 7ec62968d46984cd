"""Prometheus metrics. No label holds a key, or anything else that a sender or a model chooses."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial

import anyio
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from ..._core import records as r
from ..._core.errors import StoreError
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._core.usage import Usage
from ..._tasks import abandoned
from ..census import Census

_QUICK = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)
_SLOW = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_STORE_SECONDS = 3


class Metrics:
    """A counter or a histogram is a function here, which gives the series with those labels."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, labels: list[str]) -> Callable[..., Counter]:
            return cache(Counter(name, help, labels, "wakeloop", registry=registry).labels)

        def histogram(
            name: str, help: str, labels: list[str], buckets: Sequence[float]
        ) -> Callable[..., Histogram]:
            made = Histogram(name, help, labels, "wakeloop", registry=registry, buckets=buckets)
            return cache(made.labels)

        gauge = partial(Gauge, namespace="wakeloop", registry=registry)
        quick, slow = partial(histogram, buckets=_QUICK), partial(histogram, buckets=_SLOW)
        agent = ["agent"]

        self.wake_latency = quick("wake_latency_seconds", "From stored to applied.", agent)
        self.hook_time = quick("hook_seconds", "Time in each hook.", [*agent, "hook"])
        self._model_time = slow("model_call_seconds", "Time in a model call.", agent)
        self._tool_time = slow("tool_call_seconds", "Time in a tool call.", [*agent, "tool"])

        self.deliveries = counter("deliveries", "Webhooks, by HTTP status.", ["source", "status"])
        self._commits = counter("commits", "Commits.", agent)
        self._runs = counter("runs", "Runs that ended.", [*agent, "outcome"])
        self._tokens = counter("tokens", "Tokens of the agent's own calls.", [*agent, "kind"])
        self._cost = counter("cost_usd", "Dollars of the agent's own calls.", agent)
        self._usage_counters = cache(self._make_usage_counters)
        self._failures = counter("failures", "Instances that failed.", [*agent, "kind"])
        self._retries = counter("model_retries", "Model calls put off.", [*agent, "kind"])

        self._backlog = gauge("backlog_instances", "Instances due, with no worker.", agent)
        self._backlog_age = gauge("backlog_age_seconds", "The longest of their waits.", agent)
        self._instances = gauge("instances", "Instances on all daemons.", [*agent, "status"])
        self._stranded = gauge("stranded_instances", "Those of an agent that is gone.", agent)
        self._active = gauge("active_instances", "Instances with a worker on this daemon.")
        self.spooled = gauge("spooled_events", "Events in this daemon's spool.")
        self._dead = gauge("dead_letters", "Sends that were given up on.")
        self._abandoned = gauge("abandoned_calls", "Calls that would not stop when cancelled.")
        self._store_up = gauge("store_up", "Whether Redis answered for this scrape.")

    def timing(self, i: Instance, call: ToolCall | None) -> AbstractContextManager[object]:
        if call is None:
            return self._model_time(i.agent).time()
        is_offered = any(spec.name == call.name for spec in i.tools)
        return self._tool_time(i.agent, call.name if is_offered else "other").time()

    def count(self, agent: str, commit: r.Commit) -> None:
        self._commits(agent).inc()
        for record in commit.records:
            if isinstance(record, r.Rested):
                self._runs(agent, record.outcome).inc()
            elif isinstance(record, r.Failed):
                self._failures(agent, record.error.kind).inc()
            elif isinstance(record, r.Retrying):
                self._retries(agent, record.error.kind).inc()
            if usage := r.own_usage(record):
                self._count_usage(agent, usage)

    def _make_usage_counters(self, agent: str) -> list[tuple[Counter, str]]:
        kinds = ("input", "output", "cache_read", "cache_write")
        tokens = [(self._tokens(agent, kind), f"{kind}_tokens") for kind in kinds]
        return [*tokens, (self._cost(agent), "usd")]

    def _count_usage(self, agent: str, usage: Usage) -> None:
        """A model may report a negative amount, for which a counter would raise."""
        for counter, field in self._usage_counters(agent):
            if (amount := getattr(usage, field)) > 0:
                counter.inc(amount)

    async def scrape(self, census: Census) -> bytes:
        self._abandoned.set(abandoned.total())
        self._active.set(len(census.engine.workers))
        try:
            with anyio.fail_after(_STORE_SECONDS):
                await self._ask_the_store(census)
            self._store_up.set(1)
        except (StoreError, TimeoutError):
            self._store_up.set(0)
        return generate_latest(self._registry)

    async def _ask_the_store(self, census: Census) -> None:
        store = census.engine.store
        self._dead.set(await store.dead_letters.count())
        definitions = await census.definitions()
        for gauge in (self._backlog, self._backlog_age, self._instances, self._stranded):
            gauge.clear()  # of agents that are gone
        for each in definitions:
            agent = each.name
            count, oldest = await census.backlog(agent)
            self._backlog.labels(agent).set(count)
            self._backlog_age.labels(agent).set(max(0, store.now() - oldest) / 1000 if count else 0)
            self._stranded.labels(agent).set(sum(each.instances.values()) * each.removed)
            for status, instances in each.instances.items():
                self._instances.labels(agent, status).set(instances)
