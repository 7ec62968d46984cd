"""A store's keys as JSON Lines, which any version of Redis can load and anyone can read.

The first line has the states that the release gave for it. To write the fixture again:

    PYTHONPATH=tests .venv/bin/python -m release.dump > tests/fixtures/format-1-store.jsonl
"""

import asyncio
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import redis

from release.waiting import Receiver, fill
from support import ROOT
from support.redis_server import RedisServer
from support.release import installed_release

_RECEIVER = "http://receiver.invalid"  # stands for the address of the test's own server


def dump(redis_url, states, receiver_url):
    with redis.from_url(redis_url, decode_responses=True, protocol=2) as client:
        read = {
            "string": client.get,
            "hash": client.hgetall,
            "list": lambda key: client.lrange(key, 0, -1),
            "set": lambda key: sorted(client.smembers(key)),
            "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
            "stream": client.xrange,
        }
        lines = [states]
        for key in sorted(client.keys()):
            kind, ttl_ms = client.type(key), client.pttl(key)
            if kind != "none":  # it has just expired
                lines.append({"key": key, "type": kind, "ttl_ms": ttl_ms, "value": read[kind](key)})
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    return text.replace(receiver_url, _RECEIVER).replace(str(ROOT), ".")  # as in a traceback


def load(text, redis_url, receiver_url):
    """Write the keys of a dump, and return its states."""
    states, *lines = map(json.loads, text.replace(_RECEIVER, receiver_url).splitlines())
    with redis.from_url(redis_url) as client:
        write = {
            "string": client.set,
            "hash": lambda key, fields: client.hset(key, mapping=fields),
            "list": lambda key, items: client.rpush(key, *items),
            "set": lambda key, members: client.sadd(key, *members),
            "zset": client.zadd,
            "stream": lambda key, entries: [client.xadd(key, entry, id) for id, entry in entries],
        }
        for line in lines:
            write[line["type"]](line["key"], line["value"])
            if line["ttl_ms"] > 0:
                client.pexpire(line["key"], line["ttl_ms"])
    return states


async def main():
    with TemporaryDirectory() as folder, RedisServer(folder) as server:
        async with Receiver().serving() as receiver:
            states = await fill(installed_release(), Path(folder), server.url, receiver.url)
        sys.stdout.write(dump(server.url, states, receiver.url))


if __name__ == "__main__":
    asyncio.run(main())
