"""One run, as recorded and as replayed. A judge gets these, and `--json` prints them."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal

import msgspec

from .._agent.compiled import CompiledAgent
from .._agent.output import FINISH
from .._core import records as r
from .._core.messages import Message
from .._core.state import moment
from .._core.usage import NO_USAGE, Usage
from .._core.values import as_text, same, thaw
from .._engine.dry import acts
from .._history.runs import RecordedCall, RecordedRun
from .matching import Tree
from .replay import Divergence

Aspect = Literal["calls", "sends", "answer", "outcome", "turns"]
Verdict = Literal["win", "loss", "tie"]
Family = Mapping[str, CompiledAgent]

_EARLIER_MESSAGES = 10


class Call(msgspec.Struct):
    agent: str
    name: str
    args: Any
    ran: bool  # it was not denied, and is not still held
    result: str | None
    is_error: bool
    divergence: Divergence | None

    @property
    def signature(self) -> list[Any]:
        """What is compared. A call fails anew if its tool is gone, or has another schema."""
        return [self.agent, self.name, self.args, self.ran, self.is_error]


class Sent(msgspec.Struct):
    to: str
    text: str


class Side(msgspec.Struct):
    """Calls, sends, turns and cost include those of sub-agents."""

    earlier: list[str]  # the last messages before the run
    inputs: list[str]  # the user's and the hooks' messages in it
    calls: list[Call]
    sends: list[Sent]
    answer: str
    data: Any
    outcome: str  # a run's outcome, else the instance's status, or "diverged"
    reason: str | None
    turns: int
    usd: float
    unpriced_tokens: int


class Comparison(msgspec.Struct):
    """`seq` is the commit that began the run. A `verdict` is that of the new side."""

    agent: str
    key: str
    seq: int
    time: datetime
    old: Side
    new: Side
    differences: list[Aspect]
    verdict: Verdict | None = None
    why: str = ""  # the judge's reason, or why there is no verdict
    labelled_by: str | None = None  # the model, if the verdict is model-labelled

    @property
    def acts_alike(self) -> bool:
        return not {"calls", "sends", "outcome"}.intersection(self.differences)


def compare(
    old: Tree, new: Tree, divergences: Mapping[RecordedCall, Divergence], agents: Family
) -> Comparison:
    then, now = _side(old, {}, agents), _side(new, divergences, agents)
    if "stopped" in divergences.values():
        now.outcome, now.reason = "diverged", "the record has no answer to a call"
    aspects = zip(_aspects(then).items(), _aspects(now).values(), strict=True)
    first, (agent, key) = old.run.commits[0], old.run.address
    differences = [aspect for (aspect, was), value in aspects if not same(was, value)]
    return Comparison(
        agents[agent].agent.name, key, first.seq, moment(first.time), then, now, differences
    )


def _aspects(side: Side) -> dict[Aspect, Any]:
    return {
        "calls": [call.signature for call in side.calls],
        "sends": [send.to for send in side.sends],  # their texts may hold ids and times
        "answer": side.answer if side.data is None else side.data,
        "outcome": side.outcome,
        "turns": side.turns,
    }


def _side(tree: Tree, divergences: Mapping[RecordedCall, Divergence], agents: Family) -> Side:
    run, usage = tree.run, _usage(tree)
    ending, i = run.ending, run.after
    return Side(
        earlier=[f"{m.role}: {_text(m)}" for m in run.before.messages[-_EARLIER_MESSAGES:]],
        inputs=list(_inputs(run)),
        calls=list(_calls(tree, divergences, agents)),
        sends=[send for each in tree.runs() for send in _sends(each)],
        answer=ending.result.text if ending else "",
        data=thaw(ending.result.data) if ending else None,
        outcome=ending.outcome if ending else i.status,
        reason=ending.reason if ending else i.status_reason if i.held else None,
        turns=usage.turns,
        usd=usage.usd,
        unpriced_tokens=usage.unpriced_tokens,
    )


def _text(message: Message) -> str:
    calls = (f"{call.name}({as_text(call.args)})" for call in message.tool_calls)
    return " ".join(filter(None, [message.text, *calls]))


def _usage(tree: Tree) -> Usage:
    usage = tree.run.usage
    for call in tree.run.calls:
        if child := tree.children.get(call):
            usage += _usage(child)
        elif call.answers:  # a sub-agent whose log is gone has left its usage here
            usage += r.usage_of(call.answers[-1].records[0]) or NO_USAGE
    return usage


def _inputs(run: RecordedRun) -> Iterator[str]:
    for record in (record for commit in run.commits for record in commit.records):
        if isinstance(record, r.MessageReceived):
            yield record.message.text
        elif isinstance(record, r.Patched):
            yield from (message.text for message in record.inject if message.role == "user")


def _calls(
    tree: Tree, divergences: Mapping[RecordedCall, Divergence], agents: Family
) -> Iterator[Call]:
    agent = tree.run.address.agent
    compiled = agents.get(agent)  # the app may have dropped a sub-agent
    has_own_finish = compiled and acts(compiled, compiled.tools[FINISH])
    for call in tree.run.calls:
        made, result = call.ran or call.asked, call.result
        if made.name != FINISH or has_own_finish:  # the engine's has the answer as its argument
            yield Call(
                compiled.agent.name if compiled else agent,
                compiled.tool_name(made.name) if compiled else made.name,
                thaw(made.args),
                call.ran is not None,
                result.text if result else None,
                bool(result and result.is_error),
                divergences.get(call),
            )
        if child := tree.children.get(call):
            yield from _calls(child, divergences, agents)


def _sends(run: RecordedRun) -> Iterator[Sent]:
    for record in (record for commit in run.commits for record in commit.records):
        for send in record.emit if isinstance(record, r.Patched) else ():
            text = (send.event.text or as_text(send.event.data)) if send.event else ""
            yield Sent(send.url or send.tool or send.agent or "", text)
