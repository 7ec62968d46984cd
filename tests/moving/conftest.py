import asyncio
import io
import json
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from support import scenario
from wakeloop._config import Limits
from wakeloop._store.export.reading import Export
from wakeloop._store.redis import exporting, importing
from wakeloop._store.redis.link import Link
from wakeloop._store.redis.store import RedisStore


class Mover:
    """What the two commands do, without the cost of a process."""

    def __init__(self, link):
        self.link = link

    async def export(self, namespace):
        await exporting.export(self.link, namespace, file := io.BytesIO(), lambda *_: None)
        return file.getvalue()

    async def restore(self, namespace, data, shards=None, progress=lambda *_: None):
        export = Export(io.BytesIO(data), "backup.jsonl")
        await importing.check(export, lambda *_: None)
        await importing.restore(self.link, namespace, shards, export, progress)

    @staticmethod
    def content(data):
        """The lines, without what differs between two exports of the same thing."""
        lines = [json.loads(line) for line in data.splitlines()[1:-1]]
        # An id that is remembered for a minute may expire between the two.
        lines = [x for x in lines if x.pop("remaining_ms", math.inf) > 60_000]
        ordered = [x for x in lines if x["type"] in ("instance", "snapshot", "commit", "input")]
        return ordered, sorted(json.dumps(x, sort_keys=True) for x in lines if x not in ordered)


@pytest.fixture
async def mover(redis_url):
    yield Mover(link := Link(redis_url))
    await link.close()


@pytest.fixture
async def open_store(redis_url):
    async with AsyncExitStack() as stack:

        async def open(namespace, url=redis_url, shards=None):
            store = await RedisStore.open(url, namespace, Limits(), shards)
            stack.push_async_callback(store.close)
            return store

        yield open


@pytest.fixture(scope="session")
def played(redis_url, tmp_path_factory):
    """The name of a namespace that holds the scenario, on three shards. Tests only read it."""
    with ThreadPoolExecutor() as thread:
        play = scenario.play(redis_url, "played", tmp_path_factory.mktemp("played"), shards=3)
        thread.submit(asyncio.run, play).result()
    return "played"
