"""Install a program from conda-forge, once, into a folder of its own."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path


class InstallError(Exception):
    """Its text is the installer's last line."""


def installed(cache: Path, name: str) -> Path | None:
    program = cache / "env" / "bin" / name
    return program if (cache / "done").exists() and program.exists() else None


def install(cache: Path, name: str, package: str) -> Path:
    """The program `name` of a package such as "bubblewrap>=0.8". It blocks while it installs."""
    if program := installed(cache, name):
        return program
    command = [sys.executable, "-m", __name__, str(cache), name, package]
    installer = subprocess.run(command, capture_output=True, check=False)
    if program := installed(cache, name):
        return program
    said = installer.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    raise InstallError(said[-1])


async def _install(cache: Path, package: str) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    shutil.rmtree(cache / "env", ignore_errors=True)
    await rattler.install(
        packages, cache / "env", cache_dir=cache / "packages", show_progress=False
    )


def _main(cache: Path, name: str, package: str) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed(cache, name):
            asyncio.run(_install(cache, package))
            (cache / "done").touch()
    # Rattler's threads can crash an interpreter that is shutting down. That is why it runs in a
    # process of its own, and why that process skips the shutdown.
    os._exit(0)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), *sys.argv[2:])
