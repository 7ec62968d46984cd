"""The tools here do nothing: a command or a URL is only ever text."""

import asyncio

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from support.agents import call, harness
from wakeloop import SetupError, Tool
from wakeloop_hooks import permissions


async def run_command(command: str, note: str = ""):
    return "ran"


async def read_file(path: str = "secrets/default"):
    return "ran"


async def fetch_url(url: str):
    return "ran"


async def nothing():
    return "ran"


BARE = [Tool(nothing, name=name) for name in ("mcp_list", "mcp_drop", "agent_finish")]
TOOLS = [*map(Tool, (run_command, read_file, fetch_url)), *BARE]


async def fates(calls, **rules):
    state = await harness([calls, "ok"], permissions(**rules), tools=TOOLS).send("go")
    assert state.status != "failed", state.reason
    results = {m.tool_call_id: "denied" if m.is_error else m.text for m in state.messages}
    return [results.get(each.id, "held") for each in state.messages[1].tool_calls]


async def that_ran(tool, arguments, **rules):
    parameter = {"run_command": "command", "read_file": "path", "fetch_url": "url"}[tool]
    found = await fates([call(tool, **{parameter: each}) for each in arguments], **rules)
    return [each for each, fate in zip(arguments, found, strict=True) if fate == "ran"]


async def test_deny_wins_then_ask_and_an_allow_list_denies_the_rest():
    calls = [call("mcp_list"), call("mcp_drop"), call("read_file"), call("fetch_url", url="x")]
    rules = {"allow": "mcp_*", "deny": ["mcp_drop"], "ask": ["mcp_drop", "read_file"]}
    assert await fates(calls, **rules) == ["ran", "denied", "held", "denied"]
    assert await fates(calls, allow="*", ask="mcp_drop") == ["ran", "held", "ran", "ran"]


async def test_an_allow_list_never_blocks_agent_finish():
    assert await fates([call("agent_finish"), call("mcp_list")], allow=[]) == ["ran", "denied"]


async def test_a_rule_may_be_a_function_sync_or_async():
    async def is_listing(c):
        return c.name == "mcp_list"

    calls = [call("mcp_list"), call("mcp_drop"), call("read_file")]
    rules = {"allow": is_listing, "ask": lambda c: c.name == "mcp_drop"}
    assert await fates(calls, **rules) == ["ran", "held", "denied"]


async def test_the_first_argument_is_the_first_of_the_schema_or_its_default():
    calls = [
        call("run_command", note="ls", command="x"),
        call("run_command", note="x", command="ls"),
    ]
    assert await fates(calls, allow="run_command(ls)") == ["denied", "ran"]
    assert await fates([call("read_file"), call("mcp_list")], deny="*(secrets/*)") == [
        "denied",
        "ran",
    ]


async def test_only_one_simple_command_passes_an_allow_pattern():
    simple = ["git status", " git status -s ", "git status 'a; $b'", 'git status "a|b" x..y']
    tails = [
        *("; x", " && x", " | x", " & x", "\nx", "\rx", " > x", " < x", " <(x)", " $(x)", " `x`"),
        *(' "$(x)"', " $X", " 'open", " \\'; x \\'", ' "\'"; x "\'"', " # x", " \\\nx"),
        *(" ../x", " '.'./x", " .\\./x", " --dir=..", " -C../x", " .?/x", " {.,.}./x", "/../x"),
    ]
    commands = [*simple, *(f"git status{tail}" for tail in tails), "X=1 git status"]
    assert await that_ran("run_command", commands, allow="run_command(git status*)") == simple


async def test_a_compound_command_can_be_allowed_by_spelling_it_out():
    commands = ["make && make test", "make && make test; x"]
    rule = "run_command(make && make test)"
    assert await that_ran("run_command", commands, allow=rule) == commands[:1]


