"""A report as one HTML page, with no script and nothing to fetch. Recorded text stays text."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import islice

from .._core.values import as_text
from . import wording
from .comparison import Call, Comparison, Side
from .report import Judged, Report

MOST_PAIRS = 500
_MOST_POINTS, _OPEN_PAIRS, _LONGEST_TEXT, _MOST_CALLS = 2000, 5, 4000, 200
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_DIVERGENCES = {
    "stopped": "Not in the record. The run stopped here.",
    "stand-in": "Not in the record. A stand-in answered.",
}


def page(report: Report, title: str) -> Iterator[str]:
    s, style = report.summary, files(__package__).joinpath("page.css").read_text("utf-8")
    yield f"{_HEAD}<title>{escape(title)}</title><style>{style}</style>"
    yield f"<h1>{escape(title)}</h1><p><b>{escape(wording.headline(s))}</b></p>"
    if s.judged:
        yield f"<p>{escape(wording.verdicts(s.judged))}</p>"
    yield from (f'<p class="dim">{escape(remark)}</p>' for remark in wording.remarks(s))
    if s.played:
        yield f'<div class="plots">{"".join(_figures(report))}</div><h2>Runs</h2>'
    if s.played > MOST_PAIRS:
        yield f"<p>The first {MOST_PAIRS}: losses, and then other changes. --json has all.</p>"
    for number, pair in enumerate(islice(report, MOST_PAIRS)):
        yield "".join(_pair(pair, is_open=number < _OPEN_PAIRS and bool(pair.differences)))
    yield "</html>\n"


def _figure(caption: str, body: str, height: int | None = None) -> str:
    if height:
        body = f'<svg viewBox="0 0 240 {height}" role="img" aria-label="{caption}">{body}</svg>'
    return f"<figure><figcaption>{caption}</figcaption>{body}</figure>"


def _figures(report: Report) -> Iterator[str]:
    s = report.summary
    cells = "".join(f"<tr><th>{n}<td>{old}<td>{new}" for n, old, new in wording.rows(s))
    yield _figure("In total", f"<table><tr><th><th>old<th>new{cells}</table>")
    if s.judged:
        label = ", model-labelled" if s.judged.model_labelled else ""
        yield _figure(f"Verdicts on the new side{label}", _verdicts(s.judged, s.played), 200)

    # Evenly spaced through the report, so that each kind of run keeps its share.
    pairs = islice(report, 0, None, -(-s.played // _MOST_POINTS))
    points = [(_measures(pair.old), _measures(pair.new), pair.verdict or "") for pair in pairs]
    for n, (caption, unit) in enumerate([("Cost", "$"), ("Unpriced tokens", ""), ("Turns", "")]):
        dots = [(old[n], new[n], verdict) for old, new, verdict in points]
        if any(old or new for old, new, _ in dots):
            yield _figure(f"{caption} of each run", _scatter(dots, unit), 200)


def _measures(side: Side) -> tuple[float, ...]:
    return side.usd, side.unpriced_tokens, side.turns


def _text(x: float, y: float, text: object, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _verdicts(judged: Judged, played: int) -> str:
    bars = {"win": judged.wins, "loss": judged.losses, "tie": judged.ties, "none": judged.unjudged}
    shapes = []
    for row, (name, count) in enumerate(bars.items()):
        y, width = 8 + 24 * row, 165 * count / played
        shapes.append(f'<rect class="{name}" x="36" y="{y}" width="{width:.1f}" height="16"/>')
        shapes += [_text(30, y + 12, name, "end"), _text(41 + width, y + 12, count, "start")]
    if judged.interval and judged.win_rate is not None:
        low, high, rate = (20 + 200 * share for share in (*judged.interval, judged.win_rate))
        shapes += [
            _text(120, 132, "Wins among those decided, 95% interval"),
            '<line x1="20" x2="220" y1="172" y2="172"/>',
            '<line x1="120" x2="120" y1="142" y2="172" stroke-dasharray="3"/>',
            f'<line class="interval" x1="{low:.1f}" x2="{high:.1f}" y1="156" y2="156"/>',
            f'<rect class="new" x="{rate - 4:.1f}" y="150" width="8" height="12"/>',
            *(_text(20 + 2 * percent, 187, f"{percent}%") for percent in (0, 50, 100)),
        ]
    return "".join(shapes)


def _scatter(dots: Sequence[tuple[float, float, str]], unit: str) -> str:
    """New against old. A dot below the diagonal is a run that now takes less."""
    top = max(max(old, new) for old, new, _ in dots)
    label = wording.cost(top) if unit else f"{top:,}"
    shapes = [
        '<line x1="52" x2="228" y1="172" y2="172"/><line x1="52" x2="52" y1="10" y2="172"/>',
        '<line x1="52" x2="228" y1="172" y2="10" stroke-dasharray="3"/>',
        *(_text(46, y, text, "end") for y, text in ((14, label), (95, "new"), (187, 0))),
        _text(140, 187, "old"),
        _text(236, 187, label, "end"),
    ]
    for old, new, verdict in dots:
        x, y = 52 + 176 * old / top, 172 - 162 * new / top
        shapes.append(f'<circle class="{verdict}" cx="{x:.1f}" cy="{y:.1f}" r="4"/>')
    return "".join(shapes)


def _cut(text: str) -> str:
    rest = len(text) - _LONGEST_TEXT
    return escape(text[:_LONGEST_TEXT]) + (f" <i>and {rest:,} more characters</i>" * (rest > 0))


def _box(html: str, is_changed: bool = False) -> str:
    return f'<div class="text{" changed" * is_changed}">{html}</div>'


def _pair(pair: Comparison, is_open: bool) -> Iterator[str]:
    old, new = pair.old, pair.new
    tag = f'<span class="tag {pair.verdict}">{pair.verdict}</span> ' if pair.verdict else ""
    changes = f"differs in {', '.join(pair.differences)}" if pair.differences else "no difference"
    yield f'<details class="run"{" open" * is_open}><summary>{tag}'
    yield f"<b>{escape(pair.agent)} <bdi>{escape(pair.key)}</bdi></b> "
    yield f'<span class="dim">commit {pair.seq}, {pair.time:%Y-%m-%d %H:%M} UTC: {changes}</span>'
    yield "</summary>"
    if pair.why:
        label = f"Model-labelled, by {escape(pair.labelled_by)}: " if pair.labelled_by else ""
        yield f'<p><span class="dim">{label}</span>{_cut(pair.why)}</p>'
    if old.earlier:
        yield '<details><summary class="dim">The messages before this run</summary>'
        yield from (*(_box(_cut(text)) for text in old.earlier), "</details>")
    yield '<div class="pair"><h3>Old</h3><h3>New</h3>'
    for (title, then), now in zip(_parts(old, new).items(), _parts(new, old).values(), strict=True):
        if then or now:
            yield from (f"<div><h4>{title}</h4>{html or 'None'}</div>" for html in (then, now))
    yield "</div></details>"


def _parts(side: Side, other: Side) -> dict[str, str]:
    """What the `other` side does not have is marked."""
    theirs = [call.signature for call in other.calls]
    calls = [_box(_call(call), call.signature not in theirs) for call in side.calls[:_MOST_CALLS]]
    if (rest := len(side.calls) - _MOST_CALLS) > 0:
        calls.append(f"and {rest:,} more")
    outcome = _cut(side.outcome + (f": {side.reason}" if side.reason else ""))
    used = f"{side.turns} turn(s), {wording.cost(side.usd, side.unpriced_tokens)}"
    return {
        "Inputs": "".join(_box(_cut(text), text not in other.inputs) for text in side.inputs),
        "Calls": "".join(calls),
        "Sends": "".join(_box(_cut(f"{s.to}: {s.text}"), s not in other.sends) for s in side.sends),
        "Answer": side.answer and _box(_cut(side.answer), side.answer != other.answer),
        "Outcome": _box(
            f'{outcome}\n<span class="dim">{used}</span>', side.outcome != other.outcome
        ),
    }


def _call(call: Call) -> str:
    lines = [
        f"<code>{escape(call.agent)}: <b>{escape(call.name)}</b>({_cut(as_text(call.args))})</code>"
    ]
    if call.divergence:
        lines.append(f'<span class="divergence">{_DIVERGENCES[call.divergence]}</span>')
    if call.result is not None:
        lines.append(f'<span class="dim">→ {_cut(call.result)}</span>')
    return "\n".join(lines)
