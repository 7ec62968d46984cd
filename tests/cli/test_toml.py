"""An app with no Python."""

import json
import sys
from importlib.metadata import entry_points

import pytest

import wakeloop_sources
from support.daemons import SECRET
from support.providers import KEY, Say
from wakeloop import SetupError
from wakeloop._app.loader import load_app

APP = """
[model]
use = "anthropic"
name = "claude-opus-5-5"
base_url = "${MODEL_URL}"
api_key = "${MODEL_KEY}"

[agents.lead]
system = '''
Lead the work.
It costs $${NOTHING} in ${REGION:-Europe}.
'''
agents = ["counter"]
hooks = ["deliver", { use = "budget", turns = "${N:-5}" }, { use = "mine:mark", optional = true }]

[agents.counter]
description = "Counts."
tools = ["mine:count"]
max_turns = 3
output = { type = "object", required = ["n"] }
guards = ["mine:positive"]

[sources.alerts]
use = "webhook"
secret = ["${ALERT_SECRET}"]

[[routes]]
source = "alerts"
to = "lead"
types = ["alert.*"]
when = { data.severity = ["page", "crit*"] }
key = "{data.service}-{type}"
"""

MINE = """
def count(word: str) -> int:
    return len(word)

def positive(data):
    return None if data["n"] > 0 else "too few"

def mark(s):
    return {"ext": {"marked": True}}
"""


