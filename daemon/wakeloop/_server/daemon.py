"""Start the parts of a daemon in order, and stop them in the order that loses nothing."""

import errno
import logging
import os
import resource
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from .._agent.agent import as_duration
from .._app.app import App
from .._config import Limits, env, find_secret, keep_secret, providing
from .._core.errors import SetupError, StoreError
from .._engine.outbox import NOTIFY_SECRET, new_signing_secret
from .._engine.scheduler import Engine
from .._ingest.delivery_log import DeliveryLog
from .._ingest.intake import PATIENCE_SECONDS, Intake
from .._ingest.router import Router
from .._ingest.sources import PushSource
from .._ingest.spool import Spool, SpoolError
from .._store.embedded.server import Embedded, make_data_dir
from .._store.redis import archiving
from .._store.redis.link import public_url
from .._store.redis.preflight import fullest
from .._store.redis.reopening import open_store
from .._store.redis.store import RedisStore
from .._tasks import background
from .connections import accepting
from .deployment import Deployment, checked_agents
from .feed import Feed
from .http import make_http_app, webhooks_first
from .origins import checked_origins
from .service import Role, Service

log = logging.getLogger("wakeloop")

_FIT_FEED_SECONDS = 10
_CROWDED_SHARE = 0.7
_CURES = {  # by whether there is an archive
    False: "Once it is full, events are refused. Pass --archive to move sleeping instances out.",
    True: "Once it is full, events are refused. Lower --archive-after, or give it more.",
}
_FILES = 10_240  # the most that macOS allows
_LEFT_OUT = {"ingest": "it runs no agent", "worker": "it takes no webhook and runs no pull source"}


class Settings(NamedTuple):
    host: str
    port: int
    redis: str | None
    data_dir: Path
    namespace: str
    shards: int | None = None
    lease: float = 10
    replicas: int = 0
    role: Role = "all"
    archive: str | None = None
    archive_after: str | float = "10m"
    allow_origin: tuple[str, ...] = ()


class Daemon(NamedTuple):
    url: str
    redis_url: str
    service: Service
    deployment: Deployment

    async def drain(self) -> None:
        """Let work in flight finish. Webhooks are still stored meanwhile, as some never retry."""
        engine = self.service.engine
        if busy := sum(worker.asleep for worker in engine.workers):
            log.info("Waiting for the model calls and tools of %d instance(s).", busy)
        with anyio.move_on_after(engine.limits.drain_seconds) as waiting:
            await engine.drain()
        if waiting.cancelled_caught:
            limit = engine.limits.cite("drain_seconds")
            log.warning("Cancelling the work of %d instance(s) (%s).", len(engine.workers), limit)
        with anyio.move_on_after(PATIENCE_SECONDS), suppress(StoreError, SpoolError):
            await self.service.intake.forward()  # the data directory may not outlive the daemon


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            problem = f"Port {port} is in use. Stop what listens there, or pass another --port."
        else:
            problem = f"Cannot listen on {host}:{port} ({error}). Check --host and --port."
        raise SetupError(problem) from None


def _secret(variable: str, data_dir: Path, name: str, make: Callable[[], str]) -> str:
    """The variable's value, or else one that is generated into the data directory once."""
    if find_secret(variable, data_dir / name) is None:
        # Written in full under another name first, since two daemons may start at once.
        draft = make_data_dir(data_dir) / f"{name}.{os.getpid()}"
        draft.touch(mode=0o600)
        draft.write_text(make() + "\n")
        try:
            (data_dir / name).hardlink_to(draft)
        except OSError:
            if find_secret(variable, data_dir / name) is None:
                draft.replace(data_dir / name)
        draft.unlink(missing_ok=True)
    secret = find_secret(variable, data_dir / name) or ""
    keep_secret(variable, secret)
    return secret


def _signing_secret(data_dir: Path) -> str | None:
    with suppress(SetupError):  # a daemon with its own token and Redis needs no data directory
        return _secret(NOTIFY_SECRET, data_dir, "notify-secret", new_signing_secret)
    return None


@asynccontextmanager
async def _spool(settings: Settings, limits: Limits) -> AsyncIterator[Spool]:
    async with aclosing(Spool(settings.data_dir, settings.namespace, limits)) as spool:
        try:
            await spool.open()
            await _say_spooled(spool, "have yet to be forwarded")
        except SpoolError as error:
            log.warning("%s Until then, webhooks get 503 whenever Redis is down.", error)
        yield spool
        with suppress(SpoolError):
            await _say_spooled(spool, "stay there for the next daemon on this data directory")


async def _say_spooled(spool: Spool, fate: str) -> None:
    for source, count in (await spool.counts()).items():
        log.warning("%d event(s) from %r in %s %s.", count, source, spool.path, fate)


