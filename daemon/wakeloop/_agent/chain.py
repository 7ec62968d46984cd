"""Run an agent's hooks and gates on a draft, and begin what comes next."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from .. import _usercode as usercode
from .._config import Limits
from .._core import records as r
from .._core.controls import Controls
from .._core.draft import Draft, Mark
from .._core.errors import MaxTurnsError, ModelError, WakeloopError
from .._core.instance import Instance
from .._core.messages import Message, ToolCall
from .._core.patch import Deny
from .._core.state import Action, Failure, State
from .._core.values import same
from .._store.base import Queries
from .._store.search import LARGEST_VALUE
from .children import start_subagent, why_child_stops
from .compiled import CompiledAgent
from .hooks import Hook
from .output import Unusable
from .patches import InvalidPatch, check_patch
from .scope import Recorded, Scope, running

log = logging.getLogger("wakeloop")

SLOW_HOOK_SECONDS = 0.1
MAX_TOOL_PASSES = 3
MAX_SWITCHES = 10
MAX_OWN_RUNS = 100
REFUSED = "the edited arguments were refused."
OUT_OF_TURNS = "max_turns was reached"

HookRan = Callable[[Instance, str, float], None]
MayAct = Callable[[Action], Awaitable[bool]]


class Failing(Exception):
    """The hooks of a change cannot go on."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _over_limit(message: str) -> Failing:
    return Failing(Failure(kind="limit", message=message))


def _gave_out(controls: Controls) -> WakeloopError | None:
    """Why the model can give no answer, if that is why the run is stopping."""
    if failure := controls.stopped_by:
        return ModelError(failure.message, kind=failure.kind)
    return MaxTurnsError(OUT_OF_TURNS) if controls.stopped == OUT_OF_TURNS else None


