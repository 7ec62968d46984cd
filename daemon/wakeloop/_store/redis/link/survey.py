"""Ask servers which primary holds which slots. Outside a Cluster, one holds them all."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, NamedTuple

import anyio
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from ...._core.errors import StoreError
from .node import Node
from .url import Endpoint

ALL_SLOTS = range(REDIS_CLUSTER_HASH_SLOTS)
_GRACE_SECONDS = 0.2  # for the others, once one server has answered


class View(NamedTuple):
    rank: tuple[int, ...]  # of two views, the higher is to be believed
    owners: list[tuple[range, Endpoint]]
    replicas: tuple[Endpoint, ...] = ()


def fields(info: bytes) -> dict[str, str]:
    """The reply to INFO or CLUSTER INFO."""
    return dict(line.partition(":")[::2] for line in info.decode(errors="replace").splitlines())


async def ask_sentinel(sentinel: Node, service: str) -> View:
    try:
        flat = await sentinel.call("SENTINEL", "MASTER", service)
    except StoreError as error:
        if "No such master" not in str(error) and "unknown command" not in str(error):
            raise
        raise StoreError(
            f"Redis at {sentinel.where} is not a Sentinel that watches {service!r}. "
            "Give the Sentinels' ports, and the name on their `sentinel monitor` line."
        ) from None
    # Late in a failover this has the new address, while the reply above still has the old one.
    address = await sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
    if not address:
        raise StoreError(f"The Sentinel at {sentinel.where} has dropped {service!r}. Add it again.")
    epoch = int(dict(zip(flat[::2], flat[1::2], strict=True))[b"config-epoch"])
    return View((epoch,), [(ALL_SLOTS, Endpoint(address[0].decode(), int(address[1])))])


async def ask_cluster(node: Node) -> View:
    def endpoint(host: bytes | None, port: int, *_: Any) -> Endpoint:
        return Endpoint(host.decode() if host else node.endpoint.host, port)

    try:
        info = fields(await node.call("CLUSTER", "INFO"))
    except StoreError as error:
        if "cluster support disabled" not in str(error):
            raise
        raise StoreError(f"Redis at {node.where} is no Cluster node. Use redis://.") from None
    owners, replicas = [], set[Endpoint]()
    for first, last, primary, *others in await node.call("CLUSTER", "SLOTS"):
        owners.append((range(first, last + 1), endpoint(*primary)))
        replicas.update(endpoint(*each) for each in others)
    if not owners:
        raise StoreError(f"The Cluster at {node.where} has no slots. Finish creating it.")
    rank = (info["cluster_state"] == "ok", int(info["cluster_current_epoch"]))
    return View(rank, owners, tuple(replicas))


async def best(questions: Iterable[Coroutine[Any, Any, View]]) -> View:
    """Ask all at once, so that a dead server costs little and a stale one is overruled."""
    tasks = [asyncio.create_task(each) for each in questions]
    try:
        waiting, views = set(tasks), list[View]()
        while waiting and not views:
            done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            views = [task.result() for task in done if not task.exception()]
        if waiting:
            with anyio.move_on_after(_GRACE_SECONDS):
                await asyncio.wait(waiting)
            views += [task.result() for task in waiting if task.done() and not task.exception()]
        return max(views, key=lambda view: view.rank) if views else tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
