"""Prometheus metrics. No label holds a key, or anything else that a sender or a model chooses."""

from collections.abc import Sequence
from functools import partial

import anyio
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from ..._core import records as r
from ..._core.errors import StoreError
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._engine.diagnostics import Observer
from ..._tasks import abandoned
from ..census import Census
from .series import Counts, Labels, Times

_QUICK = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)
_SLOW = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_STORE_SECONDS = 3


class Metrics(Observer):
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, labels: list[str]) -> dict[Labels, float]:
            registry.register(made := Counts(f"wakeloop_{name}", help, labels))
            return made.by_labels

        def histogram(name: str, help: str, labels: list[str], bounds: Sequence[float]) -> Times:
            registry.register(made := Times(f"wakeloop_{name}", help, labels, bounds))
            return made

        gauge = partial(Gauge, namespace="wakeloop", registry=registry)
        quick, slow = partial(histogram, bounds=_QUICK), partial(histogram, bounds=_SLOW)
        agent = ["agent"]

        self._wake_latency = quick("wake_latency_seconds", "From stored to applied.", agent)
        self._hook_time = quick("hook_seconds", "Time in each hook.", [*agent, "hook"])
        self._model_time = slow("model_call_seconds", "Time in a model call.", agent)
        self._tool_time = slow("tool_call_seconds", "Time in a tool call.", [*agent, "tool"])

        self.deliveries = counter("deliveries", "Webhooks, by HTTP status.", ["source", "status"])
        self._commits = counter("commits", "Commits.", agent)
        self._runs = counter("runs", "Runs that ended.", [*agent, "outcome"])
        self._tokens = counter("tokens", "Tokens of the agent's own calls.", [*agent, "kind"])
        self._cost = counter("cost_usd", "Dollars of the agent's own calls.", agent)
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

    def woke(self, i: Instance, waited_ms: int) -> None:
        self._wake_latency.add((i.agent,), waited_ms / 1000)

    def hook_ran(self, i: Instance, name: str, seconds: float) -> None:
        self._hook_time.add((i.agent, name), seconds)

    def worked(self, i: Instance, call: ToolCall | None, seconds: float) -> None:
        if call is None:
            self._model_time.add((i.agent,), seconds)
        else:
            self._tool_time.add((i.agent, call.name if i.offers(call.name) else "other"), seconds)

    def count(self, agent: str, commit: r.Commit) -> None:
        self._commits[agent,] += 1
        for record in commit.records:
            if type(record) is r.Rested:
                self._runs[agent, record.outcome] += 1
            elif type(record) is r.Failed:
                self._failures[agent, record.error.kind] += 1
            elif type(record) is r.Retrying:
                self._retries[agent, record.error.kind] += 1
            if usage := r.own_usage(record):
                # A model may report a negative amount, and a counter never falls.
                self._tokens[agent, "input"] += max(0, usage.input_tokens)
                self._tokens[agent, "output"] += max(0, usage.output_tokens)
                self._tokens[agent, "cache_read"] += max(0, usage.cache_read_tokens)
                self._tokens[agent, "cache_write"] += max(0, usage.cache_write_tokens)
                self._cost[agent,] += max(0, usage.usd)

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
