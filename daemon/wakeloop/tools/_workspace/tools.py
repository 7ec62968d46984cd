"""The tools that a workspace gives its agent."""

from typing import Any

import anyio

from ..._config import MIB
from .._command import report
from .._files import Positive, edit_under, read_under, write_under
from .._process import Output, started
from .._signature import Function
from .._tool import Tool, ToolContext, ToolError
from .files import relative
from .git import git_program
from .use import PUSH

_READ_BYTES = 64 * 1024
_PDF_BYTES = 32 * MIB
_FILE_BYTES = 10 * MIB
_FOUND_BYTES = 16 * 1024
_SEARCH_SECONDS = 60
_CALL_SECONDS = 86_400  # each step has a limit of its own, and a call may wait for many others


async def read_file(
    context: ToolContext, path: str, offset: Positive = 1, limit: Positive | None = None
) -> Any:
    """Read a text file or a PDF, or list a folder. A long one comes in parts.

    Args:
        path: The file or folder, relative to the working folder.
        offset: The first line to show, counting from 1.
        limit: The most lines to show.
    """
    root, bounds = (await context.workspace())._folder.files, (_READ_BYTES, _PDF_BYTES)
    return await anyio.to_thread.run_sync(read_under, root, relative(path), offset, limit, *bounds)


async def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a text file, or replace all of one. Missing folders are made.

    Args:
        path: The file, relative to the working folder.
        content: All that the file is to hold.
    """
    path, root = relative(path, to_write=True), (await context.workspace()).path
    return await anyio.to_thread.run_sync(write_under, root, path, content.encode(), _FILE_BYTES)


async def edit_file(
    context: ToolContext, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> str:
    """Replace a passage of a text file, and leave the rest as it is.

    Args:
        path: The file, relative to the working folder.
        old_text: The passage, exactly as it stands, with enough around it to be unique.
        new_text: What takes its place.
        replace_all: Replace every occurrence.
    """
    path, root = relative(path, to_write=True), (await context.workspace()).path
    return await anyio.to_thread.run_sync(
        edit_under, root, path, old_text, new_text, replace_all, _FILE_BYTES
    )


async def search_files(
    context: ToolContext, pattern: str, path: str = ".", ignore_case: bool = False
) -> str:
    """Find the lines that match, in the text files that git does not ignore.

    Args:
        pattern: A regular expression. An empty one lists the files.
        path: A folder, a file, or a glob such as *.py.
        ignore_case: Match capital and small letters alike.
    """
    folder, output, status = (await context.workspace())._folder, Output(_FOUND_BYTES), None
    # It reads the index, which has the same content as the folder, and no link to follow.
    grep = ["grep", "--cached", "-nIP", *["-i"] * ignore_case, "-e", pattern]
    command = [git_program(), *(grep if pattern else ["ls-files"]), "--", relative(path) or "."]
    async with started(command, output.write, cwd=folder.files, env=folder.git.variables()) as git:
        with anyio.move_on_after(_SEARCH_SECONDS):
            status = await git.wait()
    if status not in (0, 1):
        why = "It took too long." if status is None else output.text().strip()
        raise ToolError(f"The search failed. {why.replace(str(folder.files), '.')}")
    return output.text() or "[Nothing matches.]"


async def run_command(context: ToolContext, command: str) -> str:
    """Run a shell command in the working folder, and get what it prints.

    Each call has a new shell, an empty /tmp and no input. What it leaves running is killed.

    Args:
        command: The command line, for /bin/sh.
    """
    files = await context.workspace()
    result = await files.run(command)
    output = result.output
    if result.status and files._branch and str(files._folder.view) in output:
        output += f"\n[Here git can only read. {PUSH} commits and pushes all changed files.]"
    return report(result.status, output, files._options.timeout)


async def git_push(context: ToolContext, message: str) -> str:
    """Commit all changed files, and push them to your branch. Commands cannot commit or push.

    Args:
        message: The commit message.
    """
    if not message.strip() or "\0" in message:
        raise ToolError("The message is empty, or is not text. Say what the commit changes.")
    if (branch := (await context.workspace())._branch) is None:
        raise ToolError("This workspace has no repository.")
    return await branch.push(message.strip())


def workspace_tools(has_repository: bool) -> tuple[Tool, ...]:
    """A call that is lost leaves no change behind, so only a command is not run again."""
    functions: list[Function] = [read_file, write_file, edit_file, search_files, run_command]
    return tuple(
        Tool(function, idempotent=function is not run_command, timeout=_CALL_SECONDS)
        for function in (*functions, *[git_push] * has_repository)
    )
