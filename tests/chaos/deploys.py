"""Deploy the next release, one daemon after another, while calls wait for approval."""

import asyncio
import signal

from chaos.api import Stalled


async def restart(daemon):
    await daemon.stop(signal.SIGTERM)
    await daemon.start()


async def deploy(how, rig, random):
    """Of two held calls that are approved afterwards, the new rules forbid one."""
    release = rig.daemons[0].release
    held = {is_allowed: await _hold(rig, release + is_allowed) for is_allowed in (False, True)}
    for daemon in random.sample(rig.daemons, len(rig.daemons)):
        daemon.edit_code()
        await how(daemon)
        await asyncio.sleep(random.uniform(0, 1))  # for the two releases to run side by side
    for is_allowed, (path, call) in held.items():
        await rig.api.request("POST", f"{path}/calls/{call}", {"approve": True})
        await rig.api.state_when(path, "to answer", lambda s: s["outcome"] == "answered")
        if len(starts := await rig.api.records(path, "tool_call")) != is_allowed:
            rule = "allows" if is_allowed else "forbids"
            raise Stalled(f"release {release + 1} {rule} the call of {path}, which has {starts}")


async def _hold(rig, last_release):
    path = await rig.api.begin("buyer", f"until-{last_release}-{rig.api.new_key()} pay")

    def is_held(state):
        return [call["state"] for call in state["calls"]] == ["held"]

    return path, (await rig.api.state_when(path, "to hold its call", is_held))["calls"][0]["id"]
