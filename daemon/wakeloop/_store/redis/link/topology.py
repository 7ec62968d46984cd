"""Which node serves a slot, kept up to date through failovers and moves."""

import asyncio
import time

import anyio

from ...._core.errors import StoreError
from .node import Node
from .survey import ALL_SLOTS, View, ask_cluster, ask_sentinel, best, fields
from .url import Endpoint, parse, public_url

# A primary that Sentinel has replaced takes writes for seconds more, with no error to go by.
_SENTINEL_POLL_SECONDS = 0.5
_SURVEY_SECONDS = 0.5  # the longest that a command waits for news, when it has a node to try


class Topology:
    def __init__(self, url: str) -> None:
        self.target = target = parse(url)
        self.kind = target.kind  # a "server" may turn out to be a node of a Cluster
        self._where = public_url(url)
        self._nodes: dict[Endpoint, Node] = {}
        self._sentinels = [
            Node(seed, target.sentinel_options, f"{self._where} (Sentinel {seed})")
            for seed in target.seeds
            if target.kind == "sentinel"
        ]
        self._view = View((), [])
        self._moved: dict[int, Endpoint] = {}
        self._survey: asyncio.Task[StoreError | None] | None = None
        self._surveyed_at = 0.0
        self.only_node: Node | None = None  # a plain server, for which nothing needs looking up

    @property
    def is_single(self) -> bool:
        """Whether one primary is known to hold every key."""
        return self.kind != "cluster" and bool(self._view.owners)

    def node_at(self, endpoint: Endpoint) -> Node:
        if endpoint not in self._nodes:
            is_named = self.target.kind == "server" and endpoint in self.target.seeds
            where = self._where if is_named else f"{self._where} (node {endpoint})"
            self._nodes[endpoint] = Node(endpoint, self.target.options, where)
        return self._nodes[endpoint]

    async def node_for(self, slot: int | None) -> Node:
        """The slot's primary; for no slot, or one that nobody holds, any primary that answers."""
        if not self._view.owners:
            await self._learn()
        elif self._sentinels:
            age = time.monotonic() - self._surveyed_at
            if age > 4 * _SENTINEL_POLL_SECONDS:
                await self.refresh()
            elif age > _SENTINEL_POLL_SECONDS:
                self._start_survey()
        if slot is not None:
            if slot in self._moved:
                return self.node_at(self._moved[slot])
            for slots, endpoint in self._view.owners:
                if slot in slots:
                    return self.node_at(endpoint)
        return min(self._primaries(), key=lambda node: node.failing)

    async def primaries(self) -> list[Node]:
        await self._learn()
        return self._primaries()

    def _primaries(self) -> list[Node]:
        return [self.node_at(each) for each in sorted({owner for _, owner in self._view.owners})]

    def note_move(self, slot: int, endpoint: Endpoint) -> None:
        self._moved[slot] = endpoint
        self._start_survey()  # as slots seldom move alone

    async def refresh(self) -> None:
        """Look for a change. If nobody can tell, the last view stands."""
        with anyio.move_on_after(_SURVEY_SECONDS):
            await asyncio.wait([self._start_survey()])

    async def _learn(self) -> None:
        survey = self._start_survey()
        await asyncio.wait([survey])
        if survey.cancelled():
            raise StoreError(f"The link to Redis at {self._where} was closed.")
        if error := survey.result():
            raise type(error)(*error.args) from error.__cause__  # each caller needs its own

    def _start_survey(self) -> asyncio.Task[StoreError | None]:
        if self._survey is None or self._survey.done():
            self._survey = asyncio.create_task(self._update(), name="wakeloop redis survey")
        return self._survey

    async def _update(self) -> StoreError | None:
        try:
            view = await self._look()
        except StoreError as error:
            return error
        finally:
            self._surveyed_at = time.monotonic()
        before = self._primaries()
        self._view, self._moved = view, {}
        if self.kind == "server":
            self.only_node = self.node_at(view.owners[0][1])
        for deposed in set(before) - set(self._primaries()):
            await deposed.disconnect()  # its callers try the successor at once
        return None

    async def _look(self) -> View:
        seeds = self.target.seeds
        if self.kind == "sentinel":
            return await best(ask_sentinel(each, self.target.service) for each in self._sentinels)
        if self.kind == "server":
            if self._view.owners:
                return self._view
            info = fields(await self.node_at(seeds[0]).call("INFO", "cluster"))
            if info.get("cluster_enabled") != "1":
                return View((), [(ALL_SLOTS, seeds[0])])
            self.kind = "cluster"
        known = [*seeds, *(owner for _, owner in self._view.owners), *self._view.replicas]
        return await best(ask_cluster(self.node_at(each)) for each in dict.fromkeys(known))

    async def close(self) -> None:
        if self._survey:
            self._survey.cancel()
            await asyncio.wait([self._survey])
        for node in (*self._sentinels, *self._nodes.values()):
            await node.disconnect()
