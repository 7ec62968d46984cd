"""Run today's hooks on recorded changes, and say where they would have acted otherwise.

Each commit is replayed from the recorded state before it, except that `ext` is the one that today's
hooks have built up. An `ext` from before a migration is migrated first, as it would be if the
instance woke then. No model or tool is called, and nothing is stored.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from .._agent.catching_up import is_behind, migrate
from .._agent.chain import Chain
from .._agent.compiled import CompiledAgent
from .._agent.scope import Recorded
from .._core import records as r
from .._core.draft import Draft
from .._core.events import INBOX
from .._core.inputs import fires_hooks
from .._core.instance import Address, Instance
from .._core.state import Action, moment
from .._core.values import merged, same
from .._store.journal import Journal, Step
from ..tools import Tool
from .acts import Kind, acts_of
from .runs import whole_patch

Part = Literal["prompt", "model", "tools"]
PARTS: tuple[Part, ...] = get_args(Part)

_FROM_INPUT = (r.Rechecked, r.Finished, r.Defined, r.Renamed, r.Migrated, r.Dry)


class Difference(msgspec.Struct):
    """`after_divergence`: an earlier difference would have changed what was recorded here."""

    agent: str
    key: str
    seq: int
    time: datetime
    kind: Kind
    text: str
    after_divergence: bool
    usd_saved: float = 0.0


class Tested(msgspec.Struct):
    commits: int = 0
    differences: list[Difference] = []
    untested: set[Part] = set()  # what recorded model calls had, and today's would not


async def backtest(
    compiled: CompiledAgent, journal: Journal, address: Address, since: int = 0
) -> Tested:
    tested, diverged = Tested(), False
    own: Instance | None = None  # as today's hooks left it
    stopped: Difference | None = None  # while the recorded run goes on spending
    async for step in journal.history(address):
        if stopped:
            stopped.usd_saved = round(
                stopped.usd_saved + step.after.usage.usd - step.before.usage.usd, 10
            )
            stopped = stopped if step.after.in_run else None
        if step.commit.time < since:
            continue
        tested.commits += 1
        if any(isinstance(record, r.ModelCalled) for record in step.commit.records):
            tested.untested.update(_changed_parts(compiled, step.after))
        before, after = [await _migrated(compiled, i) for i in (step.before, step.after)]
        migrated = Step(before, step.commit, after)
        draft, recorded = await replay_commit(compiled, step, own, before)
        found = list(_compare(migrated, draft, recorded, own))
        for kind, text in found:
            when = moment(step.commit.time)
            tested.differences.append(
                Difference(*address, step.commit.seq, when, kind, text, diverged)
            )
            if kind == "stop" and not diverged and step.after.in_run:
                stopped = tested.differences[-1]
        diverged |= any(kind != "ext" for kind, _ in found)
        own = None if is_behind(draft.instance, compiled) else draft.instance
    return tested


async def _migrated(compiled: CompiledAgent, i: Instance) -> Instance:
    if not (i.seq and is_behind(i, compiled)):
        return i
    await migrate(draft := Draft(i, i.now), compiled)
    return draft.instance


def _changed_parts(compiled: CompiledAgent, i: Instance) -> Iterator[Part]:
    then, now = i.definition, compiled.definition(i.setup, i.parent)
    if (then.system, then.context, then.instruction) != (now.system, now.context, now.instruction):
        yield "prompt"
    if then.model != now.model:
        yield "model"
    # A toolset is not connected, so a tool that only the record has may be one of its own.
    names = {spec.name for spec in now.tools}
    tools = [spec for spec in then.tools if spec.name in names or not compiled.agent.toolsets]
    if {spec.name: spec for spec in tools} != {spec.name: spec for spec in now.tools}:
        yield "tools"


async def replay_commit(
    compiled: CompiledAgent, step: Step, own: Instance | None, migrated: Instance | None = None
) -> tuple[Draft, Recorded]:
    """`migrated` is the recorded state before it, after today's migrations. Without it none run."""
    before, records = step.before, step.commit.records
    has_old_shape = migrated and is_behind(step.after, compiled)
    if own is not None and own.ext is not before.ext and not has_old_shape:
        ext = merged(own.ext, {INBOX: before.ext.get(INBOX)})
        sizes = {**own.ext_bytes, INBOX: before.ext_bytes.get(INBOX, 0)}
        before = replace(before, ext=ext, ext_bytes=sizes)
    draft, recorded = Draft(before, step.commit.time), Recorded(list(records))
    for record in _input_of(records):
        draft.add(record)
    today, defined = compiled.definition(), draft.instance.definition
    if today.renamed_tools != defined.renamed_tools:  # today's rules may have today's names
        draft.instance = replace(
            draft.instance, definition=replace(defined, renamed_tools=today.renamed_tools)
        )
    for spec in draft.instance.tools:  # a toolset is not connected, but a patch may name its tools
        if spec.name not in compiled.tools:
            compiled.tools[spec.name] = Tool(_never_run, name=spec.name)

    if any(isinstance(x, r.Failed) and x.error.kind == "poison" for x in records):
        draft.add(next(x for x in records if isinstance(x, r.Failed)))
        return draft, recorded

    async def may_act(_: Action) -> bool:
        return step.after.next_action is None  # or else an input or a pause came first

    changed = fires_hooks(records[0])
    of_tools = [x for x in records if isinstance(x, r.Patched) and x.hook.startswith("tool:")]
    patches = [whole_patch(draft.instance, patch) for patch in of_tools]
    if migrated and has_old_shape:  # and so has what its input and its tools wrote
        for patch in patches:
            draft.add(r.Patched(hook=patch.hook, ext=patch.ext, append=patch.append))
        patches = [replace(patch, ext={}, append={}) for patch in patches]
        if draft.base.seq or draft.instance.ext.keys() - {INBOX}:
            await migrate(draft, compiled)
            if is_behind(draft.instance, compiled):
                return draft, recorded
        built = {name: own.ext.get(name) for name in _differing(migrated, own)} if own else {}
        draft.add(r.Migrated(compiled.migrations, ext=built))
    await Chain(compiled, recorded, draft).run(changed, patches, may_act)
    return draft, recorded


