"""Faults of one party, which must not stop the rest. Each raises `Stalled` if it does."""

import asyncio
import resource
import signal
import time
from contextlib import suppress
from functools import partial

import redis
from redis.exceptions import RedisClusterException

from chaos.api import Stalled
from chaos.evidence import NAMESPACE, last_pulled, log_key
from chaos.fleet import ACTIVE_INSTANCES

_DAY_MS = 86_400_000
_MB = 10**6


async def work_goes_on(rig):
    """Each daemon runs a new instance and notifies a healthy URL, and each pull source advances."""
    before = last_pulled(rig)
    for daemon in rig.daemons:
        await _run_canary(rig, daemon)
    for source, number in before.items():

        async def has_advanced(source=source, number=number):
            return last_pulled(rig)[source] > number

        await rig.api.until(f"the source {source} to go on", has_advanced)


async def _run_canary(rig, daemon):
    path = await rig.api.begin(f"canary-{daemon.name}", "Are you there?", daemon=daemon)
    key = path.partition("/")[2]

    async def has_notified():
        return any(key in body for body in rig.receiver.bodies)

    await rig.api.until(f"{daemon.name} to run {key} and notify a healthy URL", has_notified)
    return path


async def misbehave(text, rig, random):
    """A tool's run ends with an error result. A hook fails its own instance."""
    path = await rig.api.begin("rogue", text)
    status = "failed" if text.startswith("hook") else "idle"
    await rig.api.state_when(path, f"to be {status}", lambda s: s["seq"] and s["status"] == status)
    await work_goes_on(rig)
    await rig.api.request("DELETE", path)


async def crowd(agent, text, rig, random):
    """More instances than all the daemons have workers, each waiting for the same slow party."""
    size = len(rig.daemons) * ACTIVE_INSTANCES + 30
    paths = await _together(rig.api.begin(agent, text) for _ in range(size))
    await asyncio.sleep(1)  # for them to take the workers
    await work_goes_on(rig)
    await _together(rig.api.request("DELETE", path) for path in paths)


async def hang_the_mcp_server(rig, random):
    """Afterwards it is used again."""
    with rig.mcp.hung():
        await crowd("rogue-mcp", "tool mcp_ask", rig, random)

    async def has_an_answer():  # another fault may interrupt the call
        path = await rig.api.begin("rogue-mcp", "tool mcp_ask")
        state = await rig.api.state_when(path, "to answer", lambda s: s["outcome"] == "answered")
        await rig.api.request("DELETE", path)
        return any(message["text"] == "An answer." for message in state["messages"])

    await rig.api.until("the MCP server to be used again", has_an_answer)


async def _together(requests):
    async with asyncio.TaskGroup() as tasks:
        started = [tasks.create_task(request) for request in requests]
    return [task.result() for task in started]


async def ask_to_retry_in_decades(rig, random):
    path = await rig.api.begin("notifier-busy", "hello")
    refusals = partial(rig.api.records, path, "send_failed")
    wait_ms = (await rig.api.until(f"{path} to be refused", refusals))[-1][
        "until"
    ] - time.time() * 1000
    if wait_ms > _DAY_MS:
        raise Stalled(f"{path} will send again in {wait_ms / _DAY_MS:.0f} days")
    await rig.api.request("DELETE", path)


async def stream_for_ever(rig, random):
    path = await rig.api.begin("talker", "endless")
    endings = partial(rig.api.records, path, "retry", "error")
    await rig.api.until(f"the model call of {path} to end", endings)
    await rig.api.request("DELETE", path)


async def block_the_event_loop(rig, random):
    """A pull source does so, for longer than the lease."""
    daemon = random.choice(rig.daemons)
    (order := daemon.folder / f"block-numbers-{daemon.name}").touch()

    async def has_begun():
        return not order.exists()

    await rig.api.until(f"the source of {daemon.name} to run", has_begun)
    await work_goes_on(rig)


async def run_out_of_files(rig, random):
    """Meanwhile it is asked for connections: by the senders, and for model calls and sends."""
    victim, other = random.sample(rig.daemons, 2)
    with victim.limited(resource.RLIMIT_NOFILE, 1):
        paths = await _together(rig.api.begin("talker", "hello", daemon=other) for _ in range(30))
        await asyncio.sleep(random.uniform(0.5, 2))
    for path in paths:
        await rig.api.state_when(path, "to be answered", lambda s: s["outcome"] == "answered")
        await rig.api.request("DELETE", path)
    await work_goes_on(rig)


async def spoil_a_log(rig, random):
    """That of an instance at rest under `retain=`, while the daemon that has it cached is dead."""
    daemon = random.choice(rig.daemons)
    path = await _run_canary(rig, daemon)
    await asyncio.sleep(0.2)  # for the commit which notes that it has notified
    await daemon.stop(signal.SIGKILL)

    async def has_spoiled():
        return await asyncio.to_thread(_spoil, rig.store, log_key(rig.store, *path.split("/")))

    await rig.api.until("Redis to take the spoiled log", has_spoiled)
    await daemon.start()
    await asyncio.sleep(4)  # past its retention
    await work_goes_on(rig)
    await rig.api.request("DELETE", path)


def _spoil(store, key):
    script = """
    for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do
      if entry[1] == '1-0' then redis.call('DEL', KEYS[1]) end
      redis.call('XADD', KEYS[1], entry[1], 'time', 0, 'status', 'idle', 'records', ARGV[1])
    end
    return 1
    """
    with suppress(redis.RedisError, RedisClusterException), store.client() as client:
        return client.eval(script, 1, key, '[{"type":"unreadable on purpose"}]')


async def fill_a_small_redis(rig, random):
    """Send more through the feed than there is room for, and keep none of it anywhere else."""
    server = rig.store.server
    feed = server.call("MEMORY", "USAGE", f"{NAMESPACE}:{{0}}:feed", "SAMPLES", 0) or 0
    without_feed = int(server.info("INFO", "memory")["used_memory"]) - feed
    server.call("CONFIG", "SET", "maxmemory", 2 * without_feed + 20 * _MB)
    try:
        for _ in range(30):
            path = f"rogue/{rig.api.new_key()}"
            await rig.api.request("PATCH", f"{path}/ext", {"bulk": "x" * _MB})
            await rig.api.state_when(path, "to take its input", lambda s: s["seq"])
            await rig.api.request("DELETE", path)
    finally:
        server.call("CONFIG", "SET", "maxmemory", 0)
