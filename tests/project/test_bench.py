"""The benchmark keeps working. These run our side at tiny sizes, and assert no time."""

import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench.comparison import Compared
from bench.figures import TIMES, Figure, Line, Results, Target, percentile, rounded
from bench.page import PAGE, write_page
from bench.rows import ROWS
from bench.rows.cache import breaks
from bench.sizes import QUICK
from bench.trial import BenchError, Stage
from bench.workload import SCRIPTS, Library, measure
from support import ROOT, missing
from support.release import COMMIT, installed_release


def bench(*arguments, **variables):
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    environment = {**os.environ, **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def measured(*rows):
    done = bench(*rows, "--ours", "--quick", "--repeats=1", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert list(report["samples"]) == list(rows)
    return report


ON_THE_PAGE = ("long", "many", "rest", "archive")


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row not in (*ON_THE_PAGE, "cache", "webhooks")]
)
def test_a_row_does_its_work_and_has_a_target(row):
    lines = measured(row)["lines"]
    assert all(line["ours"]["median"] > 0 for line in lines)
    assert lines[0]["target"]


def test_webhooks_are_held_against_a_floor_that_does_the_same_work():
    if not shutil.which("wrk"):
        missing("wrk (apt install wrk)")
    done = bench("webhooks", "--quick", "--repeats=1", "--json")
    assert done.returncode == 0, done.stderr
    applied, *_, accepted, _ = json.loads(done.stdout)["lines"]
    assert applied["against"]["label"] == "a floor that applies them"
    assert accepted["against"]["label"] == "a floor that only accepts"


def test_the_working_tree_and_a_commit_take_turns_to_go_first():
    installed_release()
    done = bench("many", "--against", COMMIT, "--quick", "--repeats=2")
    assert done.returncode == 0, done.stderr
    order = re.findall(r"many: Wakeloop \((.+)\)", done.stderr)
    assert order == ["the working tree", COMMIT, COMMIT, "the working tree"]
    assert re.search(
        rf"CPU a turn, Redis's included( \| [\d.]+ ms.*){{2}} \| [\d.]+{TIMES}", done.stdout
    )


def test_the_rows_import_nothing_private_since_they_run_on_other_commits():
    files = (ROOT / "bench").rglob("*.py")
    private = {file.name for file in files if re.search(r"wakeloop[\w.]*\._", file.read_text())}
    assert private == {"machine.py", "stage.py"}  # which only the runner imports


@pytest.mark.parametrize(
    ("now", "before", "unit", "gain"),
    [(1, 2, "ms", 2), (3, 2, "turns/s", 1.5), (1, 2, "a second", 0.5), (0, 0, "", None)],
)
def test_a_gain_is_above_one_when_the_working_tree_does_better(now, before, unit, gain):
    assert Compared("work", Figure.of([now], unit), Figure.of([before], unit)).gain == gain


def test_no_request_breaks_the_prompt_cache():
    assert [line["result"] for line in measured("cache")["lines"]] == ["met", "met"]


def test_a_run_can_be_reused_and_replaces_only_the_figures_of_the_page(tmp_path):
    report = measured(*ON_THE_PAGE)
    assert report["samples"]["many"]["Wakeloop"][0]["turns"] == 10 * QUICK.agents

    run = {row: Results(samples) for row, samples in report["samples"].items()}
    page = tmp_path / PAGE.name
    page.write_text(PAGE.read_text())
    write_page(page, run, QUICK, "on one machine")
    first = page.read_text()
    write_page(page, run, QUICK, "on another")
    assert page.read_text() == first.replace("on one machine", "on another")
    assert f"| One agent, {QUICK.turns} turns" in first
    assert "primaries for ten million" in first
    assert first.partition("## Running it")[2] == PAGE.read_text().partition("## Running it")[2]
    (curve,) = ElementTree.parse(page.with_suffix(".svg")).findall("{*}polyline")
    assert len(curve.get("points").split()) == 20

    (saved := tmp_path / "run.json").write_text(json.dumps(report))
    again = bench("webhooks", "--ours", "--quick", "--reuse", saved, PATH=str(tmp_path))
    assert f"| One agent, {QUICK.turns} turns" in again.stdout
    assert again.returncode == 1
    assert "The row webhooks was not measured. It needs wrk." in again.stderr
    assert "a run with other flags" in bench("--write", "--reuse", saved).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["lung"], "There is no row 'lung'"),
        (["--write", "--quick"], "--write needs a whole run"),
        (["--write", "long"], "--write also needs longer, many"),
        (["--against", "HEAD", "--write"], "Leave out --write"),
        (["--against", "no-such-commit"], "Git finds no commit 'no-such-commit'"),
    ],
)
def test_a_run_that_could_not_be_what_was_asked_for_is_refused(arguments, complaint):
    done = bench(*arguments)
    assert done.returncode != 0
    assert complaint in done.stderr


class Forgetful(Library):
    """Plays every turn, and loses one result."""

    def __init__(self, stage):
        pass

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def run(self, key):
        while SCRIPTS[key].next_record():
            pass

    async def records(self, key):
        return 9

    async def stored_bytes(self):
        return 0


@pytest.mark.anyio
async def test_a_runtime_that_loses_a_result_gets_no_figure():
    with pytest.raises(BenchError, match="Results read back: found 9, expected 10"):
        await measure(Stage("", ""), f"{__name__}:Forgetful", agents=1, turns=10, seconds=60)


def test_the_cache_check_ignores_markers_and_sees_any_other_byte():
    first = b'{"messages":[{"text":"a","cache_control":{"type":"ephemeral"}}],"system":"s"}'
    second = b'{"messages":[{"text":"a"},{"text":"b"}],"system":"s"}'
    assert breaks([first, second]) == 0
    for old, new in [(b'"a"', b'"A"'), (b'"s"', b'"S"'), (b'"text":"a"', b'"text": "a"')]:
        assert breaks([first, second.replace(old, new)]) == 1


@pytest.mark.parametrize(
    ("ours", "theirs", "target", "inverse", "verdict"),
    [
        (1, 5, Target("at least", 5), True, "met"),
        (1, 4, Target("at least", 5), True, "missed by 20%"),
        (3, 1, Target("at most", 2), False, "missed by 50%"),
        (1, None, Target("at most", 2), False, "not compared"),
        (99, None, Target("under", 100, "ms"), False, "met"),
        (100, None, Target("under", 100, "ms"), False, "missed by 0%"),
        (2, None, Target("at most", 0, ""), False, "missed by 2"),
    ],
)
def test_a_line_says_by_how_much_it_misses(ours, theirs, target, inverse, verdict):
    other = theirs and Figure.of([theirs], "ms")
    assert Line("work", Figure.of([0, ours, 1000], "ms"), other, target, inverse).verdict == verdict


def test_figures_have_three_digits_and_percentiles_were_seen():
    assert list(map(rounded, [0, 0.012345, 1.5, 12345.6])) == ["0", "0.0123", "1.50", "12,300"]
    assert [percentile(range(200, 0, -1), rank) for rank in (50, 99)] == [100, 198]
