"""`App(version=)`."""

import pytest

from wakeloop import App, SetupError
from wakeloop._app.declared import read_app


@pytest.mark.parametrize(
    ("given", "kept"), [(None, ()), (0, (0,)), (7, (7,)), ("7", (7,)), ("1.10.2", (1, 10, 2))]
)
def test_a_version_is_kept_as_numbers(given, kept):
    assert App([], version=given).version == kept


@pytest.mark.parametrize("given", [True, -1, 1.1, "", "v1", "1.", "1\n", "1.0rc1", (1, 2)])
def test_any_other_version_is_refused(given):
    with pytest.raises(SetupError, match="whole number"):
        App([], version=given)


def test_a_toml_app_has_its_version_at_the_top(tmp_path):
    file, agent = tmp_path / "wakeloop.toml", '[agents.a]\nmodel = "anthropic:claude-opus-5-5"'
    file.write_text(f'version = "2.1"\n{agent}')
    assert read_app(file).version == (2, 1)
    file.write_text(f"version = 2.1\n{agent}")
    with pytest.raises(SetupError, match=r"wakeloop\.toml:1: version: .* in quotes"):
        read_app(file)
