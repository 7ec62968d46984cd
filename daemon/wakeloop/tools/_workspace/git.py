"""Run git outside the sandbox, on repositories that only the daemon can write.

It reads no settings but those given here, so nothing in a workspace names a program for it to run.
"""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

import anyio

from ..._core.errors import SetupError
from .._process import inherited, run_program
from .._tool import ToolError
from .repository import Repository

_OLDEST = (2, 38)  # for `merge-tree --write-tree`
_SECONDS = 1800
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
    "core.quotePath": "false",
    "gc.autoDetach": "false",
    "http.followRedirects": "false",  # the token is for one address
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
_FOR_THE_NETWORK = (
    *("http_proxy", "https_proxy", "no_proxy", "all_proxy", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY"),
    *("GIT_SSL_CAINFO", "SSL_CERT_FILE", "GIT_SSH_COMMAND", "SSH_AUTH_SOCK"),
)


class GitError(ToolError):
    pass


@functools.cache
def git_program() -> str:
    if program := shutil.which("git"):
        said = subprocess.run([program, "--version"], capture_output=True, check=False).stdout
        if tuple(map(int, re.findall(rb"\d+", said)[:2])) >= _OLDEST:
            return str(Path(program).absolute())
    raise SetupError("A workspace needs git 2.38 or later. Install it, and put it on PATH.")


def make_repository(path: Path) -> None:
    """As `git init` would, but with no hooks, settings or further process."""
    for folder in ("objects/info", "refs/heads", "info"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    if not (path / "HEAD").exists():
        (path / "HEAD").write_text("ref: refs/heads/none\n")


class Git:
    def __init__(self, path: Path, work_tree: Path | None = None) -> None:
        self.path, self._work_tree = path, work_tree

    async def __call__(self, *arguments: str, remote: Repository | None = None) -> str:
        return (await self.run(*arguments, remote=remote)).decode(errors="replace").strip()

    async def run(
        self,
        *arguments: str,
        input: bytes = b"",
        env: Mapping[str, str] | None = None,
        remote: Repository | None = None,
        ok: Collection[int] = (0,),
    ) -> bytes:
        with anyio.move_on_after(_SECONDS):
            done = await run_program(
                [git_program(), *arguments],
                input,
                cwd=self._work_tree or self.path,
                env={**self.variables(remote), **(env or {})},
            )
            if done.returncode in ok:
                return done.stdout
            said = done.stderr.decode(errors="replace").strip()[-2000:]
            if remote and remote.token:  # a server may repeat what it was sent
                said = said.replace(remote.token, "***").replace(remote._authorization, "***")
            raise GitError(f"git {arguments[0]} failed: {said}")
        raise GitError(f"git {arguments[0]} took more than {_SECONDS} s.")

    def variables(self, remote: Repository | None = None) -> dict[str, str]:
        settings = dict(_SETTINGS)
        variables = {
            "PATH": os.pathsep.join(each for each in os.get_exec_path() if each.startswith("/")),
            "LC_ALL": "C.UTF-8",
            "GIT_DIR": str(self.path),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": "https:http:ssh:file",
        }
        if self._work_tree:
            variables["GIT_WORK_TREE"] = str(self._work_tree)
        if remote:
            variables |= inherited(_FOR_THE_NETWORK)
        if remote and remote.token:
            settings["http.extraHeader"] = f"Authorization: {remote._authorization}"
        for number, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables | {"GIT_CONFIG_COUNT": str(len(settings))}
