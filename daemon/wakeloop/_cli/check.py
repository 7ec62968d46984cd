"""Find what would stop `serve`, without starting anything."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Literal, NamedTuple

from .. import _usercode as usercode
from .._agent.compiled import CompiledAgent
from .._app.app import App, compile_app, warnings_of
from .._config import Limits, mask, providing
from .._core.errors import WakeloopError
from .options import SERVING, Json, Serving
from .serve import AppFile, default_app, load
from .terminal import say, say_json

_CONNECT_SECONDS = 70
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    message: str


def check(app: AppFile = None, /, *, options: Serving = SERVING, json: Json = False) -> int:
    """Look for a broken app, a missing key or secret, a busy port or an unreachable Redis.

    It takes the options of `serve`, and exits with 1 if it finds an error.

    Example: `wakeloop check app.py`
    """
    findings: list[Finding] = []
    for probe in (_app(app or default_app(), options), _port(options), _store(options)):
        try:
            findings.extend(probe)
        except WakeloopError as error:
            findings.append(Finding("error", mask(str(error)).rstrip()))
    passed = all(finding.level != "error" for finding in findings)
    if json:
        say_json({"ok": passed, "findings": [finding._asdict() for finding in findings]})
    for level, message in [] if json else findings:
        say((f"{level:<8}", _STYLES[level]), message.replace("\n", "\n" + " " * 8))
    return 0 if passed else 1


def _app(target: str, options: Serving) -> Iterator[Finding]:
    unset: list[str] = []
    app = load(target, unset)
    yield from (Finding("error", problem) for problem in unset)
    agents = ", ".join(agent.name for agent in app.agents) or "no agents"
    yield Finding("ok", f"{target} loads: {agents}; {len(app.routes)} route(s).")
    limits = Limits.from_env()
    compiled_agents = [] if options.role == "ingest" else compile_app(app, limits)
    yield from (
        Finding("error", mask(problem))
        for compiled in compiled_agents
        for problem in compiled.problems()
    )
    if not unset:  # or we would log in with stand-ins
        yield from asyncio.run(_connections(app, compiled_agents, options))
    yield from (Finding("warning", warning) for warning in warnings_of(app))


async def _connections(
    app: App, compiled_agents: list[CompiledAgent], options: Serving
) -> list[Finding]:
    """Try each toolset, and each source that has a `check` method."""

    async def connect(compiled: CompiledAgent) -> None:
        async with AsyncExitStack() as stack:
            await compiled.connect(stack)

    sources = {route.source.name: route.source for route in app.routes if options.role != "worker"}
    tries = {f"The source {n!r}": s.check for n, s in sources.items() if hasattr(s, "check")}
    tries |= {
        f"The toolsets of {k.agent.name!r}": partial(connect, k)
        for k in compiled_agents
        if k.agent.toolsets
    }
    findings = []
    with providing(WAKELOOP_REDIS_URL=options.redis or ""):
        for what, attempt in tries.items():
            try:
                await usercode.call(attempt, _CONNECT_SECONDS)
                findings.append(Finding("ok", f"{what}: connected."))
            except usercode.TimedOut:
                findings.append(Finding("error", f"{what}: no answer. Check the address."))
            except usercode.Raised as raised:
                if options.redis or "WAKELOOP_REDIS_URL" not in str(raised):  # it is not up yet
                    findings.append(
                        Finding("error", f"{what}: {str(raised).removeprefix('SetupError: ')}")
                    )
    return findings


def _port(options: Serving) -> Iterator[Finding]:
    from .._server.daemon import bind

    bind(options.host, options.port).close()
    yield Finding("ok", f"Port {options.port} is free.")


def _store(options: Serving) -> Iterator[Finding]:
    yield from asyncio.run(
        _redis(options.redis, options.replicas) if options.redis else _embedded(options)
    )


async def _redis(url: str, replicas: int) -> list[Finding]:
    from .._store.redis.link import Link, public_url
    from .._store.redis.preflight import check_server

    link = Link(url, replicas)
    try:
        version, warnings = await check_server(link)
    finally:
        await link.close()
    found = Finding("ok", f"{version} answers at {public_url(url)}.")
    return [found, *(Finding("warning", warning) for warning in warnings)]


async def _embedded(options: Serving) -> list[Finding]:
    from .._store.embedded.install import find_server

    folder = options.data_dir.resolve()
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return [Finding("error", f"Cannot write to {nearest}. Choose another --data-dir.")]
    program = await find_server() or "Valkey, which `serve` will install from conda-forge"
    return [Finding("ok", f"The embedded store will run {program}.")]
