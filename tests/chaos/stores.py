"""The Redis deployments that a run can use, behind one face."""

from contextlib import asynccontextmanager

import redis

from support import topologies


class Single:
    shards, options = 1, ()

    @asynccontextmanager
    async def running(self, folder):
        self.server = topologies.Server(folder, "valkey", "appendfsync always")
        self.url = self.server.url
        try:
            await self.server.start()
            yield self
        finally:
            self.server.kill()

    def primaries(self):
        return [self.server]

    def client(self):
        return redis.Redis.from_url(self.url, decode_responses=True)


class Sentinel:
    shards, options = 1, ("--replicas", 1)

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
    shards = 6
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


STORES = {"single": Single, "sentinel": Sentinel, "cluster": Cluster}
