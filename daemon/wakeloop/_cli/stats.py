"""The command that compares prompts, models and versions by their scores and cost."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated

from cyclopts import Parameter

from .options import REMOTE, Remote
from .render import Json
from .terminal import Piece, one_line, say, say_json, say_table


async def stats(
    agent: Annotated[str | None, Parameter(help="Only this agent.")] = None,
    /,
    *,
    by: Annotated[str, Parameter(help="What splits the rows.")] = "prompt,model,version",
    limit: Annotated[int, Parameter(help="The most rows of each agent.")] = 100,
    remote: Remote = REMOTE,
) -> None:
    """Give each score with its count and cost, by prompt, model and app version.

    Example: `wakeloop stats fixer --by version`
    """
    async with remote.client() as client:
        found = await client.stats(agent, by=by, limit=limit)
    if remote.json:
        return say_json(found)
    for name, rows in groupby(found["rows"], lambda row: row["agent"]):
        say((name, "bold"))
        _say_rows(list(rows))
        say()
    if found["totals"]:
        say_table(["AGENT", "TOTALS", "SUMS"], [*map(_total, found["totals"])])
    if found["omitted"]:
        say(f"{found['omitted']:,} older row(s) are left out. Raise --limit, or shorten --by.")
    if not (found["rows"] or found["totals"]):
        say("There are no scores yet. Add score() from wakeloop_hooks to an agent's hooks.")


def _say_rows(rows: Sequence[Json]) -> None:
    labels = [name for name in ("version", "prompt", "model") if rows[0][name] is not None]
    table: list[list[Piece]] = []
    for row in rows:
        cost = _dollars(row["usd"]) + "+" * bool(row["unpriced_tokens"])
        work = ["*" * row["current"], *(row[name] or "-" for name in labels)]
        work += [f"{row['instances']:,}", f"{row['runs']:,}", cost]
        for name, score in row["scores"].items() or [("-", None)]:
            table.append([*work, name, *_figures(score, bool(row["unpriced_tokens"]))])
            work = [""] * len(work)
    header = ["", *map(str.upper, labels), "INSTANCES", "RUNS", "COST"]
    say_table([*header, "SCORE", "COUNT", "SUM", "MEAN", "COST/SUM"], table)
    if any(row["unpriced_tokens"] for row in rows):
        say(("+ and tokens of a model with no known price", "dim"))
    for name in rows[0]["scores"]:
        _say_comparison(name, labels, rows)


def _figures(score: Json | None, is_unpriced: bool) -> list[str]:
    if score is None:
        return [""] * 4
    each = score["usd_per_point"]
    cost = "-" if each is None else _dollars(each) + "+" * is_unpriced
    return [f"{score['count']:,}", f"{score['sum']:,.10g}", f"{score['mean']:.2f}", cost]


def _say_comparison(name: str, labels: Sequence[str], rows: Sequence[Json]) -> None:
    """The current row against the next that has this score, if both have points and a price."""
    pair = [row for row in rows if name in row["scores"]][:2]
    costs = [row["scores"][name]["usd_per_point"] for row in pair if not row["unpriced_tokens"]]
    if len(costs) == 2 and all(costs) and pair[0]["current"]:
        now, before = pair
        was = ", ".join(f"{x} {before[x] or '-'}" for x in labels if before[x] != now[x])
        say(f"{name}: {_dollars(costs[0])} each, against {_dollars(costs[1])} with {one_line(was)}")


def _dollars(usd: float) -> str:
    """With at least two digits that count."""
    decimals = max(2, 1 - math.floor(math.log10(usd))) if usd > 0 else 2
    return f"${usd:,.{decimals}f}"


def _total(total: Json) -> list[Piece]:
    sums = ", ".join(f"{name} {sum:,.10g}" for name, sum in sorted(total["sums"].items()))
    return [total["agent"], total["group"], sums]
