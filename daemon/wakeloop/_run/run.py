"""`run()`: set an engine up, and take it down again."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple

from .._agent.agent import Agent
from .._agent.compiled import AppSettings, compile_agents, require_no_problems
from .._agent.hooks import Hooks, ToolLike
from .._agent.lifespan import Lifespan
from .._config import Limits, providing
from .._core.errors import (
    SetupError,
)
from .._core.events import random_id
from .._core.instance import Address
from .._core.messages import Content
from .._core.patch import MessageLike
from .._engine.scheduler import Engine
from .._ingest.listeners import Listener
from .._ingest.router import Router
from .._ingest.routes import Route, subscription_routes
from .._ingest.sources import PullSource
from .._store.base import Store
from .._store.memory import MemoryStore
from .._tasks import background, run_to_the_end
from ..models import Model
from ..tools import Toolset
from .session import Approver, Result, Session
from .settling_in import settle_in

log = logging.getLogger("wakeloop")


async def run(
    prompt: MessageLike | Content | None = None,
    *,
    agent: Agent | None = None,
    model: str | Model | None = None,
    system: str | None = None,
    tools: Sequence[ToolLike | Toolset] | None = None,
    hooks: Hooks | None = None,
    ext: Mapping[str, Any] | None = None,
    sources: Sequence[PullSource] = (),
    timeout: float | None = None,
    approve: Approver | None = None,
    store: str | None = None,
    namespace: str = "wakeloop",
    key: str | None = None,
    deps: Any = None,
    **options: Any,
) -> Result:
    """Run an agent until it rests. Cancelling the task cancels the run.

    Args:
        prompt: The first message. Without one, it waits for `sources` to wake the agent, or goes on
            with the unfinished run of `key`.
        agent: The definition. Or give `system`, `tools`, `hooks` and any other option of `Agent`.
        model: The model, in place of the agent's own.
        ext: The first contents of `ext`.
        sources: Pull sources, all of whose events go to this instance.
        timeout: Seconds after which to cancel the run and raise `RunTimeoutError`.
        approve: Decides a held call: True, False, `Deny(why)`, or the arguments to run it with.
        store: A Redis URL, to make the run durable. By default it lives in memory.
        namespace: The prefix of the keys in that Redis.
        key: The instance, to go on with an earlier conversation in `store`.
        deps: What tools get as `ctx.deps`, and hooks from `deps()`.

    Raises:
        HookError, ModelError: The instance failed.
        MaxTurnsError: The run reached `max_turns`.
        OutputError: The answer stayed invalid, and there is no `fallback`.
    """
    given = {"system": system, "tools": tools, "hooks": hooks}
    options |= {name: value for name, value in given.items() if value is not None}
    if agent is not None and options:
        raise SetupError("run() takes agent=, or an agent's options, but not both.")
    if prompt is None and not (sources or (store and key)):
        raise SetupError("run() needs a prompt, or sources= to wait for.")
    for source in sources:
        if not isinstance(source, PullSource):
            raise SetupError(f"run() has no server, so {source!r} needs `wakeloop serve`.")

    agent = agent or Agent(options.pop("name", "agent"), **options)
    agent = agent._with_model(model) if model else agent
    settings = AppSettings(Limits.from_env(), private=not store, closed=not store)
    if deps is not None:
        settings = settings._replace(lifespan=Lifespan.of_value(deps))
    how = Options(ext, sources, timeout, approve, store, namespace, key)
    return await run_with(agent, settings, prompt, how)


class Options(NamedTuple):
    ext: Mapping[str, Any] | None = None
    sources: Sequence[PullSource] = ()
    timeout: float | None = None
    approve: Approver | None = None
    store: str | None = None
    namespace: str = "wakeloop"
    key: str | None = None


async def run_with(agent: Agent, settings: AppSettings, prompt: object, options: Options) -> Result:
    limits, compiled_agents = settings.limits, compile_agents([agent], settings)
    require_no_problems(compiled_agents)
    address = Address(agent.name, limits.check_key(options.key or random_id()))

    async with AsyncExitStack() as stack:
        store: Store = MemoryStore(limits)
        if options.store:
            from .._store.redis.store import RedisStore

            store = await RedisStore.open(options.store, options.namespace, limits)
            stack.push_async_callback(store.close)
        await stack.enter_async_context(settings.lifespan)
        for compiled in compiled_agents:
            await compiled.connect(stack)
        address = await settle_in(store, compiled_agents, address)
        engine = Engine(store, compiled_agents, limits, only=address if options.store else None)
        session = Session(engine, address, options.approve, durable=bool(options.store))
        await session.begin(prompt, options.ext, listening=bool(options.sources))
        await stack.enter_async_context(background(engine.run))

        routes = [Route(source, to=agent, key=address.key) for source in options.sources]
        subscribed = subscription_routes(compiled_agents)
        router = Router([*routes, *subscribed], engine.mailbox)
        if subscribed:
            draining = partial(router.fanout.keep_draining, engine.lease_seconds)
            await stack.enter_async_context(background(draining))
        for source in router.sources.values():
            if not isinstance(source, PullSource):
                if not options.store:  # with one, a daemon may serve it
                    log.warning("run() has no server, so no event can come from %r.", source.name)
                continue
            name = f"{source.name}:{address.agent}:{address.key}"
            listener = Listener(source, name, router, store, engine.lease_seconds)
            with providing(WAKELOOP_REDIS_URL=options.store or ""):
                await stack.enter_async_context(
                    background(partial(engine.supervisor.keep, name, listener.run))
                )
        return await session.finish(options.timeout)


def run_sync(prompt: MessageLike | Content | None = None, **options: Any) -> Result:
    """`run`, for code that has no event loop. It blocks until the agent rests."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise SetupError("run_sync() would block the running event loop. Use `await run(...)`.")
    return run_to_the_end(run(prompt, **options))
