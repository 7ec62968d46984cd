"""A route's options, requests and one instance for each person, across a kill."""

import asyncio
import zlib

import aiohttp
import pytest

from support import until
from support.daemons import write_app
from support.deliveries import keys, post

pytestmark = pytest.mark.anyio

APP = """
    import anyio, os, pathlib
    from wakeloop import Agent, App, Route
    from wakeloop.testing import Scripted
    from wakeloop_hooks import deliver
    from wakeloop_sources import Slack

    async def hang(place):
        if os.environ.get("HANG"):
            pathlib.Path(place).touch()
            await anyio.sleep_forever()

    async def is_wanted(event):
        if "slow when" in event.text:
            await hang("in when")
        return "unwanted" not in event.text

    async def person(event):
        if "slow key" in event.text:
            await hang("in key")
        return event.data["event"]["user"]

    async def hold(s):
        if s.event:
            await hang(f"in {s.agent}")

    slack = Slack("secret-for-tests", trusted=["UANN"], per_person=True)
    model = Scripted(lambda _: "Yes.")
    assistant = Agent("assistant", model=model, hooks=[deliver(requests=True), hold])
    notes = Agent("notes", hooks=[hold], model=model)
    app = App([assistant, notes], routes=[
        Route(slack, to=assistant, when=is_wanted),
        Route(slack, to=notes, when=is_wanted, key=person, create=False),
    ])
"""


def says(daemon, user, text):
    ts = f"{zlib.crc32(text.encode())}.0"
    event = {"type": "message", "channel": f"D{user}", "user": user, "ts": ts, "text": text}
    return post(daemon, "slack", {"type": "event_callback", "event_id": text, "event": event})


async def test_a_kill_while_routing_and_applying_loses_doubles_and_creates_nothing(spawn, tmp_path):
    write_app(tmp_path, APP)
    daemon = await spawn(env={"HANG": "1"})
    async with daemon.client as client:
        await client.set_ext("notes", "UANN", {"known": True})
    assert keys(await says(daemon, "UANN", "first")) == ["DUANN", "UANN"]
    assert keys(await says(daemon, "UBOB", "a stranger's")) == ["DUBOB"]
    cut_short = [asyncio.create_task(says(daemon, "UANN", f"slow {x}")) for x in ("when", "key")]
    await until(lambda: len(list(tmp_path.glob("in *"))) == 4)
    await daemon.kill()
    for sending in cut_short:
        with pytest.raises(aiohttp.ClientError):
            await sending

    daemon = await spawn()
    texts = ["first", "slow when", "slow key"]
    for text in [*texts, "unwanted"]:  # as Slack would send them again
        await says(daemon, "UANN", text)
    await says(daemon, "UBOB", "a stranger's")

    def told(state):
        return "\n".join(each.text for each in state.messages if each.role == "user")

    ann = await daemon.state_when("assistant", "DUANN", lambda s: "slow key" in told(s))
    assert [told(ann).count(text) for text in [*texts, "unwanted"]] == [1, 1, 1, 0]
    assert (told(ann).count("</request>"), told(ann).count("</event>")) == (3, 0)
    bob = told(await daemon.rested("assistant", "DUBOB"))
    assert (bob.count("</request>"), bob.count("</event>")) == (0, 1)
    notes = await daemon.state_when("notes", "UANN", lambda s: "slow key" in str(s.inbox))
    assert [event.data["event"]["text"] for event in notes.inbox] == texts
    async with daemon.client as client:
        counts = {each["name"]: sum(each["instances"].values()) for each in await client.agents()}
    assert counts == {"assistant": 2, "notes": 1}
