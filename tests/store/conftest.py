import pytest

from support.redis_server import RedisServer
from support.topologies import Cluster, SentinelSet
from wakeloop._config import Limits
from wakeloop._store.memory import MemoryStore
from wakeloop._store.redis.store import RedisStore


@pytest.fixture(scope="session")
def old_redis_url(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), kind="redis-7.0") as server:
        yield server.url


@pytest.fixture(scope="session")
def sentinel_url(tmp_path_factory):
    with SentinelSet(tmp_path_factory.mktemp("sentinel")) as sentinels:
        yield sentinels.url


@pytest.fixture(scope="session")
def cluster_url(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as cluster:
        yield cluster.url


URL_FIXTURES = {
    "memory": None,
    "valkey": "redis_url",
    "valkey-4-shards": "redis_url",
    "redis-7.0": "old_redis_url",
    "sentinel": "sentinel_url",
    "cluster": "cluster_url",
}


@pytest.fixture(params=URL_FIXTURES)
def backend(request):
    """Its name and URL. A server starts only if a test needs it."""
    fixture = URL_FIXTURES[request.param]
    return request.param, fixture and request.getfixturevalue(fixture)


@pytest.fixture
async def open_store(backend, namespace):
    name, url = backend
    opened = []

    async def make(**limits):
        if name == "memory":
            return MemoryStore(Limits(**limits))
        shards = 4 if "shards" in name else None
        opened.append(await RedisStore.open(url, namespace, Limits(**limits), shards))
        return opened[-1]

    yield make
    for store in opened:
        await store.close()


@pytest.fixture
async def store(open_store):
    return await open_store()
