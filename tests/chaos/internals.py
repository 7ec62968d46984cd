"""What the harness changes inside a daemon. It is copied beside app.py.

It switches a safeguard off if asked, makes the archive's sizes small, and lets a fault slow the
archive down or kill the process at one step of a move. A fault asks by making a file.
"""

import asyncio
import os
import random
import re
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

from wakeloop import env
from wakeloop._store.archive import objects, reading, writing
from wakeloop._store.redis import collector, mover, store
from wakeloop._store.redis.link import scripts

HERE = Path(__file__).parent
RUN = HERE.parent

# What to replace in the store's scripts, to show that the checker notices a missing safeguard.
SAFEGUARDS = {
    "fencing": {
        "redis.call('HGET', leases, key) ~= token": "false",
        "if seq_number(parent) ~= ARGV[3] - 1 then return {'lost', now} end": (
            "for i = 3, #ARGV, 4 do ARGV[i] = digits(seq_number(parent) + (i + 1) / 4) end"
        ),
    },
    "deduplication": {"redis.call('GET', seen)": "false"},
    "moving only what is unchanged": {"or is_whole and (": "or false and ("},
    "versions": {"(guard[1] or '') > version": "false"},
}


def install():
    """Once in a process, although each reload imports this module again."""
    if hasattr(store, "is_under_chaos"):
        return
    store.is_under_chaos = True
    if safeguard := env("CHAOS_SWITCH_OFF", None):
        _switch_off(safeguard)
    _shrink_sizes()
    _mark_steps()
    for method in ("get", "put"):
        _wrap(objects.Objects, method, _slowly)


def _switch_off(safeguard):
    """Have this process read its scripts from an edited copy."""
    shutil.copytree(
        scripts.files("wakeloop._store.redis") / "lua", HERE / "lua", dirs_exist_ok=True
    )
    for old, new in SAFEGUARDS[safeguard].items():
        paths = [path for path in HERE.glob("lua/*.lua") if old in path.read_text()]
        if not paths:
            raise LookupError(f"No script holds {old!r} any more. Update SAFEGUARDS.")
        for path in paths:
            path.write_text(path.read_text().replace(old, new))
    scripts.files = lambda _: HERE


def _replace(owner, name, value):
    old = getattr(owner, name)  # raises if the name has gone
    setattr(owner, name, value)
    return old


def _shrink_sizes():
    """So that small instances have segments and large values, and the old part of a log moves."""
    _replace(writing, "SEGMENT_BYTES", 16_000)
    _replace(writing, "_MANIFEST_COMMIT_BYTES", 4000)
    _replace(writing, "LARGE_VALUE_BYTES", 500)
    _replace(writing, "_LARGE_VALUE", re.compile(rb'(?<=")([^"]{500,}+)'))
    _replace(mover, "_WORTH_MOVING_BYTES", 500)
    _replace(mover, "KEEP_REPLACED_MS", int(env("CHAOS_KEEP_REPLACED_MS")))


def _wrap(owner, name, around):
    async def wrapper(*args):
        return await around(lambda: original(*args), *args[1:])

    original = _replace(owner, name, wrapper)


async def _slowly(call, *_):
    if (RUN / "slow-archive").exists():
        await asyncio.sleep(random.uniform(0, 3))
    return await call()


def _reach(step):
    """Die if that is asked for. The rename lets only one daemon do so, and says which."""
    with suppress(FileNotFoundError):
        (RUN / f"kill {step}").rename(HERE / "killed")
        os.kill(os.getpid(), signal.SIGKILL)


def _mark_steps():
    note = partial(print, file=(RUN / "moves").open("a", buffering=1))

    async def begin(call, *_):
        if move := await call():
            _reach("after reading what will move")
        return move

    async def put(call, kind, _):
        name = await call()
        what = {"v": "a large value", "s": "a segment", "m": "a manifest"}[kind]
        _reach(f"after writing {what}")
        return name

    def sync(*paths):
        _reach("before syncing an object")
        real_sync(*paths)

    async def end(call, move, _):  # it may find that the instance has changed, and move nothing
        what = "an instance" if move.head else "the old part of a log"
        _reach(f"before {what} leaves Redis")
        await call()
        note(what)
        _reach(f"after {what} leaves Redis")

    async def get(call, *_):
        data = await call()
        _reach("after reading an object")
        return data

    async def commit(call, _, write):
        if write.wakes:
            _reach("before the commit that moves back")
        front = await call()
        if write.wakes:
            note("back")
            _reach("after the commit that moves back")
        return front

    async def delete(call, _):
        await call()
        _reach("after deleting a replaced object")

    async def remove(call, *_):
        _reach("before deleting a removed instance's objects")
        await call()

    real_sync = _replace(objects, "_sync", sync)
    _wrap(mover.Mover, "_begin", begin)
    _wrap(writing.Writer, "_put", put)
    _wrap(mover.Mover, "_end", end)
    _wrap(reading.Reader, "get", get)
    _wrap(store.RedisStore, "commit", commit)
    _wrap(objects.Objects, "delete", delete)
    _wrap(collector.Collector, "remove", remove)
