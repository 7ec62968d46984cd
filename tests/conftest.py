import os
import signal
import uuid
from contextlib import AsyncExitStack, suppress

import anyio
import pytest
import redis.asyncio

from support.daemons import TOKEN, WAKELOOP, InProcess, Process
from support.providers import Providers
from support.redis_server import RedisServer
from wakeloop._server.daemon import Settings, serving
from wakeloop._store.embedded.server import Embedded

# No test, and no process that a test starts, may reach a real provider or a developer's daemon.
for _name in list(os.environ):
    _foreign = _name.startswith(
        (
            *("ANTHROPIC_", "OPENAI_", "OPENROUTER_", "OLLAMA_", "DEEPSEEK_", "MISTRAL_"),
            *("AWS_", "AZURE_", "GEMINI_", "GOOGLE_", "CLOUD_ML_", "OTEL_", "WAKELOOP_"),
        )
    )
    if _foreign and not _name.startswith("WAKELOOP_TEST_"):
        del os.environ[_name]

# A shell's background job ignores SIGINT, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("valkey")) as server:
        yield server.url


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def raw_redis(redis_url):
    """The view of a user's own Redis client."""
    async with redis.asyncio.from_url(redis_url, decode_responses=True) as client:
        yield client


@pytest.fixture
async def providers():
    """Anthropic's and OpenAI's APIs on loopback, refusing what the real ones refuse."""
    async with Providers() as server:
        yield server
    assert not server.refused, "the API would have refused a request"


@pytest.fixture
async def serve(redis_url, namespace, tmp_path, monkeypatch):
    """Start a daemon in this process. Those of one test share a namespace."""
    monkeypatch.setenv("WAKELOOP_TOKEN", TOKEN)
    async with AsyncExitStack() as stack:

        async def start(app, **options):
            settings = Settings("127.0.0.1", 0, redis_url, tmp_path, namespace)._replace(**options)
            return InProcess(await stack.enter_async_context(serving(app, settings)))

        yield start


@pytest.fixture
async def spawn(redis_url, namespace, tmp_path):
    """Start `wakeloop serve` on `tmp_path/app.py`, by default on the shared Redis."""
    started = []

    async def start(*options, redis=redis_url, folder=tmp_path, lease=1, wait=True, **more):
        where = ["--redis", redis, "--namespace", namespace] if redis else []
        started.append((Process(folder, "--lease", lease, *where, *options, **more), folder))
        return await started[-1][0].ready() if wait else started[-1][0]

    yield start
    for daemon, folder in started:
        daemon.process.kill()
        daemon.process.wait()
        if (embedded := Embedded(folder / ".wakeloop")).is_running:
            with suppress(ProcessLookupError):
                os.kill(int((embedded.folder / "server.pid").read_text()), signal.SIGKILL)


@pytest.fixture
def wakeloop(tmp_path):
    """Run a command. The result has `returncode`, and `stdout` and `stderr` as text."""

    async def run(*args, env=None, cwd=tmp_path, input=None):
        done = await anyio.run_process(
            [*WAKELOOP, *map(str, args)],
            input=input and input.encode(),
            cwd=cwd,
            env={**os.environ, "WAKELOOP_TOKEN": TOKEN, **(env or {})},
            check=False,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "/wakeloop/_" not in done.stderr, f"a traceback from our own code:\n{done.stderr}"
        return done

    return run
