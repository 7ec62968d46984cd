"""Count what instances spend, graded or not, under the prompt, model and version that spent it."""

from wakeloop import Hook, Patch, State, Variant

KEY = "scores:counted"
UNKNOWN = Variant()  # for what an instance did before its agent had a score


def group_of(variant: Variant) -> str:
    """The group of totals that `wakeloop stats` shows as a row."""
    return f"scores {variant.prompt} {variant.version} {variant.model}"


def is_fork(s: State) -> bool:
    """A fork is an experiment, and its grades are copies, so it adds to no total."""
    return bool(KEY in s.ext and s.ext[KEY]["key"] != s.key)


def _count(s: State) -> Patch | None:
    if is_fork(s):
        return None
    old = s.ext.get(KEY, {"usd": 0, "unpriced": 0, "run": 0})
    variant, run = s.variant or UNKNOWN, old["run"]
    if KEY not in s.ext and s.usage.turns:
        variant, run, runs = UNKNOWN, s.run_number, s.run_number
    elif s.change.kind in ("response", "error"):
        run, runs = s.run_number, int(s.run_number != run)
    elif s.variant or s.outcome:
        runs = 0
    else:  # what hooks spend before the first model call is counted with that call
        return Patch(ext={KEY: {**old, "key": s.key}})

    usd, unpriced = s.usage.usd, s.usage.unpriced_tokens
    amounts = {
        "usd": max(0, round(usd - old["usd"], 10)),
        "unpriced_tokens": max(0, unpriced - old["unpriced"]),
        "runs": runs,
        "instances": int(runs > 0 and old["run"] == 0),
    }
    counted = {"key": s.key, "usd": usd, "unpriced": unpriced, "run": run}
    return Patch(ext={KEY: counted}, totals={group_of(variant): amounts})


# All the scores of an agent list these same objects, which the engine runs once.
COUNTING = (
    Hook(_count, name=KEY, optional=True),
    Hook(_count, name=KEY, optional=True, before="rest"),
)
