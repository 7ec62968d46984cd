"""The manual's samples run, its commands parse, and what it points at exists."""

import ast
import builtins
import re
import shlex
import symtable
import sys
import textwrap
import tomllib
from itertools import takewhile

import pytest

from support import ROOT
from surface import python, reference
from wakeloop._app.loader import load_app
from wakeloop._cli.commands import command_line
from wakeloop._config import Limits, collecting_unset

CLI = command_line()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(language):
    for page in PAGES:
        found = [code for each, code in FENCE.findall(page.read_text()) if each == language]
        for number, code in enumerate(found):
            yield f"{page.stem}-{number}", textwrap.dedent(code)


def samples(pairs):
    return [pytest.param(sample, id=name) for name, sample in pairs]


def commands(script):
    """The arguments of each `wakeloop` in a script, also in a pipe or a list."""
    for line in script.replace("\\\n", " ").splitlines():
        for command in re.finditer(r"(?:^|[|;&(]) *(?:\w+=\S+ +)*wakeloop +(?=(.*))", line):
            words = shlex.shlex(command[1], posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield list(takewhile(lambda word: word[0] not in "|;&<>", words))


def undefined(code):
    """Names that it uses and never binds, also in functions that nothing calls."""
    module = symtable.symtable(code, "sample", "exec")
    bound = {each.get_name() for each in module.get_symbols() if each.is_local()}
    used, scopes = set(), [module]
    for scope in scopes:
        scopes += scope.get_children()
        used |= {each.get_name() for each in scope.get_symbols() if each.is_global()}
    return used - bound - set(dir(builtins))


def prose(page):
    return FENCE.sub("", page.read_text())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An app's folder, where any variable may be asked for."""
    for name in ("repo", "incoming"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with collecting_unset():
        yield tmp_path


def test_only_known_languages_are_fenced():
    """A block marked `py` or `bash` would be passed over by the tests below."""
    languages = {each for page in PAGES for each, _ in FENCE.findall(page.read_text())}
    tested, others = {"python", "pyi", "toml", "sh"}, {"yaml", "nginx", "caddyfile", "js", "text"}
    assert languages <= {*tested, *others, ""}


@pytest.mark.parametrize("code", samples(blocks("python")))
def test_a_python_sample_runs(code, folder):
    assert undefined(code) == set()
    if "sys.argv" in code:  # it follows a daemon for ever; tests/service gives it one
        code = "\n".join(re.findall(r"^(?:import|from) .*", code, re.MULTILINE))
    exec(code, {})


@pytest.mark.parametrize("text", samples(blocks("toml")))
def test_a_toml_sample_loads(text, folder):
    (folder / "wakeloop.toml").write_text(text)
    app = load_app("wakeloop.toml", problems=[])
    assert [agent.name for agent in app.agents] == list(tomllib.loads(text)["agents"])


@pytest.mark.parametrize(
    "arguments", samples((name, each) for name, script in blocks("sh") for each in commands(script))
)
def test_a_command_parses(arguments):
    command, _, _ = CLI.parse_args(arguments, exit_on_error=False, print_error=False)
    assert command.__module__.startswith("wakeloop.")


def test_the_samples_are_read_as_a_shell_and_python_would():
    script = "wakeloop export | wakeloop import \\\n --redis 'a b' > log # why\nls wakeloop x"
    assert list(commands(script)) == [["export"], ["import", "--redis", "a b"]]
    assert undefined("import os\ndef f(a):\n    return os, a, len, Patch") == {"Patch"}


@each_page
def test_a_command_in_a_sentence_exists_with_its_options(page):
    for name, rest in re.findall(r"`wakeloop ([a-z-]+)([^`]*)`", prose(page)):
        if name != "--help":
            assert name in CLI
            for option in re.findall(r"--[a-z-]+", rest):
                assert option in CLI[name].assemble_argument_collection(), name


@each_page
def test_every_link_leads_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_file_that_the_architecture_page_names_exists():
    paths = re.findall(r"`([\w/]+(?:/|\.\w+))`", prose(ROOT / "docs" / "architecture.md"))
    homes = (ROOT / "daemon" / "wakeloop", ROOT)
    assert paths
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []


def test_the_readme_lists_every_page_and_the_manual_every_limit():
    table = PAGES[0].read_text().partition("\n## Manual\n")[2]
    settings = (ROOT / "docs" / "service.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []
    assert [name for name in Limits.__struct_fields__ if f"`{name.upper()}`" not in settings] == []


def test_the_reference_is_current():
    if reference.PAGE.read_text() != reference.page():
        pytest.fail("A public signature or docstring has changed. Run: ./dev reference")


def test_the_reference_has_every_public_name_in_valid_stubs():
    stubs = [ast.parse(code) for name, code in blocks("pyi") if name.startswith("reference")]
    defined = {node.name for stub in stubs for node in stub.body if hasattr(node, "name")}
    assert defined == {name.rpartition(".")[2] for name, _ in python.exported()}
