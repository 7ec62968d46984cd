"""`wakeloop init --template`, from the checkout and from a wheel that was built from the sdist."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from dotenv import dotenv_values
from hatchling import build

from support import ROOT
from wakeloop import SetupError
from wakeloop._cli.init import init, templates

NAMES = ["starter", "assistant", "ci-triage", "on-call", "pr-fixer", "support-inbox"]


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".env")
    return {str(file.relative_to(folder)): file.read_text() for file in files}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, unpacked. Its checkout had an example that was run, and holds secrets."""
    folder = tmp_path_factory.mktemp("wheel")
    checkout = folder / "checkout"
    for name in ("daemon", "hooks", "sources", "examples"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    (checkout / "examples" / "on-call" / ".env").write_text("SLACK_TOKEN=real")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(checkout)
        sdist = folder / build.build_sdist(str(folder))
        with tarfile.open(sdist) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        patch.chdir(folder / sdist.name.removesuffix(".tar.gz"))
        with zipfile.ZipFile(folder / build.build_wheel(str(folder))) as wheel:
            wheel.extractall(folder / "site")
    assert list((folder / "site").rglob(".env")) == []
    return folder / "site"


@pytest.mark.parametrize("name", NAMES)
def test_the_wheel_writes_what_the_checkout_does_and_its_test_passes(name, installed, tmp_path):
    def python(*args):
        env = {"PYTHONPATH": str(installed), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env["PATH"] = os.environ["PATH"]
        done = subprocess.run([sys.executable, *args], cwd=folder, env=env, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    (folder := tmp_path / "wheel").mkdir()
    assert "pytest" in python("-m", "wakeloop", "init", "--template", name)
    init(tmp_path / "checkout", template=name)

    assert contents(folder) == contents(tmp_path / "checkout")
    assert "change-me" not in dotenv_values(folder / ".env").values()
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    assert " passed" in python("-m", "pytest", "-q", "-p", "anyio.pytest_plugin")


@pytest.mark.parametrize("name", NAMES)
def test_the_env_example_names_each_variable_that_the_app_reads(name):
    folder = templates()[name]
    [app] = [file for file in folder.iterdir() if file.name in ("app.py", "wakeloop.toml")]
    read = re.findall(r'(?:env\("|\$\{)(\w+)', app.read_text())
    listed = re.findall(r"^(?:# )?(\w+)=", (folder / ".env.example").read_text(), re.MULTILINE)
    assert set() < set(read) <= set(listed)


async def test_an_unknown_template_and_the_help_list_the_known_ones(wakeloop, tmp_path):
    done = await wakeloop("init", "new", "--template", "../oncall")
    assert done.returncode == 1
    assert ", ".join(NAMES) in " ".join(done.stderr.split())
    assert not (tmp_path / "new").exists()
    usage = (await wakeloop("init", "--help")).stdout
    assert [name for name in templates() if name not in usage] == []


def test_init_keeps_a_readme_and_refuses_a_folder_that_has_an_app_of_the_other_kind(tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    init(tmp_path, template="on-call")
    assert (tmp_path / "README.md").read_text() == "Mine."

    (tmp_path / "test_app.py").unlink()
    with pytest.raises(SetupError, match=r"wakeloop\.toml already exists"):
        init(tmp_path, template="ci-triage")
    assert not (tmp_path / "app.py").exists()
