"""A real Sentinel set and a real Cluster on loopback, with ways to upset them.

Both start and stop as context managers. Methods that wait are async, so that a daemon in the
same process keeps running meanwhile.
"""

import asyncio
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import combinations, count, cycle

import anyio
import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from support import free_port, until
from support.redis_server import program


class Server:
    """One process, which keeps its port, data and configuration when it is started again."""

    def __init__(self, folder, kind, *lines, sentinel=False):
        folder.mkdir(parents=True)
        self.port, self._folder, self._process = free_port(), folder, None
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.address}"
        data = ['save ""', "appendonly yes", "repl-diskless-sync-delay 0"]
        lines = ["bind 127.0.0.1", f"port {self.port}", *([] if sentinel else data), *lines]
        (folder / "server.conf").write_text("\n".join(lines) + "\n")
        self._command = [program(kind), folder / "server.conf", *["--sentinel"] * sentinel]
        self._client = redis.Redis.from_url(self.url, protocol=2, decode_responses=True)
        self._client.response_callbacks.clear()

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def call(self, *command):
        with suppress(redis.ConnectionError):  # Sentinel drops the clients of a server it changes
            return self._client.execute_command(*command)
        return self._client.execute_command(*command)

    def info(self, *command):
        lines = self.call(*command or ["INFO"]).splitlines()
        return dict(line.partition(":")[::2] for line in lines)

    @property
    def is_primary(self):
        return self.is_running and self.info()["role"] == "master"

    def follows(self, primary):
        info = self.info()
        return (info.get("master_port"), info.get("master_link_status")) == (
            str(primary.port),
            "up",
        )

    async def start(self):
        log = self._folder / "server.log"
        with log.open("ab") as out:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, stdout=out, stderr=out
            )

        def answers():
            assert self.is_running, log.read_text()
            try:
                return self.call("PING")
            except (redis.ConnectionError, redis.ResponseError):
                return False

        await until(answers)

    def kill(self):
        self._client.close()
        if self._process:
            self._process.kill()
            self._process.wait()

    @contextmanager
    def frozen(self):
        """Keep its connections open and answer nothing, as a host that has vanished does."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


class _Group:
    def __init__(self, folder, kind):
        self._folder, self._kind, self._all = folder, kind, []

    async def _add(self, *lines, **options):
        server = Server(self._folder / f"server-{len(self._all)}", self._kind, *lines, **options)
        self._all.append(server)
        await server.start()
        return server

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as thread:  # the caller may be inside an event loop
                thread.submit(asyncio.run, self._start()).result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in self._all:
            server.kill()


async def _replicating(primary, replicas, key="probe"):
    """A replica that says its link is up may not be sent writes for another second."""

    def acknowledged():
        primary.call("EVAL", "redis.call('SET', KEYS[1], '') redis.call('DEL', KEYS[1])", 1, key)
        return primary.call("WAIT", replicas, 20) >= replicas

    await until(acknowledged)


class SentinelSet(_Group):
    """A primary, its replicas and three Sentinels."""

    SERVICE = "main"

    def __init__(self, folder, kind="valkey", replicas=1, down_after_ms=1000):
        super().__init__(folder, kind)
        self._replicas, self._down_after_ms = replicas, down_after_ms

    async def _start(self):
        primary = await self._add()
        follow = f"replicaof 127.0.0.1 {primary.port}"
        self.servers = [primary, *[await self._add(follow) for _ in range(self._replicas)]]
        await self.settled()
        watch = [
            f"sentinel monitor {self.SERVICE} 127.0.0.1 {primary.port} 2",
            f"sentinel down-after-milliseconds {self.SERVICE} {self._down_after_ms}",
            f"sentinel failover-timeout {self.SERVICE} 3000",
        ]
        self.sentinels = [await self._add(*watch, sentinel=True) for _ in range(3)]
        for sentinel in self.sentinels:  # by default, each of these steps takes seconds
            sentinel.call("SENTINEL", "DEBUG", "publish-period", 200, "info-period", 500)
        addresses = ",".join(each.address for each in self.sentinels)
        self.url = f"redis+sentinel://{addresses}/{self.SERVICE}"
        wanted = f"slaves={self._replicas},sentinels=3"
        await until(lambda: all(wanted in each.info()["master0"] for each in self.sentinels))

    def _named_by(self, sentinel):
        _, port = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.SERVICE)
        return next(each for each in self.servers if each.port == int(port))

    @property
    def primary(self):
        return self._named_by(next(each for each in self.sentinels if each.is_running))

    @property
    def replicas(self):
        primary = self.primary
        return [each for each in self.servers if each is not primary]

    async def settled(self):
        def sole_primary():
            first, *others = sorted(self.servers, key=lambda each: not each.is_primary)
            return all(each.follows(first) for each in others) and first

        await _replicating(await until(sole_primary, timeout=60), self._replicas)

    async def fail_over(self, kill=True):
        """Replace the primary, and return once the old one follows the new.

        It is killed and started again; or, without `kill`, it answers all along.
        """
        old = self.primary
        running = [each for each in self.sentinels if each.is_running]

        def replaced():
            if all(self._named_by(each) is not old for each in running):
                return True
            if not kill and self._named_by(running[0]) is old:
                with suppress(redis.ResponseError):  # under way, or no replica is fit yet
                    running[0].call("SENTINEL", "FAILOVER", self.SERVICE)
            return False

        if kill:
            old.kill()
        await until(replaced, timeout=60)
        if kill:
            await old.start()
        await self.settled()


class Cluster(_Group):
    """Three primaries, each with `replicas` replicas. With none, it cannot fail over."""

    def __init__(self, folder, kind="valkey", replicas=1, node_timeout_ms=1500):
        super().__init__(folder, kind)
        self._replicas, self._node_timeout_ms = replicas, node_timeout_ms

    async def _add_node(self):
        bus_port = free_port()
        node = await self._add(
            "cluster-enabled yes",
            f"cluster-port {bus_port}",
            f"cluster-node-timeout {self._node_timeout_ms}",
            "cluster-require-full-coverage no",
            "cluster-allow-replica-migration no",
            "cluster-replica-validity-factor 0",
        )
        node.id, node.bus_port = node.call("CLUSTER", "MYID"), bus_port
        return node

    async def _start(self):
        self.servers = [await self._add_node() for _ in range(3 * (1 + self._replicas))]
        primaries = self.servers[:3]
        self.url = f"redis+cluster://{','.join(each.address for each in primaries)}"
        for number, node in enumerate(self.servers):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(primaries):
            first, end = (n * REDIS_CLUSTER_HASH_SLOTS // 3 for n in (number, number + 1))
            node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for node, other in combinations(self.servers, 2):
            node.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        await until(lambda: all(self._knows_all(each) for each in self.servers))
        for node, primary in zip(self.servers[3:], cycle(primaries)):
            node.call("CLUSTER", "REPLICATE", primary.id)
        await self.settled()

    def _knows_all(self, node):
        known = node.call("CLUSTER", "NODES")
        return "handshake" not in known and all(each.id in known for each in self.servers)

    async def settled(self):
        def agreed():
            states = {each.info("CLUSTER", "INFO")["cluster_state"] for each in self.servers}
            tables = [each.call("CLUSTER", "NODES") for each in self.servers]
            roles = {(table.count("slave"), "fail" in table) for table in tables}
            owners = {str(self._owners(each)) for each in self.servers}
            return states == {"ok"} and roles == {(3 * self._replicas, False)} and len(owners) == 1

        await until(agreed, timeout=60)
        for primary in self.primaries:
            key = self.key_on(primary)
            await _replicating(primary, self._replicas, key)

    def _owners(self, asked=None):
        asked = asked or next(each for each in self.servers if each.is_running)
        by_port = {each.port: each for each in self.servers}
        rows = sorted(asked.call("CLUSTER", "SLOTS"), key=lambda row: row[0])
        return [(range(first, last + 1), by_port[at[1]]) for first, last, at, *_ in rows]

    @property
    def primaries(self):
        return [each for each in self.servers if each.is_primary]

    def owner(self, key):
        slot = key_slot(key.encode())
        return next(node for slots, node in self._owners() if slot in slots)

    def key_on(self, primary, prefix="probe"):
        return next(key for n in count() if self.owner(key := f"{prefix}:{{{n}}}") is primary)

    async def fail_over(self, key="{0}", kill=True):
        """Replace the primary of the key's slot, and return once the old one follows the new.

        It is killed and started again; or, without `kill`, it answers all along.
        """
        old = self.owner(key)
        heirs = await until(lambda: [each for each in self.servers if each.follows(old)])
        if kill:
            old.kill()
        else:
            heirs[0].call("CLUSTER", "FAILOVER")
        await until(lambda: any(each.is_primary for each in heirs), timeout=60)
        if kill:
            await old.start()
        await self.settled()

    @asynccontextmanager
    async def moving_slot(self, key):
        """The key's slot is half moved inside the block, and on another primary after it."""
        slot, source = key_slot(key.encode()), self.owner(key)
        target = next(each for each in self.primaries if each is not source)

        def migrate(most):
            if keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, most):
                source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            return keys

        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        try:
            migrate((source.call("CLUSTER", "COUNTKEYSINSLOT", slot) + 1) // 2)
            yield
        finally:
            while migrate(50):
                await anyio.lowlevel.checkpoint()
            for node in dict.fromkeys([target, source, *self.primaries]):
                node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)
            await self.settled()

    async def move_slot(self, key="{0}"):
        """Move the key's slot to another primary. Shard S is in the slot of the key `{S}`."""
        async with self.moving_slot(key):
            await anyio.lowlevel.checkpoint()
