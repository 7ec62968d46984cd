"""Hold an agent that goes round in circles for a person to look at."""

import hashlib
import json
from typing import Any

from wakeloop import Hook, Message, Patch, State, ToolCall

from ._options import as_seconds, check_count
from ._text import shortened

_REMEMBERED_RESULTS = 50
_RESULTS = "loop_breaker_results"  # a key of its own, so that each result logs only its digest


def loop_breaker(
    runs: int = 20,
    per: str | float = "1h",
    repeats: int = 5,
    *,
    long_runs: int | None = None,
    long_per: str | float = "1d",
) -> list[Hook]:
    """Pause before the next model call, saying what repeated. A resume starts the counts afresh.

    Args:
        runs: How many runs may begin within `per`.
        per: Such as "1h" or "30m", or seconds.
        repeats: How often the same call may give the same result in one run.
        long_runs: How many runs may begin within `long_per`, which catches a slow loop. By default
            40, or twice what `runs` allows in `per` or in an hour, if that is more.
        long_per: The second, longer window.
    """
    check_count("loop_breaker(runs=)", runs, least=1)
    check_count("loop_breaker(repeats=)", repeats, least=2)
    window = as_seconds("loop_breaker(per=)", per)
    long_window = as_seconds("loop_breaker(long_per=)", long_per)
    if long_runs is None:
        long_runs = max(40, round(2 * runs * max(1, 3600 / window)))
    check_count("loop_breaker(long_runs=)", long_runs, least=1)
    limits = [(runs, window, per), (long_runs, long_window, long_per)]
    remembered = max(window, long_window)

    def count_results(s: State) -> Patch | None:
        change, seen = s.change, _seen(s)
        if change.kind == "control" and change.name == "resume":
            return Patch(ext={"loop_breaker": None, _RESULTS: None})
        if not (change.kind == "tool_result" and change.call and change.message):
            return None
        digest = _digest(change.call, change.message)
        stored, most = s.ext.get(_RESULTS, ()), max(_REMEMBERED_RESULTS, repeats)
        # An instance from an earlier release may have results in `seen`.
        results = [*seen.get("results", ()), *stored, digest][-most:]
        if results.count(digest) >= repeats:
            call = shortened(f"{change.call.name}({json.dumps(change.call.args)})", 200)
            seen["repeated"] = f"{call} gave the same result {repeats} times"
        if len(stored) >= 2 * most:
            return Patch(ext={"loop_breaker": seen, _RESULTS: results})
        return Patch(ext={"loop_breaker": seen or None}, append={_RESULTS: [digest]})

    def gate(s: State) -> Patch | None:
        seen, now = _seen(s), s.now.timestamp()
        ext: dict[str, Any] = {}
        if seen.get("run") != s.run_number:
            ext[_RESULTS] = None
            recent = [time for time in seen.get("starts", ()) if time > now - remembered]
            seen = {"run": s.run_number, "starts": [*recent, now]}
        why = seen.get("repeated")
        for most, seconds, written in limits:
            # Measured from this run's start, so that only a resume ends the pause.
            began = sum(time > seen["starts"][-1] - seconds for time in seen["starts"])
            if began > most:
                why = f"{began} runs began within {written}, the last on {_cause(s)}"
                break
        return Patch(ext={**ext, "loop_breaker": seen}, pause=bool(why), reason=why)

    return [
        Hook(count_results, name="loop_breaker"),
        Hook(gate, name="loop_breaker", before="model"),
    ]


def _seen(s: State) -> dict[str, Any]:
    return dict(s.ext.get("loop_breaker", {}))


def _digest(call: ToolCall, result: Message) -> str:
    text = json.dumps([call.name, call.args, result.content], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _cause(s: State) -> str:
    if s.event:
        return shortened(f"the event {s.event.source} {s.event.type}", 200)
    return f"a {s.change.kind}"
