"""The Redis deployments that a run can use, behind one face."""

import asyncio
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import redis

from support import topologies
from support.redis_server import program


class Single:
    shards, options, has_archive = 1, (), True
    keep_replaced_ms = 1000  # how long the archive keeps what a crash could make it need again

    @asynccontextmanager
    async def running(self, folder):
        self.server = topologies.Server(folder, "valkey", "appendfsync always")
        self.url, self._files = self.server.url, folder / "appendonlydir"
        try:
            await self.server.start()
            yield self
        finally:
            self.server.kill()

    async def restart(self):
        """Cut off a torn transaction first. The server would keep it, and run it one load later."""
        manifest = (self._files / "appendonly.aof.manifest").read_text().split()
        *_, newest = (word for word in manifest if word.endswith(".incr.aof"))
        repair = Path(program("valkey")).with_name("valkey-check-aof")
        # It may exit before it is told "y", which only the standard library takes in its stride.
        command = [repair, "--fix", self._files / newest]
        await asyncio.to_thread(
            subprocess.run, command, input=b"y\n", capture_output=True, check=True
        )
        await self.server.start()

    def primaries(self):
        return [self.server]

    def client(self):
        return redis.Redis.from_url(self.url, decode_responses=True)


class WithoutArchive(Single):
    has_archive = False


class Sentinel:
    shards, options, has_archive = 1, ("--replicas", 1), True
    keep_replaced_ms = 30_000  # a primary that was failed over takes writes for a while

    @asynccontextmanager
    async def running(self, folder):
        with topologies.SentinelSet(folder) as self.group:
            self.url = self.group.url
            yield self

    def primaries(self):
        return [self.group.primary]

    def client(self):
        return redis.Redis.from_url(self.group.primary.url, decode_responses=True)


class Cluster:
    shards, has_archive, keep_replaced_ms = 6, True, Sentinel.keep_replaced_ms
    options = ("--replicas", 1, "--shards", shards)

    @asynccontextmanager
    async def running(self, folder):
        with topologies.Cluster(folder) as self.group:
            self.url = self.group.url
            yield self

    def primaries(self):
        return self.group.primaries

    def client(self):
        return redis.RedisCluster.from_url(self.primaries()[0].url, decode_responses=True)


STORES = {"single": Single, "sentinel": Sentinel, "cluster": Cluster, "no-archive": WithoutArchive}
