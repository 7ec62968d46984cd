"""A summary in words and rows, which the terminal and the page both show."""

from collections import Counter
from collections.abc import Iterator
from textwrap import shorten

from .report import Judged, Summary, Totals


def cost(usd: float, unpriced_tokens: int = 0) -> str:
    dollars = f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.4f}"
    unpriced = f"{unpriced_tokens:,} unpriced tokens"
    return dollars if not unpriced_tokens else f"{dollars} + {unpriced}" if usd else unpriced


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def headline(s: Summary) -> str:
    played = f"{s.played:,}" if s.played == s.picked else f"{s.played:,} of {s.picked:,}"
    if not s.picked:
        return "No recorded run was found. Check --agent, --since and --score."
    if not s.played:
        return f"None of {s.picked:,} run(s) was played."
    if not s.changed:
        return f"No difference in {played} run(s)."
    return f"Played {played} run(s), and {s.changed:,} differ: {_counted(s.differences)}."


def rows(s: Summary) -> list[list[str]]:
    """Each has a name, and then its old and its new value."""
    outcomes = sorted(s.old.outcomes + s.new.outcomes)

    def column(totals: Totals) -> list[str]:
        counts = [*(totals.outcomes[each] for each in outcomes), totals.calls, totals.turns]
        return [*(f"{count:,}" for count in counts), cost(totals.usd, totals.unpriced_tokens)]

    names = [*outcomes, "calls", "turns", "cost"]
    return list(map(list, zip(names, column(s.old), column(s.new), strict=True)))


def verdicts(judged: Judged) -> str:
    models = ", ".join(judged.model_labelled)
    text = f"Judge (model-labelled, by {models}): " if models else "Judge: "
    text += f"the new side has {judged.wins:,} win(s), {judged.losses:,} loss(es)"
    text += f" and {judged.ties:,} tie(s)"
    text += f"; {judged.unjudged:,} not judged." if judged.unjudged else "."
    if judged.interval:
        low, high = judged.interval
        text += f" It wins {judged.win_rate:.0%} of those decided"
        text += f" (95% interval: {low:.0%} to {high:.0%})"
        text += ", which may be chance." if low <= 0.5 <= high else "."
    return text


def remarks(s: Summary) -> Iterator[str]:
    if s.stopped_at:
        yield (
            f"Runs stopped at calls that the record does not have: {_counted(s.stopped_at)}. "
            "Their turns and cost end there. Give those tools stand-ins with --tools."
        )
    if s.stood_in:
        yield f"Stand-ins answered calls that the record does not have: {_counted(s.stood_in)}."
    for name, error in s.stand_in_errors.items():
        yield f"The stand-in for {name} gave an error: {shorten(error, 300)}"
    yield from s.notes
    spent = f"Spent {cost(s.spent.usd, s.spent.unpriced_tokens)} on {s.spent.turns:,} model call(s)"
    yield spent + (f", and reused {s.reused.turns:,} cached answer(s)." if s.reused.turns else ".")
    if s.stopped:
        yield f"The eval is incomplete. {s.stopped} Run it again to go on from the cache."
