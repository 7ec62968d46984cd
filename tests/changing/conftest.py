import pytest

from support.changing import Operator


@pytest.fixture
async def start(serve):
    """Start a daemon on these agents, with a client to it."""
    started = []

    async def start(*agents, settings=None, **options):
        daemon = await serve(Operator.app(agents, options), **(settings or {}))
        started.append(Operator(daemon))
        return started[-1]

    yield start
    for operator in started:
        await operator.client.close()
