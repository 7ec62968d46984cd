"""Find a server program for the embedded store, installing Valkey once if there is none."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import sys
from pathlib import Path

import anyio
import platformdirs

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
    return _installed(_cache(), "valkey-server")


def _installed(cache: Path, name: str) -> Path | None:
    program = cache / "env" / "bin" / name
    return program if (cache / "done").exists() and program.exists() else None


async def server_program() -> Path:
    if program := await find_server():
        return program
    log.info("Installing Valkey from conda-forge into %s (once, about 17 MB).", _cache())
    return await install_server(_cache(), "valkey-server", VALKEY_VERSIONS)


async def install_server(cache: Path, name: str, versions: str, package: str = "") -> Path:
    """The program from a conda-forge package, by default of its name. It is installed once."""
    if program := _installed(cache, name):
        return program
    command = [sys.executable, "-m", __name__, str(cache), name, (package or name) + versions]
    installer = await anyio.run_process(command, check=False)
    if program := _installed(cache, name):
        return program
    said = installer.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    raise SetupError(
        f"Could not install {name} from conda-forge: {said[-1]}\n"
        "Put valkey-server or redis-server 7.0+ on PATH, or pass --redis URL."
    )


async def _install(cache: Path, package: str) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    packages = await solve(
        ["conda-forge"],
        [package],
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    shutil.rmtree(cache / "env", ignore_errors=True)
    await install(packages, cache / "env", cache_dir=cache / "packages", show_progress=False)


def _main(cache: Path, name: str, package: str) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _installed(cache, name):
            asyncio.run(_install(cache, package))
            (cache / "done").touch()
    # Rattler's threads can crash an interpreter that is shutting down. That is why it runs in a
    # process of its own, and why that process skips the shutdown.
    os._exit(0)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), *sys.argv[2:])
