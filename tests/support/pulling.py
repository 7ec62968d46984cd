"""Run a pull source by itself, or in a daemon, and see what it sends."""

import asyncio
from contextlib import asynccontextmanager

from support import until
from wakeloop import Agent, App, Route
from wakeloop._tasks import background
from wakeloop.testing import Scripted


class Sent:
    """A sender that keeps all it is given, repeats included."""

    def __init__(self, cursor):
        self.events, self.cursor = [], cursor

    async def __call__(self, events, cursor=None):
        self.events += events
        self.cursor = self.cursor if cursor is None else cursor
        await asyncio.sleep(0)

    async def first(self, count):
        await until(lambda: len(self.events) >= count)
        return self.events[:count]


@asynccontextmanager
async def listening(source, cursor=None):
    sent = Sent(cursor)
    async with background(lambda: source.listen(cursor, sent)):
        yield sent


def collecting(source):
    """An app whose one instance keeps every event of the source in its inbox."""
    agent = Agent("agent", model=Scripted([]))
    return App([agent], routes=[Route(source, to=agent, key="all")])


def write_collecting_app(folder, module, source):
    (folder / "app.py").write_text(
        "from wakeloop import Agent, App, Route\n"
        "from wakeloop.testing import Scripted\n"
        f"from {module} import {source.partition('(')[0]}\n"
        "agent = Agent('agent', model=Scripted([]))\n"
        f"app = App([agent], routes=[Route({source}, to=agent, key='all')])\n"
    )


async def inbox(daemon, count):
    """The events that `collecting` has kept, once there are at least that many."""
    return (await daemon.state_when("agent", "all", lambda s: len(s.inbox) >= count)).inbox