@pytest.mark.parametrize("rule", ["deny", "ask"])
async def test_no_spelling_of_a_command_gets_round_a_pattern(rule):
    harmless = ["git status && ls *", "ls ../*.py > out", "awk '{print $1}' x", "legit push"]
    spellings = [
        *("git push", "ls; git push", "ls\ngit push", "ls|git push", "(git push)", "git \t push"),
        *("'git' pu\"sh\"", "g\\it push", "git pu\\\nsh", "git >x push", "git 2>'a b' push"),
        "env {X={},git} push",
        *("git>x push", "X=1 git push", "env git push", "/bin/../bin/git push", "sh -c 'git push'"),
        *("echo $(git push)", "`echo git` push", "git${IFS}push", "git $'\\x70ush'", "{git,push}"),
        *("/bin/gi? push", "env /bin/gi[t] push", "eval 'git $X'", "cat x | sh", "#'\ngit $X #'"),
    ]
    rules = {rule: "run_command(git push*)"}
    assert await that_ran("run_command", harmless + spellings, **rules) == harmless


async def test_a_path_cannot_climb_out_of_an_allowed_folder():
    inside = ["docs/a", "./docs/it's (1).md", "docs/a..b"]
    paths = [*inside, "docs/../x", "docs/..", "docs/..\\x", "/docs/a", "docs/a\nb", ["docs/a"]]
    assert await that_ran("read_file", paths, allow="read_file(docs/*)") == inside


async def test_no_spelling_of_a_path_gets_round_a_pattern():
    paths = ["docs/a", "secrets/a", "./secrets//a", "x/../secrets/a", "/app/secrets/a", "SECRETS/a"]
    assert await that_ran("read_file", paths, deny="read_file(secrets/*)") == ["docs/a"]
    commands = ["cat a", "cat ./secrets/a", "cat x/../secrets/a", "cat secre?s/a"]
    assert await that_ran("run_command", commands, deny="run_command(cat secrets/*)") == ["cat a"]


async def test_a_url_is_matched_by_its_real_host_and_path():
    good = "https://a.example.com/docs/?a=1&b=2"
    urls = [good, "https://a.test/.example.com/docs/", "https://a.example.com/docs/%2e%2e/x"]
    assert await that_ran("fetch_url", urls, allow="*(https://*.example.com/docs/*)") == [good]
    urls = [
        good,
        "https://A.test",
        "https://me@a.test:443/x",
        "https://a.test./x",
        "https://a.test?",
    ]
    assert await that_ran("fetch_url", urls, deny="fetch_url(https://a.test/*)") == [good]


async def test_an_approval_runs_the_call_unless_its_new_arguments_are_denied():
    script = [call("run_command", command="make"), "ok"] * 2
    h = harness(script, permissions(ask="run_command", deny="run_command(git *)"), tools=TOOLS)
    await h.send("go")
    assert (await h.approve()).messages[-2].text == "ran"
    await h.send("again")
    (held,) = (await h.approve(args={"command": "git push"})).calls
    assert (held.state, held.args) == ("held", {"command": "make"})


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(
    words=st.lists(st.sampled_from(["-s", "'a;b'", '"c\'d"', "\\'", "'\"'", "\\\\"]), max_size=3),
    joint=st.sampled_from([";{}", "&&{}", " | {}", "\n{}", " $({})", ' "`{}`"', " <({})", "&{}"]),
    quotes=st.lists(
        st.sampled_from(["{}", "'{}'", '"{}"', "\\{}", "{}''"]), min_size=7, max_size=7
    ),
    gap=st.sampled_from([" ", "\t", " \\\n ", " >x ", " 2>&1 "]),
)
def test_a_second_command_is_never_allowed_and_always_found(words, joint, quotes, gap):
    letters = [quote.format(letter) for quote, letter in zip(quotes, "gitpush", strict=True)]
    first = " ".join(["git status", *words])
    both = first + joint.format("".join([*letters[:3], gap, *letters[3:]]))
    for rules in ({"allow": "run_command(git status*)"}, {"deny": "run_command(git push*)"}):
        assert asyncio.run(that_ran("run_command", [first, both], **rules)) == [first]


def test_sub_agents_inherit_it():
    assert permissions(deny="run_command").inherit


@pytest.mark.parametrize("rules", [{}, {"deny": "run(x"}, {"ask": [3]}])
def test_bad_rules_are_refused(rules):
    with pytest.raises(SetupError, match="permission"):
        permissions(**rules)


async def test_a_tool_stands_for_its_name():
    calls = [call("mcp_list"), call("mcp_drop")]
    assert await fates(calls, ask=BARE[1]) == ["ran", "held"]
