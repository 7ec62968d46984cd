import pytest

from support.redis_server import RedisServer
from wakeloop._config import Limits
from wakeloop._store.memory import MemoryStore
from wakeloop._store.redis_store import RedisStore


@pytest.fixture(scope="session")
def old_redis_url(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), kind="redis-7.0") as server:
        yield server.url


@pytest.fixture(params=["memory", "valkey", "valkey-4-shards", "redis-7.0"])
async def open_store(request, namespace, redis_url, old_redis_url):
    opened = []

    async def make(**limits):
        if request.param == "memory":
            return MemoryStore(Limits(**limits))
        url = old_redis_url if request.param == "redis-7.0" else redis_url
        shards = 4 if "shards" in request.param else None
        opened.append(await RedisStore.open(url, namespace, Limits(**limits), shards))
        return opened[-1]

    yield make
    for store in opened:
        await store.close()


@pytest.fixture
async def store(open_store):
    return await open_store()
