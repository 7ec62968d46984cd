import json

import lxml.html
import pytest

from support.daemons import write_app
from support.evals import evaluated
from wakeloop import Agent
from wakeloop._app.loader import load_app
from wakeloop._cli.evaluating import _is_path
from wakeloop._eval.history import of_export
from wakeloop._store.export.reading import Export
from wakeloop.testing import Scripted

APP = """
    from pathlib import Path
    from wakeloop import Agent, App, ToolCall
    from wakeloop.models import Price
    from wakeloop.testing import Scripted

    def refund(amount: int) -> str:
        with Path(__file__).with_name("ledger").open("a") as ledger:
            ledger.write("x")
        return "Paid."

    def answer(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "<script>alert(1)</script> \\x1b[2J" + last.text
        amount = min(int(last.text), 100) if "100" in request.system else int(last.text)
        return ToolCall("refund", args={"amount": amount})

    model = Scripted(answer, price=Price(input=3, output=15))
    app = App([Agent("support", model=model, system="SYSTEM", tools=[refund], max_log=4)])
"""
JUDGE = """
def judge(old, new):
    return "new" if new.calls[0].args["amount"] < old.calls[0].args["amount"] else "tie"

tools = {"refund": lambda amount: f"Paid {amount}."}
"""


async def test_from_a_store_and_from_an_export(
    serve, wakeloop, tmp_path, redis_url, raw_redis, namespace
):
    write_app(tmp_path, APP)
    daemon, store = (
        await serve(load_app(str(tmp_path))),
        ["--redis", redis_url, "--namespace", namespace],
    )
    async with daemon.client as client:
        for key, amount in [*[("trimmed", 5)] * 4, ("<b>large", 500)]:
            await client.send("support", key, str(amount), wait=30)

    async def logs():
        keys = [key async for key in raw_redis.scan_iter(f"{namespace}:*", _type="stream")]
        return {key: await raw_redis.xrange(key) for key in keys}

    before = await logs()
    write_app(tmp_path, APP.replace("SYSTEM", "Refund 100 at most."))
    (tmp_path / "evals.py").write_text(JUDGE)

    tested = await wakeloop("backtest", *store)
    assert "not tested: the prompt." in tested.stdout
    assert "wakeloop eval app.py" in tested.stdout

    plain = await wakeloop("eval", "--max-usd", 1, "--fail-under", 1, *store)
    assert 'refund({"amount":100})  not in the record' in plain.stdout
    assert "Give those tools stand-ins with --tools." in plain.stdout
    assert (plain.returncode, "\x1b" in plain.stdout) == (1, False)
    assert "1 of 2 run(s) passed" in plain.stderr

    await wakeloop("export", "backup.jsonl", *store)
    more = ["--tools", "evals.py", "--judge", "evals.py", "--json", "--html", "page.html"]
    judged = await wakeloop(
        "eval", "--from-export", "backup.jsonl", "--max-usd", 1, "--fail-under", 1, *more
    )
    report = json.loads(judged.stdout)
    assert [(run["key"], run["verdict"]) for run in report["runs"]] == [
        ("<b>large", "win"),
        ("trimmed", "tie"),
    ]
    assert (judged.returncode, report["summary"]["spent"]["turns"]) == (
        0,
        1,
    )  # the rest were cached

    page = lxml.html.parse(tmp_path / "page.html").getroot()
    assert page.xpath("//script | //*[@src or @href]") == []
    assert "<script>alert(1)</script> \x1b[2JPaid 100." in page.text_content()
    assert (page.findtext(".//bdi"), len(page.xpath("//svg"))) == ("<b>large", 3)
    assert (await logs(), (tmp_path / "ledger").read_text()) == (before, "xxxxx")

    with (tmp_path / "backup.jsonl").open("rb") as file:
        history = of_export(Export(file, "backup.jsonl"))
    summary, _ = await evaluated(history, Agent("renamed", model=Scripted([])))
    assert "The export has an agent 'support'" in summary.notes[0]


@pytest.mark.parametrize(
    ("given", "is_path"),
    [("rubric", True), ("my rubrik.txt", True), ("It must not edit setup.py", False)],
)
def test_a_rubric_is_told_from_the_name_of_a_file(given, is_path):
    assert _is_path(given) == is_path
