"""Everything that a run needs, started on loopback and ended with it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from chaos.api import Api
from chaos.fleet import Daemon
from chaos.mcp_server import McpServer
from chaos.model import ModelServer
from chaos.receiver import Receiver
from chaos.senders import Senders
from chaos.stores import STORES, Single
from chaos.wire import Wire

DAEMONS = 3
_ARCHIVE_AFTER = "0.5s"


@dataclass
class Rig:
    folder: Path
    store: object
    archive: Path | None
    wires: list[Wire]
    daemons: list[Daemon]
    model: ModelServer
    senders: Senders
    ledger: Path
    receiver: Receiver
    api: Api
    mcp: McpServer
    stalls: list[str] = field(default_factory=list)
    mounting: asyncio.Lock = field(default_factory=asyncio.Lock)  # of the archive


@asynccontextmanager
async def running(folder, topology, seed, rate, switch_off="", patience=90, uses_mcp=False):
    """The daemons start sooner unless the run `uses_mcp`."""
    ledger = folder / "ledger.jsonl"
    folder.mkdir(exist_ok=True)
    ledger.touch()
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(STORES[topology]().running(folder / "redis"))
        model = await stack.enter_async_context(ModelServer().serving())
        receiver = await stack.enter_async_context(Receiver().serving())
        mcp = await stack.enter_async_context(McpServer().serving())
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        await stack.enter_async_context(session)
        env = {
            "CHAOS_HEALTHY_URL": receiver.healthy_url,
            "CHAOS_UNHEALTHY_URL": receiver.unhealthy_url,
            "CHAOS_KEEP_REPLACED_MS": str(store.keep_replaced_ms),
            "CHAOS_LEDGER": str(ledger),
            **({"CHAOS_MCP_URL": mcp.url} if uses_mcp else {}),
            "CHAOS_MODEL_URL": model.url,
            "CHAOS_SWITCH_OFF": switch_off,
        }
        archive, options = None, store.options
        if store.has_archive:
            archive = folder / "archive"
            options += ("--archive", archive, "--archive-after", _ARCHIVE_AFTER)
        wires, daemons = [], []
        for number in range(DAEMONS):
            url = store.url
            if isinstance(store, Single):  # elsewhere a daemon learns the servers' own addresses
                wires.append(await stack.enter_async_context(Wire(store.server.port)))
                url = wires[-1].url
            daemon = Daemon(folder / f"daemon-{number}", ("--redis", url, *options), env)
            daemons.append(stack.enter_context(daemon))
        async with asyncio.TaskGroup() as tasks:
            for daemon in daemons:
                tasks.create_task(daemon.start())
        senders, api = Senders(daemons, seed, rate), Api(daemons, session, patience)
        yield Rig(
            folder, store, archive, wires, daemons, model, senders, ledger, receiver, api, mcp
        )