async def _fit_feed(store: RedisStore) -> None:
    with suppress(StoreError):
        if await store.feed.fit():
            log.info("The feed keeps %d bytes for each shard, to fit maxmemory.", store.feed.cap)


async def _keep_checking_memory(store: RedisStore) -> None:
    warned = 0  # in tenths of maxmemory: each further one is worth another warning
    while True:
        with suppress(StoreError):
            where, share = await fullest(store.space.link)
            if share > _CROWDED_SHARE and int(share * 10) > warned:
                warned, cure = int(share * 10), _CURES[bool(store.archive.location)]
                log.warning("Redis at %s uses %d%% of its memory. %s", where, share * 100, cure)
            warned = warned if share > _CROWDED_SHARE - 0.1 else 0
        await anyio.sleep(_FIT_FEED_SECONDS)
        await _fit_feed(store)


def _allow_more_files() -> None:
    """Each model call, webhook and follower takes one, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES if hard == resource.RLIM_INFINITY else min(hard, _FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@asynccontextmanager
async def serving(app: App, settings: Settings) -> AsyncIterator[Daemon]:
    _allow_more_files()
    limits = Limits.from_env()
    archive_after = as_duration("--archive-after", settings.archive_after)
    origins = checked_origins(settings.allow_origin)
    compiled_agents = checked_agents(app, limits, settings.role)

    async with AsyncExitStack() as stack:
        listening = stack.enter_context(bind(settings.host, settings.port))
        token = _secret("WAKELOOP_TOKEN", settings.data_dir, "token", secrets.token_urlsafe)
        redis_url = settings.redis or await stack.enter_async_context(
            Embedded(settings.data_dir).serving()
        )
        spool = await stack.enter_async_context(_spool(settings, limits))
        store = await open_store(
            redis_url,
            settings.namespace,
            limits,
            settings.shards,
            settings.replicas,
            settings.data_dir,
            settings.archive or None,
        )
        stack.push_async_callback(store.close)
        for warning in store.server.warnings:
            log.warning("%s", warning)

        signing_secret = _signing_secret(settings.data_dir)
        engine = Engine(
            store, compiled_agents, limits, settings.lease, signing_secret=signing_secret
        )
        engine.services.storages.keep_in(settings.data_dir, settings.namespace)
        delivery_log = DeliveryLog(store)

        async def keep(name: str, work: Callable[[], Awaitable[object]]) -> None:
            await stack.enter_async_context(background(partial(engine.supervisor.keep, name, work)))

        await keep("delivery log", delivery_log.keep_writing)
        await _fit_feed(store)
        await keep("memory check", partial(_keep_checking_memory, store))
        if settings.archive:
            after_ms = int(archive_after.total_seconds() * 1000)
            for name, chore in archiving.chores(store, engine.journal, after_ms).items():
                await keep(name, chore)
        intake = Intake(
            Router(app._all_routes, engine.mailbox, delivery_log), engine.mailbox, spool
        )
        review_token = env("WAKELOOP_REVIEW_TOKEN", None)
        feed = Feed(store, limits, engine.supervisor)
        service = Service(engine, intake, delivery_log, feed, token, review_token, settings.role)
        deployment = Deployment(service, redis_url)
        stack.push_async_callback(deployment.disconnect)
        stack.push_async_callback(deployment.stop_listening)
        await deployment.deploy(app, compiled_agents)

        await keep("spool", intake.keep_forwarding)
        await keep("fan-out", partial(intake.router.fanout.keep_draining, settings.lease))
        http_app = make_http_app(service, origins)
        in_front = partial(webhooks_first, http_app)
        await stack.enter_async_context(accepting(http_app, in_front, listening, limits))
        stack.push_async_callback(service.feed.close)
        if settings.role != "ingest":
            with providing(WAKELOOP_REDIS_URL=redis_url):
                await stack.enter_async_context(background(engine.run))

        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listening.getsockname()[1]}"
        where = public_url(redis_url) if settings.redis else f"embedded in {settings.data_dir}"
        log.info(
            "Serving %s at %s (%s, %s).",
            ", ".join(service.census.agents),
            url,
            store.server.version,
            where,
        )
        if settings.archive:
            log.info("Instances move to %s after %s.", settings.archive, settings.archive_after)
        if settings.role != "all":
            log.info("Its role is %s: %s.", settings.role, _LEFT_OUT[settings.role])
        for name, source in service.router.sources.items():
            if isinstance(source, PushSource) and settings.role != "worker":
                log.info("Webhook: POST %s/webhooks/%s", url, name)
        yield Daemon(url, redis_url, service, deployment)