class Chain:
    """One commit's worth of hooks."""

    before_action: Mark
    has_acted = False  # on the word of `may_act`, and so it can be taken back
    _typed: r.Rested | None = None  # the ending, once its output has been checked
    _screened: Sequence[ToolCall] = ()  # the calls as every tool gate saw them
    _announced: Sequence[ToolCall] = ()  # the held calls that the hold gates have seen

    def __init__(
        self,
        compiled: CompiledAgent,
        store: Queries | Recorded,
        draft: Draft,
        hook_ran: HookRan | None = None,
    ) -> None:
        self._hook_ran = hook_ran
        self._compiled, self._store, self._draft = compiled, store, draft
        self._hooks = compiled.hooks(draft.instance.lineage)
        self._output = output = compiled.agent._output
        self._controls = Controls(draft, bool(output and output.fallback))

    async def run(self, changed: bool, patches: Sequence[r.Patched], may_act: MayAct) -> None:
        """`patches` came with the change, from a tool. If a hook fails, only those are kept."""
        draft, controls = self._draft, self._controls
        edited = changed and type(first := draft.records[0]) is r.Controlled and _edit(draft, first)
        if edited and edited.call and (why := complaint_about(self._compiled, edited.call)):
            return self._refuse(edited, why)
        if changed:
            controls.heed_change()
        for patch in patches:
            controls.patch(patch)
        self.before_action = unpatched = draft.mark()
        try:
            if changed:
                if draft.instance.ext is not draft.base.ext or draft.base.undo:
                    self._check_ext()
                accounts: set[str] = set()
                await self._fire(self._hooks[None], accounts)
                if accounts or draft.instance.own_accounts or self._compiled.agent.index:
                    self._after_plain_hooks(tuple(sorted(accounts)))
                if draft.instance.calls:
                    await self._screen_calls()
                if edited and (why := _denial_of(draft, edited)):
                    return self._refuse(edited, why)
            self._resolve()
            if draft.instance.lineage and (why := why_child_stops(draft, self._compiled)):
                controls.stop(why)
            self.before_action = draft.mark()
            await self._advance(may_act)
        except Failing as failed:
            self.has_acted = False
            draft.rewind(unpatched)
            draft.add(r.Failed(failed.failure, unfinished=draft.instance.undo is not None))

    def _after_plain_hooks(self, accounts: tuple[str, ...]) -> None:
        draft = self._draft
        if accounts != draft.instance.own_accounts:
            draft.add(r.Charging(accounts))
        for name in self._compiled.agent.index:
            if draft.instance.ext_bytes.get(name, 0) - len(name) > LARGEST_VALUE:
                self._compiled.warn_once(
                    f"large {name}",
                    f"no search by ext.{name} finds {draft.instance.key!r}, nor any other whose "
                    f"value is over {LARGEST_VALUE // 1024} KiB. Index a smaller key.",
                )

    def _refuse(self, approval: r.Controlled, why: str) -> None:
        """Take an edited approval back, so that its call stays held."""
        draft = self._draft
        undone = draft.records[:]
        draft.records.clear()
        draft.rewind(Draft(draft.base, draft.instance.now).mark())
        draft.add(r.Ignored(f"{REFUSED} {why}", approval))
        for record in undone:
            if r.usage_of(record) or isinstance(record, r.Read | r.SharedUse | r.Defined):
                draft.add(record)

    async def _advance(self, may_act: MayAct) -> None:
        draft, controls = self._draft, self._controls
        for _ in range(MAX_SWITCHES + 1):
            action, run = self._next(), draft.instance.run_number
            if action is None or not (controls.stopped or await may_act(action)):
                return None
            self.has_acted |= not controls.stopped
            if action == "rest" and not await self._check_output():
                continue
            i = draft.instance
            if action == "model" and i.definition.context and not i.introduced:
                draft.add(r.Introduced(Message("user", content=i.definition.context, hidden=True)))
            if action != "tool":
                await self._fire(self._hooks[action])
            elif i.calls is not self._screened or self._hooks["hold"]:
                await self._screen_calls()
            was_paused = draft.instance.paused
            self._resolve(action)
            is_out_of_turns = draft.instance.turn >= self._compiled.agent.max_turns
            if action == "model" and is_out_of_turns and self._next() == action:
                controls.stop(OUT_OF_TURNS)
            if action == "rest" and draft.instance.paused != was_paused:
                self._rest_if_done()
            elif self._next() == action and draft.instance.run_number == run:
                return self._begin(action)
        raise _over_limit(
            f"The gates changed what comes next {MAX_SWITCHES} times in a row. "
            "Look for two gates that undo each other."
        )

    def _next(self) -> Action | None:
        i = self._draft.instance
        return "rest" if self._controls.stopped and i.in_run else i.next_action

    async def _check_output(self) -> bool:
        """Give the ending its data, or send the answer back to the model and return False."""
        i, controls, self._typed = self._draft.instance, self._controls, None
        if self._output is None:
            return True
        try:
            verdict = await self._output.conclude(
                controls.ending(),
                error=_gave_out(controls),
                expected=not self._compiled.is_task(i.setup),
                corrections=i.corrections,
                timeout=self._compiled.limits.hook_seconds,
            )
        except Unusable as unusable:
            raise Failing(unusable.failure) from None
        if isinstance(verdict, r.Corrected):
            self._draft.add(verdict)
            return False
        self._typed = verdict
        return True

    def _ending(self) -> r.Rested:
        ending = self._controls.ending()
        if ending.outcome == "answered" and self._draft.instance.silent and not self._typed:
            return replace(ending, outcome="stopped", reason="the model's answer was empty")
        vetoed = ending.outcome == "stopped" and not _gave_out(self._controls)
        return ending if vetoed or self._typed is None else self._typed

    def _rest_if_done(self) -> None:
        """A rest gate that pauses does not undo the ending, or each resume would pause again."""
        if (
            self._controls.stopped
            or replace(self._draft.instance, paused=None).next_action == "rest"
        ):
            self._begin("rest")

    def _begin(self, action: Action) -> None:
        draft = self._draft
        if action == "model":
            draft.add(r.ModelCalled(draft.instance.model, self._compiled.version_name))
        elif action == "rest":
            draft.add(self._ending())
        else:
            for call in draft.instance.calls:
                if call.state != "held":
                    draft.add(r.ToolStarted(call.id, call.name))
                    if self._compiled.agent.agents:
                        start_subagent(draft, self._compiled, draft.instance.running[-1])

    async def _screen_calls(self) -> None:
        """Run the tool gates, and then the hold gates if that leaves a call newly held."""
        draft = self._draft
        for _ in range(MAX_TOOL_PASSES + 1):
            await self._run_tool_gates()
            if not self._hooks["hold"]:
                return
            held = [c for c in draft.instance.calls if c.state == "held"]
            announced = set(map(id, self._announced))
            if all(c.since <= draft.base.seq or id(c) in announced for c in held):
                return
            self._announced = held
            await self._fire(self._hooks["hold"])
        raise _over_limit("A hold gate keeps rewriting a held call. Do that in a tool gate.")

    async def _run_tool_gates(self) -> None:
        """Until all have seen each call in the form that it is left in."""
        gates = self._hooks["tool"]
        for _ in range(MAX_TOOL_PASSES):
            if not gates or self._all_in(self._screened):
                return
            seen = []
            for gate in gates:
                seen.append(self._draft.instance.calls)
                await self._fire([gate])
            self._screened = seen[0] if all(map(self._all_in, seen)) else ()
        if not self._all_in(self._screened):
            raise _over_limit(
                f"The tool gates ({', '.join(gate.name for gate in gates)}) still rewrote a call "
                f"on pass {MAX_TOOL_PASSES}. A gate must leave alone a call that it has rewritten."
            )

    def _all_in(self, seen: Sequence[ToolCall]) -> bool:
        calls = self._draft.instance.calls
        if calls is seen:  # as it is unless a gate has ruled
            return True
        if not seen:
            return not calls
        forms = {call.id: (call.name, call.args) for call in seen}
        return all(same(forms.get(call.id), (call.name, call.args)) for call in calls)

    def _resolve(self, gated: Action = "tool") -> None:
        self._controls.resolve(gated)
        if len(self._draft.instance.own_runs) > MAX_OWN_RUNS:
            raise _over_limit(
                f"More than {MAX_OWN_RUNS} runs began in a minute with no input from outside. "
                "Look for a hook or timer that restarts the instance without end."
            )

    def _check_ext(self) -> None:
        i, limits = self._draft.instance, self._compiled.limits
        if i.ext_size > limits.ext_bytes and i.undo and i.ext_size > i.undo.ext_size:
            raise _over_limit(
                f"This change takes ext to {i.ext_size} bytes ({limits.cite('ext_bytes')}). "
                "Raise the limit and resume, or set the change aside with resume --skip."
            )

    async def _fire(self, hooks: Sequence[Hook], accounts: set[str] | None = None) -> None:
        draft, compiled = self._draft, self._compiled
        for hook in hooks:
            i, state = draft.instance, self._view_at_rest() if hook.before == "rest" else draft.view
            scope = Scope(hook.name, compiled, self._store, i, draft.usage, draft.records, accounts)
            timeout, who = hook.timeout or compiled.limits.hook_seconds, f"The hook {hook.name!r}"
            began, outer = time.perf_counter(), running.set(scope)
            try:
                try:
                    returned = usercode.begin(hook.function, state, name=who)
                    took = time.perf_counter() - began
                    if took > SLOW_HOOK_SECONDS or took > timeout:
                        compiled.note_blocking(hook, took)
                    if returned is not None and inspect.isawaitable(returned):
                        returned = await usercode.finish(returned, timeout, who)
                    elif took > timeout:
                        raise usercode.TimedOut
                finally:
                    running.reset(outer)
                    for record in scope.noted:
                        draft.add(record)
                if returned is not None:
                    may_wait = hook.before in ("model", "tool")
                    self._controls.patch(check_patch(returned, hook.name, compiled, i, may_wait))
            except (usercode.TimedOut, usercode.Raised, InvalidPatch) as fault:
                failure = _failure(hook, fault, compiled.limits)
                if not hook.optional:
                    raise Failing(failure) from None
                log.warning("%s: passed over: %s", i.address, failure)
                draft.add(r.HookErred(failure))
            finally:
                if self._hook_ran:
                    self._hook_ran(i, hook.name, time.perf_counter() - began)

    def _view_at_rest(self) -> State:
        ending = self._ending()
        return replace(
            self._draft.view, outcome=ending.outcome, result=ending.result, reason=ending.reason
        )


