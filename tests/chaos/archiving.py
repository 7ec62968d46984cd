"""Faults of the archive, and kills at each step of moving out and back."""

import asyncio
import shutil
import signal
from contextlib import contextmanager

from chaos.stalls import work_goes_on

# internals.py marks these.
STEPS = (
    "after reading what will move",
    "after writing a large value",
    "after writing a segment",
    "after writing a manifest",
    "before syncing an object",
    "before an instance leaves Redis",
    "after an instance leaves Redis",
    "before the old part of a log leaves Redis",
    "after the old part of a log leaves Redis",
    "after reading an object",
    "before the commit that moves back",
    "after the commit that moves back",
    "after deleting a replaced object",
    "before deleting a removed instance's objects",
)


async def kill_at(step, rig, random):
    """The first daemon to reach that step dies there."""
    (order := rig.folder / f"kill {step}").touch()
    if "removed" in step:
        path = await rig.api.begin("rogue", "hello")
        await rig.api.until_archived(path)
        await rig.api.request("DELETE", path)

    async def has_struck():
        return not order.exists()

    await rig.api.until(f"a daemon to be {step}", has_struck)
    (daemon,) = (each for each in rig.daemons if (each.folder / "killed").exists())
    (daemon.folder / "killed").unlink()
    await daemon.stop(signal.SIGKILL)
    await daemon.start()


async def slow_down(rig, random):
    """Each read and write takes up to 3 s, so instances change while they are being moved."""
    (order := rig.folder / "slow-archive").touch()
    await asyncio.sleep(random.uniform(2, 4))
    order.unlink()


@contextmanager
def _unmounted(folder):
    """As with a volume, whatever is written to its place meanwhile is out of sight afterwards."""
    away = folder.rename(folder.with_name("unmounted"))
    try:
        yield
    finally:
        while away.exists():
            shutil.rmtree(folder, ignore_errors=True)
            try:
                away.rename(folder)
            except OSError:
                continue  # a daemon has written there again


async def take_away_briefly(rig, random):
    async with rig.mounting:
        for _ in range(random.randint(1, 5)):
            with _unmounted(rig.archive):
                await asyncio.sleep(random.uniform(0.01, 0.5))
            await asyncio.sleep(random.uniform(0.01, 0.5))


async def take_away(rig, random):
    """Awake instances go on meanwhile, and an archived one gets its input afterwards.

    No daemon can start without the archive, so this belongs in the lane that restarts them.
    """
    path = await rig.api.begin("rogue", "hello")
    await rig.api.until_archived(path)
    async with rig.mounting:
        with _unmounted(rig.archive):
            await rig.api.request("POST", f"{path}/messages", {"content": "hello again"})
            await work_goes_on(rig)
    await rig.api.state_when(path, "to answer again", lambda s: len(s["messages"]) == 4)
    await rig.api.request("DELETE", path)
