"""What a server wants back is stored, so it outlives the process."""

from support import until
from support.daemons import write_app
from support.files import make_image
from support.providers import KEY, Fail, Say

APP = """
import asyncio, pathlib
from wakeloop import *

@tool(idempotent=True)
async def look(page: int):
    if page == 1:
        return image(pathlib.Path("page.png").read_bytes())
    pathlib.Path("waiting").touch()
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)

reader = Agent("reader", model="openai:gpt-6.1-sol", tools=[look], description="Reads pages.")
app = App([Agent("agent", model="openai:gpt-6.1-sol", agents=[reader])])
"""


async def test_a_sub_agents_reasoning_and_refused_image_are_remembered_after_kill_9(
    providers, spawn, tmp_path
):
    write_app(tmp_path, APP)
    (tmp_path / "page.png").write_bytes(make_image(1, 1))
    env = {"OPENAI_BASE_URL": f"{providers.url}/v1", "OPENAI_API_KEY": KEY}
    providers.rules.append(lambda body: "input_image" in str(body) and Fail(400, "Bad image"))
    calls = [("reader", {"task": "Read."}), ("look", {"page": 1}), ("look", {"page": 2})]
    providers.script(*(Say(calls=[call], thinking="") for call in calls))
    providers.script("read", "done")

    daemon = await spawn(env=env)
    await daemon.client.send("agent", "k", "go")
    await until((tmp_path / "waiting").exists)
    await daemon.kill()
    (tmp_path / "go").touch()
    state = await (await spawn(env=env)).rested("agent", "k")

    thoughts = [sum("summary" in item for item in each["input"]) for each in providers.requests]
    assert (state.result.text, thoughts) == ("done", [0, 0, 1, 1, 2, 1])