def _never_run() -> None:
    raise AssertionError("a backtest runs no tool")


def _input_of(records: Sequence[r.Record]) -> Iterator[r.Record]:
    """The records that were there before any hook ran."""
    first = records[0]
    is_input = isinstance(
        first,
        r.ChangeRecord | r.Resumed | r.Skipped | r.Retrying | r.ToolDeferred | r.Ignored | r.Spent
        | r.Sent | r.Withheld | r.SendFailed | r.DeadLetter | r.Forked | r.Repaired | r.Withdrawn,
    )  # fmt: skip
    if is_input or (isinstance(first, r.ToolStarted) and first.rerun):
        yield first
    if isinstance(first, r.Controlled) and first.name == "cancel-tools":
        yield records[1]
    if isinstance(first, r.Skipped):
        yield from (x for x in records[1:2] if isinstance(x, r.Rested))
    for record in records:
        of_tool = isinstance(record, r.Completed) and record.hook.startswith("tool:")
        if of_tool or isinstance(record, _FROM_INPUT):
            yield record


def _compare(
    step: Step, draft: Draft, recorded: Recorded, own: Instance | None
) -> Iterator[tuple[Kind, str]]:
    if recorded.unanswered:
        yield "ask", f"would {recorded.unanswered}, which the log cannot answer"
        return
    renamed = draft.instance.definition.renamed_tools
    then = acts_of(step.commit.records, step.after, renamed)
    now = acts_of(draft.seal()[0].records, draft.instance, renamed)
    new = [act for identity, act in now.items() if identity not in then]
    # What a denial or a stop prevents, and the model call that follows it, are not news.
    decisive = [act for act in new if act.kind not in ("run", "other")]
    yield from ((act.kind, f"would {act.text}") for act in decisive or new)
    if not new:
        yield from (("other", f"would not {then[each].text}") for each in then if each not in now)
    names = _differing(step.after, draft.instance)
    known = _differing(step.before, own) if own else set()
    if then.keys() == now.keys() and names - known:
        yield "ext", f"would keep other values in ext: {', '.join(sorted(names))}"


def _differing(a: Instance, b: Instance) -> set[str]:
    names = (a.ext.keys() | b.ext.keys()) - {INBOX}
    return {name for name in names if not same(a.ext.get(name), b.ext.get(name))}
