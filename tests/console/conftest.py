import pytest

from support.browsing import Tab, chromium
from support.console_app import Halting, make_app


@pytest.fixture(scope="package")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
def model():
    return Halting()


@pytest.fixture
async def daemon(serve, model, monkeypatch):
    monkeypatch.setenv("WAKELOOP_REVIEW_TOKEN", "token for/a+reviewer")
    return await serve(make_app(model))


@pytest.fixture
async def client(daemon):
    async with daemon.client as opened:
        yield opened


@pytest.fixture
async def open_tab(browser):
    tabs = []

    async def open_one(daemon, **options):
        tabs.append(await Tab.open(browser, daemon, **options))
        return tabs[-1]

    yield open_one
    for tab in tabs:
        await tab.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
async def tab(daemon, open_tab):
    """Signed in, on the overview."""
    opened = await open_tab(daemon)
    await opened.sign_in()
    return opened


@pytest.fixture
async def console_for(serve, open_tab):
    """Serve an app of the test's own, and give a tab that is signed in to it."""

    async def start(app, **options):
        opened = await open_tab(await serve(app), **options)
        await opened.sign_in()
        return opened

    return start
