"""Prometheus metrics. No label holds a key, or anything else that a sender or a model chooses."""

from functools import partial
from typing import get_args

import anyio
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from ..._core import records as r
from ..._core.errors import StoreError
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._core.state import Status
from ..._engine.scheduler import Engine
from .tallies import Counter, Histogram, Timing

_QUICK = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)
_SLOW = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_STORE_SECONDS = 3


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, registry)
        gauge = partial(Gauge, namespace="wakeloop", registry=registry)
        quick = partial(Histogram, registry, _QUICK)
        slow = partial(Histogram, registry, _SLOW)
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
        self._failures = counter("failures", "Instances that failed.", [*agent, "kind"])
        self._retries = counter("model_retries", "Model calls put off.", [*agent, "kind"])

        self._backlog = gauge("backlog_instances", "Instances due, with no worker.", agent)
        self._backlog_age = gauge("backlog_age_seconds", "The longest of their waits.", agent)
        self._instances = gauge("instances", "Instances on all daemons.", [*agent, "status"])
        self._active = gauge("active_instances", "Instances with a worker on this daemon.")
        self.spooled = gauge("spooled_events", "Events in this daemon's spool.")
        self._dead = gauge("dead_letters", "Sends that were given up on.")
        self._store_up = gauge("store_up", "Whether Redis answered for this scrape.")

    def timing(self, i: Instance, call: ToolCall | None) -> Timing:
        if call is None:
            return Timing(self._model_time.of[i.agent,])
        labels = (i.agent, call.name)
        known = labels in self._tool_time.of or any(spec.name == call.name for spec in i.tools)
        return Timing(self._tool_time.of[labels if known else (i.agent, "other")])

    def count(self, agent: str, commit: r.Commit) -> None:
        self._commits.of[agent,] += 1
        for record in commit.records:
            if isinstance(record, r.Rested):
                self._runs.of[agent, record.outcome] += 1
            elif isinstance(record, r.Failed):
                self._failures.of[agent, record.error.kind] += 1
            elif isinstance(record, r.Retrying):
                self._retries.of[agent, record.error.kind] += 1
            if (usage := r.usage_of(record)) and not r.is_relayed(record):
                self._cost.of[agent,] += usage.usd
                tokens = self._tokens.of
                tokens[agent, "input"] += usage.input_tokens
                tokens[agent, "output"] += usage.output_tokens
                tokens[agent, "cache_read"] += usage.cache_read_tokens
                tokens[agent, "cache_write"] += usage.cache_write_tokens

    async def scrape(self, engine: Engine) -> bytes:
        self._active.set(len(engine.workers))
        try:
            with anyio.fail_after(_STORE_SECONDS):
                await self._ask_the_store(engine)
            self._store_up.set(1)
        except (StoreError, TimeoutError):
            self._store_up.set(0)
        return generate_latest(self._registry)

    async def _ask_the_store(self, engine: Engine) -> None:
        store = engine.store
        self._dead.set(await store.count_dead_letters())
        for agent in list(engine.agents):
            count, oldest = await store.backlog(agent)
            self._backlog.labels(agent).set(count)
            self._backlog_age.labels(agent).set(max(0, store.now() - oldest) / 1000 if count else 0)
            for status in get_args(Status):
                self._instances.labels(agent, status).set(await store.count(agent, status))
