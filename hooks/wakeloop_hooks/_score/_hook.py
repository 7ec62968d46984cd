"""Let what happens later grade an instance's work.

A score keeps one key of `ext`: the `work` that a grade would now be for, the `grades` that can
still be replaced, and the latest `value`. A grade is a piece of work with a value. Under
another instance's `key` they are a fork's copies, and add to no total.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from wakeloop import Agent, Hook, Message, Patch, SetupError, State, Variant

from .._options import Tools, called, check_function, is_among, name_globs
from ._review import review

Value = float | bool | None
Per = Literal["instance", "run", "call"]
Work = Mapping[str, Any]

_LARGEST_VALUE = 1e9
_UNKNOWN = Variant(prompt="unknown", model="unknown", version="unknown")
_UNITS = {"instance": (), "run": ("run",), "call": ("run", "call")}


def score(
    name: str,
    function: Callable[[State], Value | Awaitable[Value]] | None = None,
    *,
    on: Mapping[str, float] | None = None,
    tools: Tools | None = None,
    per: Per = "instance",
) -> list[Hook]:
    """Grade an instance's work by what happens later. `wakeloop stats` gives the totals.

    A grade counts for the prompt, model and app version that did the work, however late it comes.
    An instance that has done no work gets none. `ext["score:NAME"]["value"]` is the latest.

    Args:
        name: Up to 64 letters, digits and `_.-`.
        function: A function of the state, sync or async, that runs at every change. It returns a
            number, True (1) or False (0), or None to leave the grade as it is. If it raises, that
            is logged and the agent goes on.
        on: In place of `function`: the value for each type of event, or glob of types. The first
            match counts. "call.approved", "call.edited" and "call.denied" stand for a person's
            answer to a held call.
        tools: The work is the latest successful call to one of these, or the call that a person
            has just answered. By default it is the model's latest answer.
        per: Whether each "instance", "run" or "call" has one grade, which a later one replaces.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]{1,64}", name)):
        raise SetupError(f"A score's name is up to 64 letters, digits and _.-, not {name!r}.")
    if (function is None) == (on is None):
        raise SetupError(f"score({name!r}) needs either a function of the state or on=.")
    if per not in get_args(Per):
        raise SetupError(f'score(per=) is "instance", "run" or "call", not {per!r}.')
    check_function("score(function=)", function, of="the state")
    globs = [] if tools is None else name_globs("score(tools=)", tools)
    scoring = _Score(name, function or _by_type(on), globs or ["*"] * (per == "call"), per)
    return [
        Hook(
            scoring.note_work,
            name=scoring.key,
            optional=True,
            check=scoring.check,
            tracks_cost=True,
        ),
        Hook(scoring.grade, name=scoring.key, optional=True, watches=globs),
    ]


def _by_type(values: object) -> Callable[[State], Value]:
    if not (isinstance(values, Mapping) and values and all(map(_is_value, values.values()))):
        raise SetupError(
            f'score(on=) gives a number for each type of event, as in {{"ci.passed": 1}}, '
            f"not {values!r}. In TOML, put a type that has a dot in quotes."
        )
    pairs = [(str(glob), value) for glob, value in values.items()]

    def value_for(s: State) -> Value:
        seen, event = review(s), s.event or s.change.event
        kind = f"call.{seen.verdict}" if seen else event and event.type
        return next((value for glob, value in pairs if kind and fnmatchcase(kind, glob)), None)

    return value_for


