"""Start-up stays quick as long as the heavy packages are imported only where they are used."""

import subprocess
import sys

import pytest

HEAVY = {
    *("anthropic", "openai", "genai_prices", "mcp", "pydantic", "jsonschema"),
    *("aiohttp", "httpx2", "redis", "rattler", "opentelemetry", "prometheus_client"),
    *("lxml", "inscriptis", "imapclient", "aiosmtplib", "watchfiles", "structlog", "yaml"),
    *("wakeloop._engine.worker", "wakeloop.tools._workspace"),
}


def heavy_imports(*args):
    command = [sys.executable, "-X", "importtime", *args]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return HEAVY & {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.parametrize(
    "args",
    [
        ("-m", "wakeloop", "--help"),
        ("-c", "import wakeloop; wakeloop.Agent('agent', model='claude-opus-5-5')"),
    ],
    ids=["help", "import"],
)
def test_nothing_heavy_is_imported(args):
    assert heavy_imports(*args) == set()


@pytest.mark.parametrize("package", ["wakeloop", "wakeloop.models", "wakeloop.tools"])
def test_a_name_that_is_imported_on_first_use_is_like_any_other(package):
    program = f"""
import {package} as package
assert set(package.__all__) <= set(dir(package))
assert not hasattr(package, "nothing")
from {package} import *
assert all(globals()[name] is getattr(package, name) for name in package.__all__)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_heavy_import_would_show():
    assert "aiohttp" in heavy_imports("-c", "import wakeloop._server.daemon")
