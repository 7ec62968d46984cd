"""What commits cost, by prompt, model and app version, for `Hook(tracks_cost=)`."""

from collections.abc import Iterable, Iterator

from .._core import records as r
from .._core.variant import variant_of
from .._store.journal import Step


def cost_totals(steps: Iterable[Step], version: str) -> Iterator[tuple[str, dict[str, float]]]:
    """A fork is an experiment, and is left out."""
    for before, commit, i, _ in steps:
        if i.forked_from or i.dry:
            continue
        for record in commit.records:
            amounts: dict[str, float] = {}
            if (usage := r.usage_of(record)) and (usage.usd or usage.unpriced_tokens):
                amounts |= {"usd": usage.usd, "unpriced_tokens": usage.unpriced_tokens}
            if isinstance(record, r.Responded) and before.turn == 0:
                amounts["runs"] = 1
            elif isinstance(record, r.ModelCalled) and before.variant is None:
                amounts["instances"] = 1
            if amounts:
                # An answer or a sub-agent's cost belongs to the call before this commit.
                is_now = isinstance(record, r.ModelCalled | r.Completed)
                variant = i.variant if is_now else before.variant
                yield (variant or variant_of(i.definition.system, i.model, version)).id, amounts