def _is_value(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= _LARGEST_VALUE


def _work(variant: Variant | None, run: int, call: str | None = None) -> Work:
    v = variant or _UNKNOWN
    return {"prompt": v.prompt, "model": v.model, "version": v.version, "run": run, "call": call}


def _group(work: Work) -> str:
    return Variant(prompt=work["prompt"], model=work["model"], version=work["version"]).id


class _Score:
    def __init__(
        self, name: str, function: Callable[[State], Any], tools: list[str], per: Per
    ) -> None:
        self.key = f"score:{name}"
        self._name, self._function, self._tools, self._per = name, function, tools, per

    def check(self, agent: Agent) -> None:
        names = [hook.name for hook in agent.hooks if hook.before is None]
        if self.key not in names:
            raise SetupError(f"The score {self._name!r} cannot be a gate. Leave out before().")
        if names.count(self.key) > 2:
            raise SetupError(f"It has two scores named {self._name!r}. Rename one.")
        if any(name.startswith("approvals:") for name in names[names.index(self.key) :]):
            raise SetupError(
                f"The score {self._name!r} would miss people's answers. List it after approvals()."
            )

    def note_work(self, s: State) -> Patch | None:
        """No model call begins while a tool call is open, so `s.variant` is what asked for it."""
        change, work = s.change, None
        result = change.message if change.kind == "tool_result" else None
        if not self._tools and change.kind == "response":
            work = _work(s.variant, s.run_number)
        elif result and self._is_work(s, result):
            work = _work(s.variant, s.run_number, result.tool_call_id)
        if self.key not in s.ext:
            work = work or self._earlier_work(s)
            return Patch(ext={self.key: {"value": None, "work": work, "grades": [], "key": s.key}})
        return Patch(ext={self.key: {**s.ext[self.key], "work": work}}) if work else None

    def _earlier_work(self, s: State) -> Work | None:
        """What an instance did before its agent had this score. Its cost was not counted."""
        if not self._tools:
            return _work(None, s.run_number) if s.seq and s.usage.turns else None
        result = next((m for m in reversed(s.messages) if self._is_work(s, m)), None)
        return _work(None, s.run_number, result.tool_call_id) if result else None

    def _is_work(self, s: State, result: Message) -> bool:
        name = result.tool_name
        return bool(name and not result.is_error and is_among(s, name, self._tools))

    def _work_to_grade(self, s: State) -> Work | None:
        seen = review(s)
        call = seen.call if seen else s.change.call
        if call and is_among(s, call.name, self._tools):
            return _work(s.variant, s.run_number, call.id)
        if seen and self._tools:
            return None  # an answer about another tool says nothing of this work
        work: Work | None = s.ext[self.key]["work"]
        return work

    def _unit(self, work: Work) -> tuple[object, ...]:
        """What has one grade."""
        return tuple(work[field] for field in _UNITS[self._per])

    async def grade(self, s: State) -> Patch | None:
        if (work := self._work_to_grade(s)) is None:
            return None
        if (value := await called(self._function, s)) is None:
            return None
        if not _is_value(value):
            raise TypeError(
                f"A score is True, False, None or a number within {_LARGEST_VALUE:g} of zero, "
                f"not {repr(value)[:80]}."
            )
        kept, new = s.ext[self.key], {**work, "value": float(value)}
        grades = {self._unit(grade): grade for grade in kept["grades"]}
        old = grades.pop(self._unit(work), None)
        if old and old["value"] == new["value"]:
            return None  # it stays with the work that earned it

        open_work = [_work(s.variant, s.run_number, call.id) for call in (*s.calls, *s.running)]
        live = {self._unit(each) for each in (*open_work, kept["work"]) if each}
        replaceable = [*(grade for unit, grade in grades.items() if unit in live), new]
        return Patch(
            ext={self.key: {**kept, "value": new["value"], "grades": replaceable}},
            totals=self._totals(old, new) if kept["key"] == s.key else None,
            reason=f"graded {new['value']:g}" + (f" in place of {old['value']:g}" if old else ""),
        )

    def _totals(self, old: Work | None, new: Work) -> dict[str, dict[str, float]]:
        totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for sign, grade in ((-1, old), (1, new)):
            if grade:
                totals[_group(grade)][f"count:{self._name}"] += sign
                totals[_group(grade)][f"sum:{self._name}"] += sign * grade["value"]
        return totals
