"""Lead an agent through a plan, one judged step at a time."""

from itertools import takewhile
from typing import Literal

import msgspec
from msgspec.structs import replace

from wakeloop import Agent, Hook, Message, Patch, State
from wakeloop.models import Model

from .._options import as_model, check_count
from .._text import digest, shortened
from ._roles import LONGEST_RESULT, briefing, compress, evaluate, plan

_NAME = "plan_execute_monitor"
_LONGEST_BACKGROUND = 8000


class _Progress(msgspec.Struct, frozen=True):
    """What `ext` holds. There is a result for each step that is done."""

    run: int
    task: str
    steps: list[str]
    results: list[str] = []
    retries: int = 0
    replanned: bool = False
    status: Literal["working", "done", "failed", "stopped"] = "working"

    @property
    def step(self) -> str:
        return self.steps[len(self.results)]

    @property
    def title(self) -> str:
        return f"step {len(self.results) + 1} of {len(self.steps)}"

    @property
    def so_far(self) -> str:
        done = zip(self.steps, self.results, strict=False)
        return "\n\n".join(f"Done: {step}\nResult: {result}" for step, result in done)


def plan_execute_monitor(
    *,
    planner: str | Model | None = None,
    monitor: str | Model | None = None,
    compressor: str | Model | None = None,
    max_retries: int = 2,
) -> list[Hook]:
    """Plan each task, give the agent the steps in turn, and have each answer judged.

    A step that fails is tried again with the feedback. When its retries are spent, the rest of the
    task is planned anew, once; the next time, the run stops.

    Args:
        planner: Answers `{"plan": [steps]}`. By default the agent's model.
        monitor: Answers `{"success": bool, "feedback": str}`. By default the agent's model.
        compressor: Shortens each result for the steps after it. Without one, long results are cut.
        max_retries: How often a step is tried again.
    """
    check_count(f"{_NAME}(max_retries=)", max_retries, least=0)
    given = {"planner": planner, "monitor": monitor, "compressor": compressor}
    models = [as_model(f"{_NAME}({role}=)", model) for role, model in given.items()]

    async def begin(s: State) -> Patch | None:
        if s.turn or _progress(s) or not (task := _task(s)):
            return None
        steps = await plan(task, context=_background(s), model=planner)
        return _next_step(_Progress(s.run_number, task, steps))

    async def judge(s: State) -> Patch | None:
        if not (progress := _progress(s)) or progress.status != "working" or not s.result:
            return None
        if s.outcome == "stopped":
            return Patch(ext=_saved(replace(progress, status="stopped")))
        if s.next_action != "rest":  # an earlier gate has sent the agent back to work
            return None
        verdict = await evaluate(progress.step, s.result.text, model=monitor)
        if verdict["success"]:
            return await advance(progress, s.result.text)
        return await recover(s, progress, shortened(verdict["feedback"], LONGEST_RESULT))

    async def advance(progress: _Progress, result: str) -> Patch:
        is_last = len(progress.results) + 1 == len(progress.steps)
        if compressor and not is_last:
            result = await compress(result, model=compressor)
        results = [*progress.results, shortened(result, LONGEST_RESULT)]
        progress = replace(progress, results=results, retries=0)
        if is_last:
            return Patch(ext=_saved(replace(progress, status="done")), reason="the plan is done")
        return _next_step(progress)

    async def recover(s: State, progress: _Progress, feedback: str) -> Patch:
        if progress.retries < max_retries:
            return _next_step(replace(progress, retries=progress.retries + 1), feedback)
        if progress.replanned:
            reason = f"{progress.title} keeps failing, in the second plan too: {feedback}"
            return Patch(ext=_saved(replace(progress, status="failed")), stop=True, reason=reason)
        setback = f"This step keeps failing: {progress.step}\nFeedback: {feedback}"
        context = "\n\n".join(filter(None, [_tools(s), progress.so_far, setback]))
        rest = await plan(progress.task, context=context, model=planner)
        steps = progress.steps[: len(progress.results)] + rest
        return _next_step(replace(progress, steps=steps, retries=0, replanned=True), feedback)

    def check(_: Agent) -> None:
        for model in filter(None, models):
            model.check()

    return [
        Hook(begin, name=_NAME, before="model", check=check),
        Hook(judge, name=_NAME, before="rest"),
    ]


def _progress(s: State) -> _Progress | None:
    """This run's. What an earlier task left in `ext` does not count."""
    saved = s.ext.get(_NAME)
    return msgspec.convert(saved, _Progress) if saved and saved["run"] == s.run_number else None


def _saved(progress: _Progress) -> dict[str, object]:
    return {_NAME: msgspec.to_builtins(progress)}


def _next_step(progress: _Progress, feedback: str | None = None) -> Patch:
    """The step and the note of it go in one commit, so a restart finds both or neither."""
    text = f"Do only {progress.title}, and answer with its result: {progress.step}"
    if feedback is not None:
        text = f"The last attempt was not accepted. {feedback}\n\n{text}"
    return Patch(
        inject=Message("user", content=briefing(text, progress.so_far), hidden=True),
        ext=_saved(progress),
        stop=False,
        reason=progress.title + (f", retry {progress.retries}" if progress.retries else ""),
    )


def _unanswered(s: State) -> list[Message]:
    return list(takewhile(lambda message: message.role == "user", reversed(s.messages)))[::-1]


def _task(s: State) -> str:
    asked = _unanswered(s)
    visible = [message for message in asked if not message.hidden]
    return "\n\n".join(message.text for message in visible or asked).strip()


def _background(s: State) -> str:
    """What a planner needs for a task such as "now do the same for the other one"."""
    asked = _unanswered(s)
    earlier = [*s.messages[: -len(asked)], *(message for message in asked if message.hidden)]
    return "\n\n".join(filter(None, [_tools(s), digest(earlier, _LONGEST_BACKGROUND)]))


def _tools(s: State) -> str:
    return "\n".join(f"The agent has the tool {t.name}: {t.description}" for t in s.tools)
