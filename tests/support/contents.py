"""What a namespace holds, for tests which look for what must not be there."""

from support import until
from wakeloop._core.instance import Address

_READ = {
    "string": ("GET",),
    "hash": ("HGETALL",),
    "set": ("SMEMBERS",),
    "zset": ("ZRANGE", 0, -1),
    "list": ("LRANGE", 0, -1),
    "stream": ("XRANGE", "-", "+"),
}


async def everything_in(redis, namespace):
    found = {}
    async for key in redis.scan_iter(f"{namespace}:*", count=1000):
        if read := _READ.get(await redis.type(key)):
            found[key] = await redis.execute_command(read[0], key, *read[1:])
    return "\n".join(f"{key} {value}" for key, value in found.items())


async def archived(daemon):
    """Wait until every instance is archived."""
    store = daemon.engine.store

    async def all_are():
        origins = [
            await store.origin(Address(agent, listed.key))
            for agent in daemon.engine.agents
            for listed in await store.instances(agent, None, None, 100)
        ]
        return all(origin.is_archived for origin in origins)

    await until(all_are)
