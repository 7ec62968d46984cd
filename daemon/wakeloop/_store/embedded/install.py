"""Find a server program for the embedded store, installing Valkey once if there is none."""

import logging
import re
import shutil
from functools import partial
from pathlib import Path

import anyio
import platformdirs

from ... import _conda
from ..._core.errors import SetupError
from ..redis.preflight import OLDEST_MAJOR_VERSION

log = logging.getLogger("wakeloop")

VALKEY_VERSIONS = ">=9,<10"


def _cache() -> Path:
    return platformdirs.user_cache_path("wakeloop") / "valkey"


async def find_server() -> Path | None:
    for name in ("valkey-server", "redis-server"):
        if program := shutil.which(name):
            said = await anyio.run_process([program, "--version"], check=False)
            version = re.search(rb"v=(\d+)", said.stdout)
            if version and int(version[1]) >= OLDEST_MAJOR_VERSION:
                return Path(program).absolute()
    return _conda.installed(_cache(), "valkey-server")


async def server_program() -> Path:
    if program := await find_server():
        return program
    log.info("Installing Valkey from conda-forge into %s (once, about 17 MB).", _cache())
    return await install_server(_cache(), "valkey-server", VALKEY_VERSIONS)


async def install_server(cache: Path, name: str, versions: str) -> Path:
    """The program from the conda-forge package of that name. It is installed once."""
    install = partial(_conda.install, cache, name, name + versions)
    try:
        return await anyio.to_thread.run_sync(install, abandon_on_cancel=True)
    except _conda.InstallError as error:
        raise SetupError(
            f"Could not install {name} from conda-forge: {error}\n"
            "Put valkey-server or redis-server 7.0+ on PATH, or pass --redis URL."
        ) from None
