"""The release, installed from the repository's history, to run beside the current code."""

import pytest

from bench import commits

COMMIT = "285212f"


def installed_release():
    try:
        return commits.install(COMMIT)
    except commits.NoSuchCommit as error:
        pytest.skip(f"needs the release from the repository's history. {error}")
