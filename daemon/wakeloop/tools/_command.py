"""A tool that runs a shell command."""

from collections.abc import Mapping

import anyio

from ._bounds import Folder, check_amounts, check_folder, check_texts
from ._process import Output, inherited, started
from ._tool import Tool, ToolError

_SPARE_SECONDS = 10  # so that our timeout, which has the output, comes before the engine's


def run_command(
    cwd: Folder = ".",
    *,
    timeout: float = 120,
    max_bytes: int = 64 * 1024,
    env: Mapping[str, str] | None = None,
) -> Tool:
    """A tool that runs a command with `/bin/sh`, as the daemon's user. It is not a sandbox.

    Args:
        cwd: The folder in which each command starts.
        timeout: Seconds after which the command's process group is killed.
        max_bytes: How much output is kept: half from its start, and half from its end.
        env: Variables to set. Of the daemon's own, only PATH, HOME and the like are passed on.
    """
    folder = check_folder("run_command", cwd)
    check_amounts("run_command", timeout=timeout, max_bytes=max_bytes)
    given = check_texts("run_command", "env", env)

    async def run(command: str) -> str:
        """Run a shell command, and get what it prints.

        Each call has a new shell and no input. What it leaves in the background is killed.

        Args:
            command: The command line, for /bin/sh.
        """
        output, status = Output(max_bytes), None
        shell, variables = ["/bin/sh", "-c", command], inherited() | given
        async with started(shell, output.write, cwd=folder, env=variables) as process:
            with anyio.move_on_after(timeout):
                status = await process.wait()
        return report(status, output.text(), timeout)

    return Tool(run, name="run_command", timeout=timeout + _SPARE_SECONDS)


def report(status: int | None, output: str, timeout: float) -> str:
    """What the model is told of a command. `status` is None after a timeout."""
    if status == 0:
        return output or "[It succeeded, and printed nothing.]"
    raise ToolError(f"{_failure(status, timeout)}\n{output}".rstrip())


def _failure(status: int | None, timeout: float) -> str:
    if status is None:
        return f"The command timed out after {timeout:g} s and was killed. Try a smaller step."
    if status < 0:
        return f"The command was killed by signal {-status}."
    return f"The command failed with exit status {status}."
