"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from support import ROOT
from wakeloop._app.loader import load_app
from wakeloop._config import Limits

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r"^ *assert ", code, re.MULTILINE)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs_and_its_assertion_holds(code):
    exec(code, {})


def test_the_toml_example_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("ALERTMANAGER_SECRET", "secret")
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "toml.md").read_text(), re.DOTALL)
    (tmp_path / "wakeloop.toml").write_text(text)
    assert [agent.name for agent in load_app(str(tmp_path / "wakeloop.toml")).agents] == [
        "on-call",
        "rater",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_and_the_manual_every_limit():
    readme, service = PAGES[0].read_text(), (ROOT / "docs" / "service.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in Limits.__struct_fields__ if f"`{name.upper()}`" not in service] == []
