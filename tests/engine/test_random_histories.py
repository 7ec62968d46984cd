"""Throw random events, patches, results, controls and crashes at the engine."""

import asyncio
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support import assert_valid
from wakeloop import (
    Agent,
    Deferred,
    Deny,
    Event,
    Hold,
    Message,
    ModelError,
    Patch,
    Send,
    Tool,
    ToolCall,
    ToolContext,
    before,
)
from wakeloop._core import records as r
from wakeloop._core import snapshot
from wakeloop._engine.scheduler import Engine
from wakeloop._store.journal import Journal
from wakeloop.testing import Harness, Scripted

text = st.sampled_from(["a", "b", "", " ", "é\ud800"])
ids = st.sampled_from(["", "x", "y", "not valid"])
calls = st.builds(ToolCall, st.sampled_from(["once", "again", "unknown"]), id=ids)
messages = st.one_of(
    text,
    st.builds(Message, st.just("assistant"), content=text, tool_calls=st.lists(calls, max_size=2)),
    st.builds(Message, st.just("tool"), content=text, tool_call_id=ids),
)
json = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), text),
    lambda inner: st.one_of(st.lists(inner, max_size=2), st.dictionaries(text, inner, max_size=2)),
    max_leaves=3,
)
FIELDS = {
    "inject": st.lists(messages, max_size=3),
    "messages": st.lists(st.one_of(st.integers(0, 9), st.just("rest"), messages), max_size=5),
    "system": text,
    "tools": st.lists(st.sampled_from(["once", "again"])),
    "ext": st.dictionaries(st.sampled_from("pq"), json) | st.just({"inbox": []}),
    "sections": st.dictionaries(text, st.none() | text),
    "stop": st.booleans(),
    "restart": st.just(True),
    "interrupt": st.just(True),
    "pause": st.just(True),
    "wait": st.just(5),
    "calls": st.lists(st.sampled_from([Deny("no"), Hold("?"), ToolCall("again")]), max_size=2),
    "timers": st.dictionaries(text, st.sampled_from([None, 1, 30])),
    "emit": st.just(Send(Event("note", id="note"), agent="elsewhere")),
    "aliases": st.just("alias"),
}
recipes = st.lists(st.sampled_from(sorted(FIELDS)), min_size=1, max_size=3).flatmap(
    lambda names: st.fixed_dictionaries({name: FIELDS[name] for name in names})
)
answers = st.one_of(
    text,
    st.lists(calls, min_size=1, max_size=3),
    st.lists(calls, min_size=1, max_size=3),
    st.builds(ModelError, st.just("failed"), retryable=st.booleans()),
)


