"""A toolset that is slow to connect holds up only its own agent."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from support import until
from support.agents import add
from wakeloop import Agent, App, SetupError
from wakeloop._server import toolsets
from wakeloop.testing import Scripted
from wakeloop.tools import Toolset


class Outside(Toolset):
    """Each attempt to connect takes the next outcome: an error, or None for success."""

    def __init__(self):
        self.outcomes, self.attempts = asyncio.Queue(), 0

    @asynccontextmanager
    async def connect(self):
        self.attempts += 1
        if error := await self.outcomes.get():
            raise error
        yield [add]


def agent(name, *tools):
    model = Scripted(lambda request: " ".join(spec.name for spec in request.tools))
    return Agent(name, model=model, tools=tools)


async def test_other_agents_start_and_the_late_one_runs_once_it_has_its_tools(
    serve, monkeypatch, caplog
):
    monkeypatch.setattr(toolsets, "START_UP_SECONDS", 0.05)
    hung, quick = Outside(), Outside()
    quick.outcomes.put_nowait(None)
    daemon = await serve(App([agent("late", hung), agent("other", quick)]))
    await daemon.client.send("late", "key", "hi")
    assert (await daemon.client.send("other", "key", "hi", wait=30)).result.text == "add"
    assert "Agent 'late' waits for its toolsets" in caplog.text

    hung.outcomes.put_nowait(SetupError("No answer."))
    await until(lambda: hung.attempts == 2)
    hung.outcomes.put_nowait(None)
    assert (await daemon.rested("late", "key")).result.text == "add"
    assert "No answer." in caplog.text


async def test_a_toolset_that_fails_at_once_stops_start_up_without_waiting_for_others(serve):
    hung, wrong = Outside(), Outside()
    wrong.outcomes.put_nowait(SetupError("No such program."))
    with pytest.raises(SetupError, match="No such program"):
        await serve(App([agent("late", hung), agent("other", wrong)]))
