"""The tools of a Model Context Protocol server."""

from __future__ import annotations

import hashlib
import importlib
import logging
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._core.errors import SetupError
from .._core.spelling import suggest
from .._tasks import in_thread
from ._bounds import Folder, check_amounts, check_folder, check_texts
from ._schemas import for_providers, in_current_dialect, unusable_rules
from ._tool import Tool, Toolset

if TYPE_CHECKING:
    import mcp

    from ._mcp_link import Link

log = logging.getLogger("wakeloop")

_LONGEST_NAME = 64
_PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # what Claude accepts


class MCP(Toolset):
    """The tools of an MCP server, which is started with `command` or reached at `url`.

    Each agent that lists it has its own connection, made again if the server dies or hangs.

    Args:
        command: The program and its arguments, for a server that speaks over stdio.
        url: The endpoint of a server that speaks Streamable HTTP.
        prefix: What the model sees before each tool's name.
        include: The only tools to offer, as names or globs, with or without the prefix.
        exclude: Tools to leave out, in the same form.
        env: Variables for the command. Of the daemon's own it gets only PATH, HOME and the like.
        cwd: The folder in which the command starts.
        headers: Sent with each request to the URL.
        timeout: Seconds for one call; by default, the limit for any tool.
        connect_timeout: Seconds for the server to start and answer.
    """

    def __init__(
        self,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        url: str | None = None,
        prefix: str = "mcp_",
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: Folder | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        connect_timeout: float = 60,
    ) -> None:
        if (command is None) == (url is None):
            raise SetupError("MCP takes either command=[...] or url=. Pass one of them.")
        if command is not None and (isinstance(command, str) or not command):
            raise SetupError('MCP takes command= as a list, such as ["python", "server.py"].')
        if (env or cwd) if url else headers:
            raise SetupError("MCP takes env= and cwd= with command=, and headers= with url=.")
        if not re.fullmatch(r"[a-zA-Z0-9_-]{0,32}", prefix):
            raise SetupError(f"MCP has prefix={prefix!r}. Use up to 32 letters, digits, _ and -.")
        check_amounts("MCP", connect_timeout=connect_timeout)
        if timeout is not None:
            check_amounts("MCP", timeout=timeout)
        self._command = [str(part) for part in command or ()]
        self._url = url
        # Arguments, paths and queries often hold a token, so messages show none of them.
        self._label = self._command[0] if url is None else _host_of(url)
        self._prefix = prefix
        self._include = None if include is None else _check_globs("include", include)
        self._exclude = _check_globs("exclude", exclude)
        self._env = check_texts("MCP", "env", env)
        self._cwd = None if cwd is None else check_folder("MCP", cwd)
        self._headers = check_texts("MCP", "headers", headers)
        self._timeout = timeout
        self._connect_timeout = connect_timeout

    def __repr__(self) -> str:
        return f"MCP({self._label!r})"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        """Start or reach the server, and give its tools for as long as the block lasts."""
        link = await self._link()
        try:
            listed = {each.name: each for each in await link.tools()}
            yield await in_thread(partial(self._tools, link, listed))  # milliseconds for each
        finally:
            await link.close()

    async def _link(self) -> Link:
        try:
            await in_thread(partial(importlib.import_module, "mcp"))  # it takes a second
        except ImportError:
            raise SetupError(
                "MCP(...) needs the mcp package. Install it with: pip install mcp"
            ) from None
        from ._mcp_link import Link, over_http, over_stdio

        if self._url is None:
            server = over_stdio(self._command, self._env, self._cwd)
        else:
            server = over_http(self._url, self._headers)
        return Link(server, self._label, self._connect_timeout, self._timeout)

    def _tools(self, link: Link, listed: Mapping[str, mcp.Tool]) -> list[Tool]:
        tools = []
        for name, shown in self._chosen(_names_for_models(self._prefix, list(listed))).items():
            try:
                tools.append(self._tool(link, listed[name], shown))
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                log.warning("%r: the tool %r is left out. %s", self, name, error)
        return tools

    def _chosen(self, names: dict[str, str]) -> dict[str, str]:
        def matching(glob: str) -> set[str]:
            return {n for n in names if fnmatchcase(n, glob) or fnmatchcase(names[n], glob)}

        wanted = set(names) if self._include is None else set()
        for glob in self._include or ():
            if not matching(glob):
                raise SetupError(
                    f"{self!r} has no tool {glob!r} to include. {suggest(glob, names)}"
                )
            wanted |= matching(glob)
        for glob in self._exclude:
            if not matching(glob):
                log.warning("%r has no tool %r to exclude. %s", self, glob, suggest(glob, names))
            wanted -= matching(glob)
        return {name: shown for name, shown in names.items() if name in wanted}

    def _tool(self, link: Link, listed: mcp.Tool, name: str) -> Tool:
        schema, original_names = _with_accepted_names(_checkable(listed.input_schema))

        async def call(**arguments: Any) -> Any:
            renamed = {original_names.get(key, key): value for key, value in arguments.items()}
            return await link.call(listed.name, renamed)

        # Never idempotent: the server's hints are not vouched for, and a repeat can do harm.
        return Tool(
            call,
            name=name,
            description=listed.description or "",
            schema=schema,
            timeout=self._timeout,
        )


def _checkable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Without the rules that we cannot apply. The server checks its arguments too."""
    copy = in_current_dialect(schema)
    for part, keyword in unusable_rules(copy):
        del part[keyword]
        part.pop("additionalProperties", None)  # or it would refuse what the rule allowed
    return copy


def _with_accepted_names(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Rename parameters such as `$filter` and `ids[]`. Also gives the server's name for each."""
    flat = for_providers(schema)
    properties = flat.get("properties", {})
    distinct = _names_for_models("", list(properties))
    names = {name: distinct[name] for name in properties if not _PARAMETER_NAME.fullmatch(name)}
    if not names:
        return schema, {}
    flat["properties"] = {names.get(name, name): each for name, each in properties.items()}
    flat["required"] = [names.get(name, name) for name in flat.get("required", ())]
    return _checkable(flat), {shown: name for name, shown in names.items()}


def _check_globs(option: str, globs: Sequence[str]) -> list[str]:
    globs = [globs] if isinstance(globs, str) else globs
    if not isinstance(globs, list | tuple | set) or not all(isinstance(g, str) for g in globs):
        raise SetupError(f'MCP takes {option}= as a list of names or globs, such as ["git_diff*"].')
    return list(globs)


def _host_of(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname + (f":{parts.port}" if parts.port else "")
    raise SetupError("MCP's url= is not an http(s) URL. Pass one such as https://example.com/mcp.")


def _names_for_models(prefix: str, names: Sequence[str]) -> dict[str, str]:
    """Distinct names that providers accept, whatever the order in which the server lists them."""
    plain = {name: prefix + re.sub(r"[^a-zA-Z0-9_-]", "_", name) for name in names}
    uses = Counter(plain.values())

    def distinct(name: str, shown: str) -> str:
        if len(shown) <= _LONGEST_NAME and (uses[shown] == 1 or shown == prefix + name):
            return shown
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return f"{shown[: _LONGEST_NAME - 9]}_{digest}"

    return {name: distinct(name, shown) for name, shown in plain.items()}
