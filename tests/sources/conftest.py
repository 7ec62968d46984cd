import pytest

from support.vendor_api import VendorApi


@pytest.fixture
async def api():
    async with VendorApi() as server:
        yield server
