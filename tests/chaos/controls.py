"""What operators do while the faults strike. Each raises `Stalled` unless it takes effect."""

import asyncio

from chaos.api import Stalled


async def pause_and_resume(rig, random):
    """An instance that a sender is busy with. The checks see that it loses nothing."""
    path = f"clerk/{random.choice(list(rig.senders.sent)[-10:])}"
    await rig.api.state_when(path, "to exist", lambda s: s["seq"])
    await rig.api.request("POST", f"{path}/pause", {})
    await rig.api.state_when(path, "to pause", lambda s: s["status"] == "paused")
    await asyncio.sleep(random.uniform(0.1, 1))

    async def has_resumed():  # asked again, since a pause that was repeated may arrive late
        state = await rig.api.request("POST", f"{path}/resume", {})
        return state is None or state.get("status") not in ("paused", None)

    await rig.api.until(f"{path} to resume", has_resumed)


async def _in_a_hung_tool(rig):
    path = await rig.api.begin("rogue", "tool hang")
    await rig.api.state_when(path, "to start its tool", lambda s: s["running"])
    return path


async def end_a_hung_tool(control, body, outcome, rig, random):
    path = await _in_a_hung_tool(rig)
    await rig.api.request("POST", f"{path}/{control}", body)

    def has_ended(state):
        return state["outcome"] == outcome

    def has_started_anew(state):  # a failover lost the start that was seen, so no call was open
        return state["running"] and state["running"][0]["since"] > 2

    state = await rig.api.state_when(path, "to end", lambda s: has_ended(s) or has_started_anew(s))
    if not has_ended(state):
        await rig.api.request("POST", f"{path}/{control}", body)
        await rig.api.state_when(path, f"to end as {outcome}", has_ended)
    await rig.api.request("DELETE", path)


async def delete_at_work(rig, random):
    await rig.api.request("DELETE", path := await _in_a_hung_tool(rig))
    await asyncio.sleep(random.uniform(0.1, 1))  # time for its worker to bring it back
    if state := await rig.api.request("GET", path):
        raise Stalled(f"{path} was deleted, and is {state['status']} at seq {state['seq']}")


async def approve_and_deny_at_once(rig, random):
    """The first answer wins, so the call has one result and at most one start."""
    path = await rig.api.begin("rogue", "tool spend")
    held = await rig.api.state_when(path, "to hold its call", lambda s: s["status"] == "waiting")
    call = f"{path}/calls/{held['calls'][0]['id']}"
    answers = random.sample([True, True, False], 3)
    async with asyncio.TaskGroup() as tasks:
        for answer in answers:
            tasks.create_task(rig.api.request("POST", call, {"approve": answer}))
    state = await rig.api.state_when(path, "to answer", lambda s: s["outcome"] == "answered")
    results = [message for message in state["messages"] if message["role"] == "tool"]
    starts = await rig.api.records(path, "tool_call")
    if len(results) != 1 or len(starts) != (not results[0]["text"].startswith("Denied")):
        raise Stalled(f"{path} has the starts {starts} and the results {results}")
    await rig.api.request("DELETE", path)
