"""What the hooks of one change ask the run to do, and which of them wins."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from . import notices
from . import records as r
from .draft import Draft
from .fold import due_in
from .messages import Message
from .state import Action, Failure, RunResult
from .trim import repaired_for, transcript_diff, trim

OPERATOR = "operator"
MAX_HANDLED_ERRORS = 5


class Controls:
    """Applies patches to a draft at once, and their controls when `resolve` is called.

    The order is: pause, stop=True, restart, interrupt, stop=False.
    """

    stopped: str | None = None  # why, once the run is certain to rest as stopped
    stopped_by: Failure | None = None  # the model's error, with `stops_on_error`
    _added = False  # whether a message was added that wakes an instance
    _has_error = False
    _keep_open = False
    _prompt = r.Restarted(())  # what this change has set for the run

    def __init__(self, draft: Draft, stops_on_error: bool = False) -> None:
        self.draft = draft
        self._stops_on_error = stops_on_error
        self._asked: list[r.Patched] = []
        self._fresh: list[Message] = []  # the transcript, should a restart win

    def heed_change(self) -> None:
        """Take in what the draft's change asks for by itself."""
        change = self.draft.instance.change
        self._added = change.kind == "message"
        self._has_error = change.kind == "error"
        if change.kind == "control":
            asked = r.Patched(
                OPERATOR,
                getattr(self.draft.records[0], "reason", None),
                stop=True if change.name == "stop" else None,
                restart=change.name == "restart",
                interrupt=change.name == "interrupt",
                pause=change.name == "pause" and not self.draft.base.held,
            )
            self._asked.append(asked)
            self._fresh = [change.message] if asked.restart and change.message else []
        for patch in self.draft.instance.patches:
            self._heed(patch, patch)

    def patch(self, whole: r.Patched) -> None:
        """Apply a checked patch whose values are whole, not differences."""
        trimmed = trim(self.draft, whole)
        self._heed(whole, trimmed)
        if not trimmed.is_empty:
            self.draft.add(trimmed)

    def _heed(self, whole: r.Patched, trimmed: r.Patched) -> None:
        self._asked.append(trimmed)
        added = [*self._appended(trimmed), *trimmed.inject]
        self._added |= any(m.role == "user" or m.tool_calls for m in added)
        if whole.restart:
            messages = [piece for piece in whole.rewrite or () if isinstance(piece, Message)]
            self._fresh = [*messages, *whole.inject]
        else:
            self._fresh += added
        for name in ("system", "tools", "model"):
            if (value := getattr(whole, name)) is not None:
                self._prompt = replace(self._prompt, **{name: value})

    def _appended(self, patch: r.Patched) -> list[Message]:
        """What a rewrite puts after the old transcript's last message."""
        appended: list[Message] = []
        for piece in reversed(patch.rewrite or ()):
            if not isinstance(piece, Message):
                return appended if piece[1] == len(self.draft.instance.messages) else []
            appended.insert(0, piece)
        return []

    def resolve(self, gated: Action = "tool") -> None:
        """A `wait` holds back only the action whose gates have just run."""
        if self._asked or self._added or self._has_error:
            self._resolve(gated)

    def _resolve(self, gated: Action) -> None:
        draft, asked = self.draft, self._asked

        def first(wants: Callable[[r.Patched], object]) -> r.Patched | None:
            return next(filter(wants, asked), None)

        pause, stop = first(lambda p: p.pause), first(lambda p: p.stop)
        restart, interrupt = first(lambda p: p.restart), first(lambda p: p.interrupt)
        keep = first(lambda p: p.stop is False)
        was_in_run = draft.instance.in_run
        wakes = self._added or bool(keep or restart)
        self._keep_open |= bool(keep)

        if self.stopped:
            self._cancel(self.stopped)  # no rest gate revives a stopped run, or starts a call in it
        elif stop and not pause:
            self.stop(stop.reason or f"stopped by {stop.hook}")
        elif restart and not pause:
            self._restart(restart)
        elif interrupt and was_in_run and not pause:
            self._interrupt(interrupt)
        elif wakes and not was_in_run:
            draft.add(r.RunStarted(draft.instance.run_number + 1))

        if pause:
            draft.add(r.Paused(pause.reason or f"paused by {pause.hook}"))
        elif self._has_error and not (self.stopped or restart):
            self._fail_unless(bool(keep))
        if not self.stopped and not restart:
            self._hold_back(gated, max((patch.wait or 0 for patch in asked), default=0))

        i = draft.instance
        idle: dict[str, object] = {} if was_in_run else {"interrupt": False}
        if (stop and not (was_in_run or wakes)) or (
            keep and was_in_run and not (stop or self._has_error or i.kept_open)
        ):
            idle["stop"] = None
        self._forget(asked, idle)
        self._asked, self._added, self._has_error = [], False, False

    def stop(self, why: str) -> None:
        self._cancel(why)
        if self.draft.instance.in_run:
            self.stopped = why

    def _cancel(self, why: str | None) -> None:
        # Closing calls lets queued messages in, and those may open calls of their own.
        while (i := self.draft.instance).model_call or i.calls or i.running:
            results = (notices.cancelled(call, why) for call in (*i.running, *i.calls))
            self.draft.add(r.Cancelled(tuple(results)))

    def _restart(self, patch: r.Patched) -> None:
        draft = self.draft
        was_open = {call.id for call in (*draft.instance.calls, *draft.instance.running)}
        self._cancel(patch.reason)
        # A call that was just cancelled keeps that result, if the new transcript keeps the call.
        cancellations = [m for m in draft.instance.messages if m.tool_call_id in was_open]
        messages = repaired_for(draft, [*self._fresh, *cancellations])
        draft.add(replace(self._prompt, rewrite=transcript_diff(draft.instance.messages, messages)))
        draft.add(r.RunStarted(draft.instance.run_number + 1))
        if draft.instance.next_action == "rest" and not self._keep_open:
            self.stopped = patch.reason or f"restarted by {patch.hook} with nothing to answer"

    def _interrupt(self, patch: r.Patched) -> None:
        news = self._added or any(m.role == "user" for m in self.draft.instance.queued)
        self._cancel(patch.reason)
        # An operator who interrupts an answer does not want the same question put again.
        if not news and (patch.hook == OPERATOR or not _unanswered(self.draft.instance.messages)):
            self.stopped = patch.reason or f"interrupted by {patch.hook}"

    def _fail_unless(self, handled: bool) -> None:
        i = self.draft.instance
        if i.change.error and (not handled or i.attempts.errors > MAX_HANDLED_ERRORS):
            if self._stops_on_error:
                self.stopped, self.stopped_by = i.change.error.message, i.change.error
            else:
                self.draft.add(r.Failed(i.change.error))

    def _hold_back(self, gated: Action, wait: float) -> None:
        action = self.draft.instance.next_action
        if action == gated and wait:
            self.draft.add(r.Postponed(due_in(self.draft.instance, wait), tools=action == "tool"))
        elif action == "rest" and self._keep_open:
            self.draft.add(r.KeptOpen())

    def _forget(self, asked: list[r.Patched], idle: dict[str, object]) -> None:
        """Take controls that had nothing to act on out of the log. The fold ignores controls."""
        if idle:
            self.draft.records[:] = [
                replace(record, **idle) if any(record is patch for patch in asked) else record
                for record in self.draft.records
            ]

    def ending(self) -> r.Rested:
        """The record that would end the run now."""
        i = self.draft.instance
        if i.finish and not self.stopped:
            return r.Rested("finished", replace(i.finish, turns=i.turn))
        answers = (m for m in reversed(i.messages) if m.role == "assistant")
        answered = i.turn or (i.messages and i.messages[-1].role == "assistant")
        answer = next(answers, None) if answered and not i.silent else None
        result = RunResult(text=answer.text if answer else "", turns=i.turn)
        return r.Rested("stopped" if self.stopped else "answered", result, self.stopped)


def _unanswered(messages: Sequence[Message]) -> bool:
    return next((m.role for m in reversed(messages) if m.role != "tool"), None) == "user"