def cooked(recipe, s):
    """A patch, with numbers standing for the state's own messages."""
    fields = dict(recipe)
    if "messages" in fields:
        own = {"rest": s.messages[1:], **{n: [m] for n, m in enumerate(s.messages)}}
        fields["messages"] = [
            message
            for item in fields["messages"]
            for message in (
                own.get(item, []) if isinstance(item, int) or item == "rest" else [item]
            )
        ]
    if "calls" in fields:
        fields["calls"] = dict(
            zip([c.id for c in (*s.calls, *s.running)], fields["calls"], strict=False)
        )
    return Patch(**fields)


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.recipes = {None: [], "model": [], "tool": [], "rest": []}
        self.model_calls, self.tool_calls, self.runs = [], [], Counter()
        self.sent, self.checked = [], 0
        self.model = Scripted(lambda request: self.wait_in(self.model_calls))
        tools = [Tool(self.once, name="once"), Tool(self.again, name="again", idempotent=True)]
        hooks = [self.hook(None), *(before(a, self.hook(a)) for a in ("model", "tool", "rest"))]
        self.h = Harness(Agent("agent", model=self.model, tools=tools, hooks=hooks, max_turns=6))

    def hook(self, place):
        def fire(s):
            if not self.recipes[place]:
                return None
            if (recipe := self.recipes[place].pop(0)) == "raise":
                raise RuntimeError("on purpose")
            return cooked(recipe, s)

        return fire

    async def wait_in(self, waiting):
        waiting.append(future := asyncio.Future())
        try:
            return await future
        finally:
            waiting.remove(future)

    async def once(self, context: ToolContext):
        (call,) = [each for each in context.state.running if each.id == context.call_id]
        self.runs[call.id, call.since] += 1
        return await self.wait_in(self.tool_calls)

    async def again(self):
        return await self.wait_in(self.tool_calls)

    def do(self, put=None):
        """Store an input, if any, and let the engine go as far as it can."""

        async def step():
            if put:
                await put()
            for _ in range(3):  # a result takes a few turns of the loop to be stored
                for _ in range(10):
                    await asyncio.sleep(0)
                await self.h._run(wait=False)

        self.runner.run(step())

    @initialize()
    def begin(self):
        self.send()

    @rule()
    def send(self):
        self.do(lambda: self.h.send("hello", wait=False))

    @rule(data=json, into=st.sampled_from(["inbox", "latest"]), repeat=st.booleans())
    def push(self, data, into, repeat):
        if not (repeat and self.sent):
            self.sent.append(str(len(self.sent)))
        self.do(lambda: self.h.push(Event(id=self.sent[-1], data=data), into=into, wait=False))

    @rule(
        place=st.sampled_from([None, None, "model", "tool", "rest"]),
        recipe=recipes,
        now=st.booleans(),
    )
    def patch(self, place, recipe, now):
        self.recipes[place].append(recipe)
        if now:
            self.push(None, "inbox", False)

    @rule(place=st.sampled_from([None, "model", "tool", "rest"]))
    def break_a_hook(self, place):
        self.recipes[place].append("raise")

    @precondition(lambda self: self.model_calls)
    @rule(answer=answers)
    def answer(self, answer):
        self.model_calls[0].set_result(answer)
        self.do()

    @precondition(lambda self: self.model_calls)
    @rule(answer=st.lists(calls, min_size=1, max_size=3))
    def call_tools(self, answer):
        self.answer(answer)

    @precondition(lambda self: self.tool_calls)
    @rule(which=st.sampled_from([0, -1]), result=st.one_of(json, st.just(Deferred(timeout=20))))
    def finish_a_tool(self, which, result):
        self.tool_calls[which].set_result(result)
        self.do()

    def control(self, control):
        self.do(lambda: self.h._engine.mailbox.control(self.h._instance, control))

    @rule(name=st.sampled_from(["pause", "restart", "interrupt", "stop", "resume"]))
    def steer(self, name):
        self.control(r.Controlled(name))

    @precondition(lambda self: self.h._instance.held)
    @rule(skip=st.booleans())
    def resume(self, skip):
        self.control(r.Controlled("resume", skip=skip))

    @precondition(lambda self: self.h.state.calls)
    @rule(name=st.sampled_from(["approve", "deny"]))
    def decide(self, name):
        self.control(r.Controlled(name, call=self.h.state.calls[0]))

    @rule(seconds=st.sampled_from([1, 60]))
    def let_time_pass(self, seconds):
        self.h._now += seconds * 1000
        self.do()

    @rule()
    def crash(self):
        async def replace_the_engine():
            old = self.h._engine
            await old.close()
            self.h._engine = new = Engine(old.store, list(old.agents.values()), old.limits, 10**10)
            new.journal.remember(self.h._address, await new.journal.load(self.h._address))

        self.do(replace_the_engine)

    @invariant()
    def the_fold_of_the_log_is_the_live_state(self):
        live = self.h._instance
        assert self.runner.run(Journal(self.h._store).load(live.address)).instance == live
        if live.undo is None:
            assert snapshot.load(snapshot.dump(live)) == live

    @invariant()
    def the_transcript_is_valid(self):
        s = self.h.state
        assert assert_valid(s.messages) == {call.id for call in (*s.calls, *s.running)}
        for request in self.model.requests[self.checked :]:
            assert not assert_valid(request.messages)
            assert request.messages[-1].role != "assistant"
        self.checked = len(self.model.requests)

    @invariant()
    def nothing_is_stuck_or_run_twice(self):
        i = self.h._instance
        assert set(self.runs.values()) <= {1}
        if not i.held:
            assert (i.next_action, len(self.model_calls)) == (None, bool(i.model_call))
            assert len(self.tool_calls) == len(i.in_flight)
            events = [x for x in self.runner.run(self.h.log()) if x["type"] == "event"]
            assert [record["event"]["id"] for record in events] == self.sent

    def teardown(self):
        self.runner.run(self.h._engine.close())
        self.runner.close()


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=120,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
