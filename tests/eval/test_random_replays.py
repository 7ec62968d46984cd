"""A model that repeats the record finds no difference, whatever the history, and no tool runs."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import suppress

from msgspec.structs import replace

from support import until
from support.agents import call, event
from support.evals import evaluated
from wakeloop import (
    Agent,
    App,
    Deferred,
    Event,
    ModelError,
    Patch,
    Send,
    ToolContext,
    ToolError,
    WakeloopError,
    shared,
    tool,
)
from wakeloop._core.instance import Address
from wakeloop._core.messages import result_of
from wakeloop._core.records import Controlled, ToolAnswered
from wakeloop._core.values import encode
from wakeloop._eval.history import of_store
from wakeloop.models import Price
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import budget, clock, compact, deliver, loop_breaker, nudge, permissions


class World:
    """Its models answer at random. After `repeat`, each knows only the requests that it has had."""

    def __init__(self, seed):
        self.rng, self.ledger, self.unknown = random.Random(seed), [], []
        self.slow_calls, self._answers, self._repeats = [], defaultdict(list), False
        self.delivery = self.rng.choice(["next", "idle", "now"]), self.rng.choice([None, 5])
        self.is_quick = False  # nothing waits for the test or for a timer

    def repeat(self):
        self._repeats = True
        self.ledger.clear()

    def model(self, *choices, slow=0.2):
        async def answer(request):
            # Ids are left out: a provider makes up new ones.
            said = [
                (m.role, m.text, [(c.name, c.args) for c in m.tool_calls]) for m in request.messages
            ]
            known = self._answers[encode([request.system, request.tools, said])]
            if self._repeats and not known:
                self.unknown.append(request)
            elif not known:
                if self.rng.random() < slow:
                    await self._slowly()
                known.append(self.rng.choice(choices))
            return known[0]

        return Scripted(answer, price=Price(input=3, output=15))

    async def _slowly(self):
        if not self.is_quick:
            self.slow_calls.append(done := asyncio.Event())
            await done.wait()

    def finish_one(self):
        if self.slow_calls:
            self.slow_calls.pop(self.rng.randrange(len(self.slow_calls))).set()

    def agent(self):
        def ran(name):
            self.ledger.append(name)
            return f"{name} {self.rng.random()}"

        @tool
        async def refund(amount: int):
            return ran("refund")

        @tool
        async def look_up(context: ToolContext):
            context.patch(Patch(ext={"seen": ran("look_up")}, inject="Noted."))
            await shared("facts").put("latest", self.rng.random())
            await self._slowly()
            return ran("look_up")

        @tool
        async def broken():
            raise ToolError(ran("broken"))

        @tool
        async def later():
            ran("later")
            return Deferred(timeout=20)

        @tool
        async def tell(text: str):
            return ran("tell")

        async def busy(s):
            if s.change.kind == "message":
                fact = await shared("facts").get("latest")
                send = Send(Event(data={"text": "hi"}), tool="tell")
                sections = {"facts": f"{fact and fact.value} {s.ext.get('seen')}"}
                return Patch(
                    sections=sections, timers={"nag": None if self.is_quick else 7}, emit=send
                )
            return Patch(inject="Well?") if s.change.name == "nag" else None

        calls = [call("refund", amount=5), call("look_up"), call("broken"), call("later")]
        calls += [[call("refund", amount=5), call("look_up")], call("refund", amount="all")]
        child = Agent(
            "child",
            model=self.model("done", "done", *calls[:3]),
            tools=[refund, look_up, broken],
            max_turns=3,
        )
        answers = [
            "ok " * 200,
            "ok",
            "fine",
            "",
            *[ModelError("no")] * (not self.is_quick),
            *[call("child", task="go")] * 3,
        ]
        hooks = [
            deliver(self.delivery[0], debounce=self.delivery[1]),
            budget(turns=999 if self.is_quick else 25, per="hour", scope="agent"),
            compact(500, model=self.model("a summary", "another summary", slow=0)),
            permissions(ask="refund"),
            nudge("Sure?"),
            loop_breaker(runs=8, repeats=3),
            clock(),
            busy,
        ]
        tools = [refund, look_up, broken, later, tell]
        return Agent(
            "agent",
            model=self.model(*answers, *calls),
            tools=tools,
            hooks=hooks,
            agents=[child],
            max_turns=6,
        )


async def recorded(world, steps=60):
    rng, h = world.rng, Harness(world.agent(), start="2026-03-27T09:00Z")
    mailbox = h._engine.mailbox

    async def settle():
        for _ in range(3):  # a result takes a few passes of the loop to be stored
            for _ in range(10):
                await asyncio.sleep(0)
            await h._run(wait=False)

    async def apply(put, wait):
        await put

    async def finish_one():
        world.finish_one()

    async def pass_time():
        h._now += rng.choice([1, 4000, 30_000, 3_600_000])

    h._apply = apply  # inputs pile up until the next `settle`
    moves = [
        *[lambda: h.send(f"hello {rng.random()}")] * 2,
        *[lambda: h.push(event(rng.choice(["ping", "push"])))] * 2,
        *[h.approve, finish_one, pass_time, h.resume] * 3,
        lambda: h.approve(args={"amount": 1}),
        lambda: h.answer("it came"),
        h.deny,
        lambda: rng.choice([h.pause, h.interrupt, h.cancel_tools, h.restart])(),
    ]
    await mailbox.event(h._address, event(), ["inbox"])
    await settle()
    for _ in range(steps):
        with suppress(WakeloopError):
            await rng.choice(moves)()
        if rng.random() < 0.8:
            await settle()
    await h._engine.close()
    return h


async def assert_no_difference(world, history):
    assert world.ledger
    world.repeat()
    summary, pairs = await evaluated(history, world.agent())
    assert (world.ledger, world.unknown) == ([], [])
    for pair in pairs:
        assert (pair.differences, replace(pair.new, usd=pair.old.usd)) == ([], pair.old)
    # The record has paid twice for a compaction that an input overtook, which is rare.
    assert sum(pair.new.usd != pair.old.usd for pair in pairs) <= 1
    assert summary.played == summary.picked
    return pairs


async def test_a_model_that_repeats_the_record_finds_no_difference_and_runs_no_tool():
    seen = Counter()
    for seed in range(20):
        world = World(seed)
        h = await recorded(world)
        logs = repr([stored.log for stored in h._store._instances.values()])
        tables = repr(vars(h._store.tables))
        pairs = await assert_no_difference(world, h)
        assert logs == repr([stored.log for stored in h._store._instances.values()])
        assert tables == repr(vars(h._store.tables))
        seen.update(f"{call.agent} {call.name}" for p in pairs for call in p.new.calls if call.ran)
        seen.update(runs=len(pairs), compactions=logs.count('"type":"completion"'))
    assert min(seen[each] for each in ("agent refund", "child refund", "agent later")) >= 2
    assert min(seen["runs"], seen["compactions"], seen["agent child"]) >= 10


async def test_the_same_holds_for_a_daemons_history_once_it_is_archived(serve, tmp_path):
    world = World(3)
    world.is_quick, world.delivery = True, ("next", None)
    daemon = await serve(
        App([world.agent()]), archive=str(tmp_path / "archive"), archive_after="1h"
    )
    store, mailbox, rng = daemon.engine.store, daemon.engine.mailbox, world.rng

    async def everyone():
        names = [
            (name, await store.instances(name, None, None, 999)) for name in ("agent", "child")
        ]
        return [Address(name, each.key) for name, listed in names for each in listed]

    async def all_are_archived():
        """Approve, deny or answer whatever waits, and move out whatever rests."""
        for address in await everyone():
            i = (await daemon.engine.journal.load(address)).instance
            if i.held:
                await mailbox.control(i, Controlled("resume"))
            for each in (c for c in i.calls if c.state == "held"):
                await mailbox.control(i, Controlled(rng.choice(["approve", "deny"]), call=each))
            for each in (c for c in i.running if c.name == "later"):
                await mailbox.result(i, ToolAnswered(each.since, result_of(each, "it came")))
            if not i.in_run:
                await store.mover.move_whole(address)
        origins = [await store.origin(address) for address in await everyone()]
        return len(origins) >= 6 and all(each.is_archived for each in origins)

    async with daemon.client as client:
        for key in "abcdef" * 2:
            await client.send("agent", key, f"hello {rng.random()}")
    await until(all_are_archived)

    pairs = await assert_no_difference(world, await of_store(store))
    assert {pair.key for pair in pairs} == set("abcdef")
    assert all([(await store.origin(address)).is_archived for address in await everyone()])


async def test_a_model_that_does_otherwise_comes_to_an_end_and_runs_no_tool():
    stand_ins, outcomes = dict.fromkeys(["refund", "look_up", "broken", "later"], "ok"), Counter()
    for seed in range(10):
        h, other = await recorded(World(seed)), World(seed + 1000)
        other.is_quick = True
        summary, _ = await evaluated(h, other.agent(), tools=stand_ins if seed % 2 else None)
        assert (other.ledger, summary.played) == ([], summary.picked)
        outcomes += summary.new.outcomes
    assert outcomes.keys() >= {"answered", "diverged"}
