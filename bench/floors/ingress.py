"""A bare webhook, which checks the signature, decodes the JSON and stores the body with one script.

To apply a delivery too, it reads it back, decodes it, and moves it to its issue's log with a second
script. Each issue that has had news then commits an answer. There is no state, hook or model.
"""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from redis.asyncio import Redis

from .. import deliveries, valkey, wrk
from ..processes import handling, until
from ..stopwatch import Stopwatch
from ..trial import Sample, Stage, expect
from ..workload import ANSWER

_PENDING = "pending"
_ISSUES = range(1, deliveries.ISSUES + 1)
# KEYS: a head, a stream to add to, and perhaps one to remove from. ARGV: owner, body, id to remove.
_APPEND = """
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return redis.error_reply('fenced') end
if KEYS[3] then redis.call('XDEL', KEYS[3], ARGV[3]) end
return redis.call('HSET', KEYS[1], 'last', redis.call('XADD', KEYS[2], '*', 'body', ARGV[2]))
"""


class _Ingress:
    """Bodies that arrive during one round trip share the next, which beats a pool."""

    def __init__(self, redis: Redis, script: str) -> None:
        self._redis, self._script = redis, script
        self._waiting: asyncio.Queue[tuple[int, bytes, asyncio.Event]] = asyncio.Queue()

    async def receive(self, request: web.Request) -> web.Response:
        body = await request.read()
        given = request.headers[deliveries.SIGNATURE_HEADER]
        if not hmac.compare_digest(given, deliveries.signature(body)):
            raise web.HTTPUnauthorized
        stored = asyncio.Event()
        self._waiting.put_nowait((msgspec.json.decode(body)["issue"]["number"], body, stored))
        await stored.wait()
        return web.Response(body=b'{"status":"stored"}', content_type="application/json")

    async def keep_storing(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            batch += [self._waiting.get_nowait() for _ in range(self._waiting.qsize())]
            pipeline = self._redis.pipeline(transaction=False)
            for issue, body, _ in batch:
                pipeline.evalsha(self._script, 2, f"head:{issue}", _PENDING, "floor", body)
            await pipeline.execute()
            for *_, stored in batch:
                stored.set()

    async def keep_applying(self) -> None:
        while True:
            read: Any = await self._redis.xread({_PENDING: 0}, count=deliveries.ISSUES, block=0)
            pipeline, woken = self._redis.pipeline(transaction=False), set()
            for id, fields in read[0][1]:
                issue = msgspec.json.decode(fields[b"body"])["issue"]["number"]
                keys = (f"head:{issue}", f"log:{issue}", _PENDING)
                pipeline.evalsha(self._script, 3, *keys, "floor", fields[b"body"], id)
                woken.add(issue)
            await pipeline.execute()
            for issue in woken:
                head, answers = f"head:{issue}", f"answers:{issue}"
                pipeline.evalsha(self._script, 2, head, answers, "floor", ANSWER)
            await pipeline.execute()


@asynccontextmanager
async def _serving(stage: Stage, *, apply: bool) -> AsyncIterator[tuple[str, Redis]]:
    connected = Redis.from_url(stage.redis_url, protocol=2, socket_timeout=60)
    async with connected as redis, asyncio.TaskGroup() as tasks:
        for issue in _ISSUES:
            await redis.hset(f"head:{issue}", "owner", "floor")
        server = _Ingress(redis, await redis.script_load(_APPEND))
        loops = [server.keep_storing, server.keep_applying] if apply else [server.keep_storing]
        running = [tasks.create_task(loop()) for loop in loops]
        async with handling([web.post(deliveries.PATH, server.receive)]) as url:
            await deliveries.warm_up(url)
            yield url, redis
        for task in running:
            task.cancel()


async def accepting(stage: Stage, seconds: int) -> Sample:
    async with _serving(stage, apply=False) as (url, redis):
        stopwatch = Stopwatch()
        load = await wrk.load(url, seconds, stage.folder)
        elapsed = stopwatch.stop()
        stored = await redis.xlen(_PENDING) - len(_ISSUES)
    expect("Deliveries answered but not stored", max(0, load.answered - stored), 0)
    return load.sample(elapsed.cpu)


async def applying(stage: Stage, seconds: int) -> Sample:
    async def none_pending() -> bool:
        return not await redis.xlen(_PENDING)

    async with _serving(stage, apply=True) as (url, redis):
        await until("the warm-up to be applied", none_pending)
        redis_cpu, stopwatch = await valkey.cpu_seconds(redis), Stopwatch()
        load = await wrk.load(url, seconds, stage.folder)
        await until("the load to be applied", none_pending)
        elapsed, redis_cpu = stopwatch.stop(), await valkey.cpu_seconds(redis) - redis_cpu
        logged = sum([await redis.xlen(f"log:{issue}") for issue in _ISSUES]) - len(_ISSUES)
    expect("Deliveries answered but not logged", max(0, load.answered - logged), 0)
    return load.applied_sample(elapsed, redis_cpu)
