"""A daemon whose app a test replaces, and agents for it."""

from support import until
from wakeloop import Agent, App, ToolCall
from wakeloop._core.instance import Address
from wakeloop._server.deployment import checked_agents
from wakeloop.testing import Scripted


def calling(*names, **options):
    """A model that answers each message by calling these tools in turn, then says the result."""

    def answer(request):
        asked = max(n for n, message in enumerate(request.messages) if message.role == "user")
        done = sum(message.role == "tool" for message in request.messages[asked:])
        if done >= len(names):
            return request.messages[-1].text
        is_agent = any(spec.agent and spec.name == names[done] for spec in request.tools)
        return ToolCall(names[done], args={"task": "work"} if is_agent else {})

    return Scripted(answer, **options)


def parent_of(child, name="boss", **options):
    return Agent(name, **{"model": calling(child.name), "agents": [child], **options})


def archiving(folder):
    return {"archive": str(folder), "archive_after": 0.1}


class Operator:
    def __init__(self, daemon):
        self.daemon, self.client = daemon, daemon.client

    @staticmethod
    def app(agents, options):
        return App(list(agents), **options)

    async def deploy(self, *agents, **options):
        app = self.app(agents, options)
        compiled = checked_agents(app, self.daemon.engine.limits, "all")
        await self.daemon.daemon.deployment.deploy(app, compiled)

    async def when(self, agent, key, status):
        return await self.daemon.state_when(agent, key, lambda s: s.seq and s.status == status)

    async def ask(self, agent, key, status="idle"):
        """Send a message, and wait until the run that it starts has this status."""
        await self.client.send(agent, key, "go", wait=30 if status == "idle" else None)
        return await self.when(agent, key, status)

    async def child_of(self, agent, key, status="waiting"):
        """Send a message, and wait until the sub-agent that it starts has this status."""
        await self.client.send(agent, key, "go")
        parent = await self.daemon.state_when(agent, key, lambda s: s.children)
        (child,) = parent.children.values()
        return await self.when(child.agent, child.key, status)

    async def archived(self, agent, key):
        async def is_archived():
            return (await self.daemon.engine.store.origin(Address(agent, key))).is_archived

        await until(is_archived)

    async def approve(self, state):
        await self.client.approve(state.agent, state.key, state.calls[0])

    async def counts(self):
        return {
            each["name"]: sum(each["instances"].values()) for each in await self.client.agents()
        }
