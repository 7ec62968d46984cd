"""Install an earlier commit of Wakeloop, so that it can run beside the working tree.

It gets a virtual environment inside the current one and shares the current dependencies, so the two
differ in Wakeloop alone. Only a dependency that is absent or unsuitable here is installed for it.
"""

import fcntl
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from packaging.requirements import Requirement
from uv import find_uv_bin

from .trial import BenchError

ROOT = Path(__file__).parents[1]


class NoSuchCommit(BenchError):
    """The checkout does not have it, or has no history at all."""


class Installed(NamedTuple):
    name: str  # the short hash
    python: Path  # `wakeloop` is beside it
    packages: Path  # on PYTHONPATH, this makes the current interpreter run the commit
    source: Path  # the commit's files


def install(revision: str) -> Installed:
    """Install what git knows by that name, unless it is installed already."""
    commit = _resolve(revision)
    home = Path(sys.prefix) / "commits" / commit
    environment = home / "env"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    installed = Installed(commit[:7], environment / "bin" / "python", packages, home / "source")
    installed.source.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "extracted").exists():
            archive = _run("git", "-C", ROOT, "archive", commit)
            _run("tar", "-x", "-C", installed.source, input=archive)
            (home / "extracted").touch()
        unmet, done = _unmet_requirements(installed.source), home / "done"
        if not done.exists() or done.read_text().splitlines() != unmet:
            done.unlink(missing_ok=True)
            _make_environment(environment, packages, installed.source, unmet)
            done.write_text("\n".join(unmet))
    return installed


def _resolve(revision: str) -> str:
    try:
        verify = ["rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
        return _run("git", "-C", ROOT, *verify).decode().strip()
    except (BenchError, FileNotFoundError):
        raise NoSuchCommit(
            f"Git finds no commit {revision!r} here. A shallow clone needs `git fetch --unshallow`."
        ) from None


def _unmet_requirements(source: Path) -> list[str]:
    def is_met(wanted: Requirement) -> bool:
        here = metadata.distributions(name=wanted.name)
        return any(each.version in wanted.specifier for each in here)

    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    return [each for each in project["dependencies"] if not is_met(Requirement(each))]


def _make_environment(folder: Path, packages: Path, source: Path, unmet: list[str]) -> None:
    venv.create(folder, clear=True, symlinks=True)
    # Python does not follow the .pth files in a folder that is added this way, and it is one of
    # those that points to the working tree.
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))

    pip_install = [find_uv_bin(), "pip", "install", "--compile-bytecode", "--python", folder]
    if unmet:
        _run(*pip_install, "--constraint", source / "requirements-dev.txt", *unmet)
    with TemporaryDirectory() as wheels:
        _run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels, cwd=source)
        _run(*pip_install, "--no-deps", *Path(wheels).iterdir())


def _run(*command: object, input: bytes = b"", cwd: Path | None = None) -> bytes:
    words = list(map(str, command))
    done = subprocess.run(words, input=input, cwd=cwd, capture_output=True)
    if done.returncode:
        raise BenchError(f"`{' '.join(words)}` failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout
