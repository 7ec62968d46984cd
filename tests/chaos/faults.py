"""What can go wrong. A fault returns once it has struck and has been undone."""

import resource
import signal
from asyncio import sleep
from functools import partial

from chaos import archiving, controls, deploys, stalls
from chaos.fleet import LEASE_SECONDS, Daemon
from support import until

_PATIENCE_SECONDS = 120
# A key that only this script is given, so that the reply which is dropped follows a write.
_WRITES = {"put": b":seen:", "commit": b":feed-meter"}


async def kill_daemon(rig, random):
    daemon = random.choice(rig.daemons)
    await daemon.stop(signal.SIGKILL)
    await daemon.start()


async def freeze_daemon(rig, random):
    daemon = random.choice(rig.daemons)
    daemon.signal(signal.SIGSTOP)
    await sleep(LEASE_SECONDS + random.uniform(0.5, 2))
    daemon.signal(signal.SIGCONT)


async def kill_redis(rig, random):
    rig.store.server.kill()
    await sleep(random.uniform(0, 1.5 * LEASE_SECONDS))
    await rig.store.restart()


async def flush_scripts(rig, random):
    for server in rig.store.primaries():
        server.call("SCRIPT", "FLUSH")


async def exhaust_memory(rig, random):
    server = random.choice(rig.store.primaries())
    server.call("CONFIG", "SET", "maxmemory", 1)
    await sleep(random.uniform(0.3, 1.5))
    server.call("CONFIG", "SET", "maxmemory", 0)


async def fail_sentinel_over(rig, random):
    await rig.store.group.fail_over(kill=random.random() < 0.7)


def _a_shard(rig, random):
    return f"{{{random.randrange(rig.store.shards)}}}"


async def fail_cluster_over(rig, random):
    await rig.store.group.fail_over(_a_shard(rig, random), kill=random.random() < 0.7)


async def move_slot(rig, random):
    async with rig.store.group.moving_slot(_a_shard(rig, random)):
        await sleep(random.uniform(0.1, 1))


async def drop_reply(rig, random, write=None):
    """The first daemon to make that kind of write does not hear that it was made."""
    write = write or _WRITES[random.choice(list(_WRITES))]
    for wire in rig.wires:
        wire.drop_reply_to = write
    await until(lambda: not all(wire.drop_reply_to for wire in rig.wires), _PATIENCE_SECONDS)
    for wire in rig.wires:
        wire.drop_reply_to = None


async def cut_link(rig, random):
    with random.choice(rig.wires).cut():
        await sleep(random.uniform(0.1, 1.5 * LEASE_SECONDS))


async def stall_link(rig, random):
    with random.choice(rig.wires).stalled():
        await sleep(random.uniform(0.5, 2.5 * LEASE_SECONDS))


async def _spoil_answers(trouble, rig, random):
    rig.model.troubles += [trouble] * random.randint(1, 4)
    await until(lambda: not rig.model.troubles, _PATIENCE_SECONDS)


# Faults of one lane follow each other. Lanes run side by side, so their faults overlap.
DEPLOYS = {
    "deploy by restarts": partial(deploys.deploy, deploys.restart),
    "deploy by reloads": partial(deploys.deploy, Daemon.reload),
}
_DAEMON = {
    "kill -9": kill_daemon,
    "SIGSTOP past the lease": freeze_daemon,
    **DEPLOYS,
    "log unreadable": stalls.spoil_a_log,
}
KILLS_IN_MOVES = {f"kill {step}": partial(archiving.kill_at, step) for step in archiving.STEPS}
_DAEMON_WITH_ARCHIVE = {**_DAEMON, **KILLS_IN_MOVES, "archive down": archiving.take_away}
_ARCHIVE = {
    "archive slow": archiving.slow_down,
    "archive comes and goes": archiving.take_away_briefly,
}
_REDIS = {"script cache flushed": flush_scripts, "Redis out of memory": exhaust_memory}
_ONE_REDIS = {"Redis killed": kill_redis, "Redis smaller than the feed": stalls.fill_a_small_redis}
_LINK = {"reply dropped": drop_reply, "link cut": cut_link, "link stalled": stall_link}
_LINK_WITH_ARCHIVE = {**_LINK, "reply to a move dropped": partial(drop_reply, write=b"instances/")}
_MODEL = {f"model {t}": partial(_spoil_answers, t) for t in ("429", "529", "cut", "silence")}
HUNG_MCP = "MCP server hangs for many"
STALLS = {
    **{
        f"{party} {trouble}": partial(stalls.misbehave, f"{party} {function}")
        for party in ("tool", "hook")
        for trouble, function in {
            "raises BaseException": "raise_base_exception",
            "exits in a subtask": "exit_in_a_subtask",
            "swallows cancellation": "swallow_cancellation",
        }.items()
    },
    "tool blocks a thread": partial(stalls.misbehave, "tool block_a_thread"),
    "tool hangs for many": partial(stalls.crowd, "rogue", "tool hang"),
    "model hangs for many": partial(stalls.crowd, "rogue", "model hang"),
    HUNG_MCP: stalls.hang_the_mcp_server,
    "model streams for ever": stalls.stream_for_ever,
    "URL hangs for many": partial(stalls.crowd, "notifier-hung", "hello"),
    "URL asks for decades": stalls.ask_to_retry_in_decades,
    "source blocks the loop": stalls.block_the_event_loop,
    **({"out of files": stalls.run_out_of_files} if hasattr(resource, "prlimit") else {}),
}
_CONTROLS = {
    "pause and resume": controls.pause_and_resume,
    "interrupt": partial(controls.end_a_hung_tool, "interrupt", {}, "stopped"),
    "cancel-tools": partial(controls.end_a_hung_tool, "cancel-tools", {}, "answered"),
    "restart": partial(controls.end_a_hung_tool, "restart", {"content": "hello"}, "answered"),
    "delete at work": controls.delete_at_work,
    "approve and deny at once": controls.approve_and_deny_at_once,
}
OF_REDIS = {
    "single": {**_REDIS, **_ONE_REDIS},
    "sentinel": {**_REDIS, "Sentinel failover": fail_sentinel_over},
    "cluster": {**_REDIS, "Cluster slot moved": move_slot, "Cluster failover": fail_cluster_over},
}
_EVERYWHERE = [_MODEL, STALLS, _CONTROLS]
_WITH_ARCHIVE = [_DAEMON_WITH_ARCHIVE, _ARCHIVE, *_EVERYWHERE]
LANES = {
    "single": [*_WITH_ARCHIVE, OF_REDIS["single"], _LINK_WITH_ARCHIVE],
    "sentinel": [*_WITH_ARCHIVE, OF_REDIS["sentinel"]],
    "cluster": [*_WITH_ARCHIVE, OF_REDIS["cluster"]],
    "no-archive": [_DAEMON, *_EVERYWHERE, OF_REDIS["single"], _LINK],
}


def faults_of(topology):
    return {name: fault for lane in LANES[topology] for name, fault in lane.items()}
