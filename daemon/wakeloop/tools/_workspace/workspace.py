"""The definition of a workspace."""

import logging
from collections.abc import Callable, Mapping, Sequence
from email.utils import parseaddr
from inspect import iscoroutinefunction

from ... import _usercode as usercode
from ..._config import MIB, secrets_in
from ..._core.errors import SetupError
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._core.state import State
from .._bounds import check_amounts, check_texts
from .._tool import Tool
from .bubblewrap import Bubblewrap
from .git import git_program
from .options import Options
from .proxy import Hosts
from .repository import CodeHost, Locator
from .sandbox import Sandbox, Unconfined
from .tools import workspace_tools
from .use import Hold, Use

log = logging.getLogger("wakeloop")

_BUBBLEWRAP = Bubblewrap()


class Workspace:
    """A folder for each instance of an agent, with tools that work in it. Pass it as `workspace=`.

    The files are checkpointed with each tool result, so they always agree with the transcript.

    Args:
        repo: A code-host source, or a function from the state to a `Repository`. The folder starts
            as a checkout of that branch, and the agent gets the tool `git_push`.
        setup: A shell command that makes the files which git ignores, such as `npm ci`. It is run
            whenever the folder is made or restored.
        network: The hosts that commands may reach, as in "pypi.org", "*.npmjs.org" or "ci:8080".
        sandbox: What confines the commands. With None, nothing does.
        env: Variables for commands. They get none of the daemon's.
        author: Whose name the pushed commits have.
        discard_when: A function of the state. If it is true of an instance at rest, the folder
            leaves the disk. Its checkpoints are kept, so a later call restores it.
        timeout: Seconds after which a command is killed.
        setup_timeout: The same for `setup`.
        max_output_bytes: How much of a command's output is kept: half from each end.
        max_change_bytes: A call is undone if the files that it changed are larger than this in all.
        min_free_bytes: A command is killed if it leaves less than this free on the disk.
    """

    def __init__(
        self,
        *,
        repo: CodeHost | Locator | None = None,
        setup: str | None = None,
        network: Sequence[str] = (),
        sandbox: Sandbox | None = _BUBBLEWRAP,
        env: Mapping[str, str] | None = None,
        author: str = "Wakeloop <wakeloop@localhost>",
        discard_when: Callable[[State], object] | None = None,
        timeout: float = 120,
        setup_timeout: float = 900,
        max_output_bytes: int = 64 * 1024,
        max_change_bytes: int = 256 * MIB,
        min_free_bytes: int = 1024 * MIB,
    ) -> None:
        locate = repo.repository if isinstance(repo, CodeHost) else repo
        if locate is not None and not callable(locate):
            raise SetupError(
                "Workspace takes repo= as a code-host source, or as a function such as "
                'lambda state: Repository("https://host/owner/name.git", "my-branch").'
            )
        if discard_when and (iscoroutinefunction(discard_when) or not callable(discard_when)):
            raise SetupError("Workspace takes discard_when= as a plain function of the state.")
        if not isinstance(setup, str | None):
            raise SetupError('Workspace takes setup= as one shell command, such as "npm ci".')
        if isinstance(sandbox, type) or not isinstance(sandbox, Sandbox | None):
            raise SetupError("Workspace takes sandbox= as Bubblewrap(), a Sandbox object, or None.")
        if sandbox is None and network:
            raise SetupError("With sandbox=None commands reach every host. Leave out network=.")
        if not (isinstance(author, str) and all(parseaddr(author))):
            raise SetupError('Workspace takes author= as in "Build Fixer <fixer@example.com>".')
        variables = check_texts("Workspace", "env", env)
        if secrets := secrets_in("\n".join([setup or "", *variables.values()])):
            raise SetupError(
                f"Workspace is given {secrets[0]} in env= or setup=, where the model could read "
                "it. Use the secret in a tool of your own, which runs outside the sandbox."
            )
        self._options = options = Options(
            locate=locate,
            setup=setup or "",
            hosts=Hosts(network),
            sandbox=sandbox or Unconfined(),
            env=variables,
            author=author,
            timeout=timeout,
            setup_timeout=setup_timeout,
            max_output_bytes=max_output_bytes,
            max_change_bytes=max_change_bytes,
            min_free_bytes=min_free_bytes,
        )
        amounts = {n: v for n, v in options._asdict().items() if n.endswith(("timeout", "_bytes"))}
        check_amounts("Workspace", **amounts)
        self._discard_when = discard_when
        self._tools = workspace_tools(has_repository=locate is not None)

    def _check(self, tools: Mapping[str, Tool]) -> None:
        """`tools` are the agent's. A test that replaces ours needs no git or sandbox."""
        if tools.get("run_command") in self._tools:
            git_program()
            self._options.sandbox.check()

    def _is_unwanted(self, i: Instance) -> bool:
        try:
            test = self._discard_when
            return bool(test and not i.in_run and usercode.begin(test, i.view()))
        except usercode.Raised as raised:
            log.warning("%s keeps its folder: discard_when= raised %s", i.address, raised)
            return False

    def _use(self, hold: Hold, i: Instance, call: ToolCall) -> Use:
        return Use(self._options, hold, i, call)