def _failure(hook: Hook, fault: Exception, limits: Limits) -> Failure:
    how, traceback = f"returned an invalid patch: {fault}", None
    if isinstance(fault, usercode.Raised):
        how, traceback = f"raised {fault}", usercode.users_traceback(fault.error)
    elif isinstance(fault, usercode.TimedOut):
        fix = "its timeout=" if hook.timeout else limits.cite("hook_seconds")
        how = f"timed out after {hook.timeout or limits.hook_seconds:g} s ({fix})."
    message = f"The hook {hook.name!r} {how}"
    return Failure(kind="hook", message=message, hook=hook.name, traceback=traceback)


def _edit(draft: Draft, control: r.Controlled) -> r.Controlled | None:
    """The control, if it is an approval with other arguments than the held call has."""
    if control.name == "approve" and control.call:
        held = draft.base.open_call(control.call.id)
        return control if held and not same(held.args, control.call.args) else None
    return None


def complaint_about(compiled: CompiledAgent, call: ToolCall) -> str | None:
    """Why these arguments do not fit the tool, if they do not."""
    try:
        if tool := compiled.tools.get(compiled.tool_name(call.name)):
            tool._bind(call.args, None)
    except Exception as error:  # a validator is the user's code
        return f"They do not fit {call.name}: {error}"
    return None


def _denial_of(draft: Draft, approval: r.Controlled) -> str | None:
    for record in draft.records:
        if not (isinstance(record, r.Patched) and approval.call):
            continue
        if isinstance(ruling := record.calls.get(approval.call.id), Deny):
            return f"The hook {record.hook!r} denies them: {ruling.why}"
    return None
