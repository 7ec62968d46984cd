"""The app that the daemons serve. Each has its own copy, whose RELEASE a deploy raises."""

import asyncio
import json
import secrets
import zlib
from pathlib import Path

import internals
import rogue
from releases import forbids, former_names, migration_to, name_in

from wakeloop import Agent, App, Event, Patch, Route, Send, ToolContext, env, tool
from wakeloop.models import OpenAICompatible
from wakeloop_hooks import permissions
from wakeloop_sources import Webhook

RELEASE = 1
# Opened now, since a fault may leave no file to open later.
LEDGER = Path(env("CHAOS_LEDGER")).open("a", buffering=1)  # noqa: SIM115
LONGEST_TRANSCRIPT = 12
TAKEN = name_in(RELEASE, "taken")


def named(name):
    return {"name": name_in(RELEASE, name), "formerly": former_names(RELEASE, name)}


async def execute(name, job, context):
    """Write to the ledger, then take long enough for a fault to land before the result does."""
    receipt = secrets.token_hex(6)
    entry = {"tool": name, "job": job, "call": context.call_id, "receipt": receipt}
    LEDGER.write(json.dumps({**entry, "release": RELEASE}) + "\n")
    await asyncio.sleep(zlib.crc32(job.encode()) % 300 / 1000)
    return receipt


@tool(**named("pay"))
async def pay(job: str, context: ToolContext):
    """Pay for a job."""
    return await execute("pay", job, context)


@tool(**named("look"), idempotent=True, description=f"Look a job up, as release {RELEASE} does.")
async def look(job: str, context: ToolContext):
    return await execute("look", job, context)


def tally(s):
    """A count that goes wrong if a commit is ever made from a stale state."""
    if s.change.kind == "event":
        return Patch(ext={"inbox": [], TAKEN: s.ext.get(TAKEN, 0) + 1})


def trim(s):
    if s.change.kind == "event" and s.status == "idle" and len(s.messages) > LONGEST_TRANSCRIPT:
        last_job = max(at for at, message in enumerate(s.messages) if message.role == "user")
        return Patch(messages=s.messages[last_job:])


def act(s):
    match s.event if s.change.kind == "event" else None:
        case Event(type="job", id=id, data=data):
            return Patch(inject=" ".join([id, *data["tools"]]))
        case Event(type="remind", data=data):
            return Patch(timers={data["timer"]: data["seconds"]})
        case Event(type="forward", id=id):
            return Patch(emit=Send(Event("copy", id=id), agent="filer"))


def is_forbidden(call):
    """Like every rule here, it knows the tool only by its first name."""
    return call.name == "pay" and forbids(RELEASE, call.args["job"])


def agent(name, **options):
    migrations = [migration_to(release) for release in range(2, RELEASE + 1)]
    system = f"You are release {RELEASE}."
    return Agent(**named(name), system=system, migrations=migrations, **options)


internals.install()

# Of the two SDKs, this one takes a third of the time to import, and daemons start all the time.
model = OpenAICompatible("small", base_url=env("CHAOS_MODEL_URL"), api_key="dummy-key-for-tests")
model._load()  # or on a starved machine it is killed before its first call
auditor = agent("auditor", description="Audits a job.", tools=[pay, look])  # under the clerk's rule
clerk = agent(
    "clerk",
    tools=[pay, look],
    agents=[auditor],
    hooks=[tally, trim, act, permissions(deny=is_forbidden)],
)
buyer = agent("buyer", tools=[pay], hooks=[permissions(ask="pay", deny=is_forbidden)])
filer = agent("filer", hooks=[tally])
reader = agent("reader", hooks=[tally])
routes = [Route(Webhook("secret-for-tests"), to=clerk)]
routes += [Route(source, to=reader) for source in rogue.SOURCES]
agents = [clerk, buyer, filer, reader, *rogue.agents(model)]
app = App(agents, routes=routes, model=model, version=RELEASE)
