"""Find what would stop `serve`, without starting anything."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter

from .. import _usercode as usercode
from .._agent.compiled import CompiledAgent, recall_names, warnings_about
from .._agent.lifespan import Lifespan
from .._app.app import App, compile_app, warnings_of
from .._config import Limits, mask, providing
from .._core.errors import SetupError, WakeloopError
from .options import SERVING, Json, Serving
from .serve import AppFile, default_app, load
from .terminal import say, say_json

_CONNECT_SECONDS = 70
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    message: str


def check(
    app: AppFile = None,
    /,
    *,
    strict: Annotated[bool, Parameter(help="Exit with 1 on a warning too.")] = False,
    options: Serving = SERVING,
    json: Json = False,
) -> int:
    """Look for a broken app, a missing key or secret, a busy port or an unreachable Redis.

    It also compares the app with the instances in the store. It takes the options of `serve`,
    and exits with 1 if it finds an error.

    Example: `wakeloop check app.py --strict`
    """
    findings: list[Finding] = []
    agents: list[CompiledAgent] = []
    for probe in (
        _app(app or default_app(), options, agents),
        _port(options),
        _store(options, agents),
    ):
        try:
            findings.extend(probe)
        except WakeloopError as error:
            findings.append(Finding("error", mask(str(error)).rstrip()))
    passed = not any(f.level == "error" or (strict and f.level == "warning") for f in findings)
    if json:
        say_json({"ok": passed, "findings": [finding._asdict() for finding in findings]})
    for level, message in [] if json else findings:
        say((f"{level:<8}", _STYLES[level]), message.replace("\n", "\n" + " " * 8))
    return 0 if passed else 1


def _app(target: str, options: Serving, compiled_agents: list[CompiledAgent]) -> Iterator[Finding]:
    """Fills `compiled_agents`, if the app loads."""
    unset: list[str] = []
    app = load(target, unset)
    yield from (Finding("error", problem) for problem in unset)
    agents = ", ".join(agent.name for agent in app.agents) or "no agents"
    yield Finding("ok", f"{target} loads: {agents}; {len(app.routes)} route(s).")
    limits = Limits.from_env()
    compiled_agents += [] if options.role == "ingest" else compile_app(app, limits)
    for compiled in compiled_agents:
        compiled.is_connecting = bool(compiled.agent.toolsets)
    yield from (
        Finding("error", mask(problem))
        for compiled in compiled_agents
        for problem in compiled.problems()
    )
    if not unset:  # or we would log in with stand-ins
        yield from asyncio.run(_connections(app, compiled_agents, options))
    for warning in (*warnings_of(app), *warnings_about(compiled_agents)):
        yield Finding("warning", warning)


async def _connections(
    app: App, compiled_agents: list[CompiledAgent], options: Serving
) -> list[Finding]:
    """Try the lifespan, each toolset, and each source that has a `check` method."""

    async def open_and_close() -> None:
        async with Lifespan(app.lifespan):
            pass

    async def connect(compiled: CompiledAgent) -> None:
        async with AsyncExitStack() as stack:
            await compiled.connect(stack)
            compiled.is_connecting = False

    sources = {
        route.source.name: route.source for route in app._all_routes if options.role != "worker"
    }
    tries = {f"The source {n!r}": s.check for n, s in sources.items() if hasattr(s, "check")}
    tries |= {
        f"The toolsets of {k.agent.name!r}": partial(connect, k)
        for k in compiled_agents
        if k.agent.toolsets
    }
    tries |= {"The lifespan": open_and_close} if app.lifespan and compiled_agents else {}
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


def _store(options: Serving, agents: list[CompiledAgent]) -> Iterator[Finding]:
    yield from asyncio.run(
        _redis(options.redis, options.replicas) if options.redis else _embedded(options)
    )
    if agents:
        yield from asyncio.run(_instances(options, agents))


async def _instances(options: Serving, agents: list[CompiledAgent]) -> list[Finding]:
    from .._app.compatibility import Comparison, about_removed
    from .._store.embedded.server import Embedded
    from .._store.redis.store import RedisStore

    embedded = Embedded(options.data_dir)
    if not (options.redis or embedded.folder.is_dir()):
        return []
    async with AsyncExitStack() as stack:
        url = options.redis or await stack.enter_async_context(embedded.serving())
        try:
            store = await RedisStore.open(
                url, options.namespace, Limits.from_env(), create=False, archive=options.archive
            )
        except SetupError as error:
            if "has no namespace" not in str(error):
                raise
            return [Finding("ok", f"The namespace {options.namespace!r} is new.")]
        stack.push_async_callback(store.close)
        recall_names(agents, await store.agents.former_names())
        comparison = Comparison(store, agents)
        warnings = await about_removed(store, agents, await store.agents.stored())
        warnings += await comparison.run()
    compared = Finding("ok", f"Compared the app with {comparison.compared:,} stored instance(s).")
    return [compared, *(Finding("warning", warning) for warning in warnings)]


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
