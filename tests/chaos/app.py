"""The app that the daemons serve. Each has its own copy, which a rolling restart edits."""

import asyncio
import json
import secrets
import shutil
import zlib
from pathlib import Path

import rogue

from wakeloop import Agent, App, Event, Patch, Route, Send, ToolContext, env, tool
from wakeloop._store.redis.link import scripts
from wakeloop.models import OpenAICompatible
from wakeloop_sources import Webhook

RELEASE = 1
# Opened now, since a fault may leave no file to open later.
LEDGER = Path(env("CHAOS_LEDGER")).open("a", buffering=1)  # noqa: SIM115
LONGEST_TRANSCRIPT = 12

# What to replace in the store's scripts, to show that the checker notices a missing safeguard.
SAFEGUARDS = {
    "fencing": {
        "redis.call('HGET', leases, key) ~= token": "false",
        "if tonumber(parent) ~= commits[1] - 1 then return {'lost', now} end": (
            "for i = 1, #commits, 4 do commits[i] = digits(parent + (i + 3) / 4) end"
        ),
    },
    "deduplication": {"redis.call('GET', seen)": "false"},
}


def switch_off(safeguard):
    """Have this process read its scripts from an edited copy."""
    here = Path(__file__).parent
    shutil.copytree(
        scripts.files("wakeloop._store.redis") / "lua", here / "lua", dirs_exist_ok=True
    )
    for old, new in SAFEGUARDS[safeguard].items():
        paths = [path for path in here.glob("lua/*.lua") if old in path.read_text()]
        if not paths:
            raise LookupError(f"No script holds {old!r} any more. Update SAFEGUARDS.")
        for path in paths:
            path.write_text(path.read_text().replace(old, new))
    scripts.files = lambda _: here


async def execute(name, job, context):
    """Write to the ledger, then take long enough for a fault to land before the result does."""
    receipt = secrets.token_hex(6)
    entry = {"tool": name, "job": job, "call": context.call_id, "receipt": receipt}
    LEDGER.write(json.dumps(entry) + "\n")
    await asyncio.sleep(zlib.crc32(job.encode()) % 300 / 1000)
    return receipt


@tool
async def pay(job: str, context: ToolContext):
    """Pay for a job."""
    return await execute("pay", job, context)


@tool(idempotent=True, description=f"Look a job up, as release {RELEASE} does.")
async def look(job: str, context: ToolContext):
    return await execute("look", job, context)


def tally(s):
    """A count that goes wrong if a commit is ever made from a stale state."""
    if s.change.kind == "event":
        return Patch(ext={"inbox": [], "taken": s.ext.get("taken", 0) + 1})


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
            return Patch(emit=Send(Event("copy", id=id), agent="archive"))


if safeguard := env("CHAOS_SWITCH_OFF", None):
    switch_off(safeguard)

# Of the two SDKs, this one takes a third of the time to import, and daemons start all the time.
model = OpenAICompatible("small", base_url=env("CHAOS_MODEL_URL"), api_key="dummy-key-for-tests")
model._load()  # or on a starved machine it is killed before its first call
auditor = Agent("auditor", description="Audits a job.", tools=[pay, look])
clerk = Agent(
    "clerk",
    system=f"You are release {RELEASE}.",
    tools=[pay, look],
    agents=[auditor],
    hooks=[tally, trim, act],
)
archive = Agent("archive", hooks=[tally])
reader = Agent("reader", hooks=[tally])
routes = [Route(Webhook("secret-for-tests"), to=clerk)]
routes += [Route(source, to=reader) for source in rogue.SOURCES]
app = App([clerk, archive, reader, *rogue.agents(model)], routes=routes, model=model)
