"""The release, installed from the repository's history, to run beside the current code.

Import the fixture `release` into a test module or a conftest.py. Then, with the usual fixtures:

    old = await spawn(env=release.env)  # the release's daemon
    new = await spawn()  # the current one, on the same namespace
    await wakeloop("export", "--redis", redis_url, env=release.env)
"""

from pathlib import Path
from typing import NamedTuple

import pytest

from bench import commits

COMMIT = "285212f"


class Release(NamedTuple):
    env: dict[str, str]  # a Python process that has these variables imports the release
    source: Path  # its files, such as examples/


def installed_release():
    """Installs it on first use, in a few seconds. Skips the test in a checkout without it."""
    try:
        installed = commits.install(COMMIT)
    except commits.NoSuchCommit as error:
        pytest.skip(f"needs the release from the repository's history. {error}")
    return Release({"PYTHONPATH": str(installed.packages)}, installed.source)


@pytest.fixture(scope="session")
def release():
    return installed_release()