@pytest.fixture
def write(tmp_path, providers, monkeypatch):
    for name, value in {
        "MODEL_URL": providers.url,
        "MODEL_KEY": KEY,
        "ALERT_SECRET": SECRET,
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(MINE)

    def save(text, encoding="utf-8"):
        (tmp_path / "wakeloop.toml").write_bytes(text.encode(encoding))
        return str(tmp_path / "wakeloop.toml")

    return save


def script(providers):
    providers.script(
        Say(calls=[("counter", {"task": "count"})]), Say(calls=[("count", {"word": "abc"})])
    )
    providers.script('{"n": 0}', '{"n": 3}', "Three.")


async def test_it_is_served(write, spawn, providers):
    write(APP)
    script(providers)
    daemon = await spawn(app="wakeloop.toml")
    headers = {"Authorization": f"Bearer {SECRET}"}
    bodies = [
        {"type": "alert.firing", "service": "db", "severity": s} for s in ("info", "critical")
    ]
    answers = [await daemon.http("POST", "/webhooks/alerts", headers, json=body) for body in bodies]

    assert [answer.json["status"] for answer in answers] == ["ignored", "stored"]
    state = await daemon.rested("lead", "db-alert.firing")
    assert (state.messages[2].text, state.result.text, state.ext["marked"]) == (
        '{"n":3}',
        "Three.",
        True,
    )
    assert state.system == "Lead the work.\nIt costs ${NOTHING} in Europe.\n"


async def test_run_runs_one_of_its_agents_once(write, wakeloop, providers):
    write(APP)
    script(providers)
    assert (await wakeloop("run", "How many?")).stdout == "Three.\n"
    providers.script('{"n": 1}')
    done = await wakeloop("run", "Count.", "--agent", "counter", "--json")
    assert json.loads(done.stdout)["data"] == {"n": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_bom_crlf_and_stray_spaces_read_like_a_clean_file(write, encoding):
    untidy = (
        APP.replace('"deliver"', '" deliver "')
        .replace("\n[", "\xa0\n\t[")
        .replace(" = ", "\xa0= ")
        .replace("\n", "\r\n")
    )
    clean, read = load_app(write(APP)), load_app(write(untidy, encoding))
    for app in (clean, read):
        assert [(a.system, [h.name for h in a.hooks]) for a in app.agents] == [
            (clean.agents[0].system, ["deliver"] * 3 + ["budget", "mark"]), ("", []),
        ]  # fmt: skip


@pytest.mark.parametrize(
    ("right", "wrong", "place", "fix"),
    [
        ("max_turns", "max_turn", "agents.counter.max_turn", "Did you mean 'max_turns'?"),
        ("[[routes]]", "[[rutes]]", "rutes", "Did you mean 'routes'?"),
        ('"budget", turns', '"budget", turn', "agents.lead.hooks[1].turn", "Did you mean 'turns'?"),
        ('"deliver"', '"delivr"', "agents.lead.hooks[0]", "Did you mean 'deliver'?"),
        ('["counter"]', '["countr"]', "agents.lead.agents[0]", "Did you mean 'counter'?"),
        ('["counter"]', '["lead"]', "agents.lead.agents[0]", "its own sub-agent"),
        ("mine:count", "mine:cont", "agents.counter.tools[0]", "Did you mean 'count'?"),
        ("mine:count", "yours:count", "agents.counter.tools[0]", "no module 'yours'"),
        ("secret =", "secrt =", "sources.alerts.secrt", "Did you mean 'secret'?"),
        ('source = "alerts"', 'source = "alert"', "routes[0].source", "Did you mean 'alerts'?"),
        ("when = { data", "when = { dta", "routes[0].when.dta.severity", "Did you mean 'data'?"),
        ("max_turns = 3", 'max_turns = "many"', "agents.counter.max_turns", "Expected `int`"),
        ('"Counts."', "3", "agents.counter.description", "expected a string"),
    ],
)
async def test_a_mistake_gets_its_place_and_the_nearest_right_name(write, right, wrong, place, fix):
    line = APP[: APP.index(right)].count("\n") + 1
    with pytest.raises(SetupError) as raised:
        load_app(write(APP.replace(right, wrong)))
    assert str(raised.value).startswith(f"wakeloop.toml:{line}: {place}: ")
    assert fix in str(raised.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[agents", "not valid TOML"),
        ("", "declares no agent"),
        (APP.replace("MODEL_KEY", "NO_KEY"), "NO_KEY is not set"),
    ],
)
async def test_a_file_that_cannot_work_says_why(write, text, complaint):
    with pytest.raises(SetupError, match=complaint):
        load_app(write(text))


async def test_another_package_can_add_a_name(write, tmp_path):
    (info := tmp_path / "extra-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[wakeloop.hooks]\ngreet = extra:greet\n")
    (tmp_path / "extra.py").write_text("def greet(word):\n    return lambda s: {'inject': word}\n")
    app = load_app(write('[agents.a]\nmodel = "ollama:x"\nhooks = [{use = "greet", word = "hi"}]'))
    assert app.agents[0].hooks[0](None) == {"inject": "hi"}


LIBRARY = """
model = "ollama:small"

[agents.a]
tools = ["github.comment", "imap.reply", "read_file", { use = "run_command", timeout = 5 }]
hooks = [
    { use = "permissions", allow = ["read_file"], ask = "run_command(git *)" },
    { use = "nudge", message = "Go on.", unless = "mine:mark" },
    { use = "compact", max_tokens = 9000, model = "ollama:tiny" },
    { use = "budget", usd = 1, price = { input = 1, output = 2 } },
]

[sources.github]
secret = "s"
token = "t"

[sources.imap]
host = "imap.example.test"
port = "${IMAP_PORT:-993}"
user = "help@example.test"
password = "p"
smtp = { host = "smtp.example.test" }

[sources.morning]
use = "cron"
expression = "0 9 * * *"
"""


async def test_the_librarys_hooks_tools_and_sources_are_known_by_name(write):
    (agent,) = load_app(write(LIBRARY)).agents
    assert [tool.name for tool in agent.tools] == [
        "github_comment",
        "imap_reply",
        "read_file",
        "run_command",
    ]
    assert {hook.name for hook in agent.hooks} == {"permissions", "nudge", "compact", "budget"}
    sources = {point.load() for point in entry_points(group="wakeloop.sources")}
    assert {each.__name__ for each in sources} == set(wakeloop_sources.__all__) - {"Smtp"}
