"""Property tests that are quick and seeded, or as long as WAKELOOP_TEST_FUZZ_SECONDS says."""

import os
import random
import time

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

SECONDS = float(os.environ.get("WAKELOOP_TEST_FUZZ_SECONDS") or 0)
unhurried = pytest.mark.timeout(SECONDS + 180)


def fuzz(check, *strategies, examples=100):
    """Call `check` with drawn values: one seeded round, then random ones until the time is up."""
    deadline, number, cases = time.monotonic() + SECONDS, 0, 0
    options = settings(
        max_examples=examples * (5 if SECONDS else 1),
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking a slow case can take minutes
        suppress_health_check=list(HealthCheck),
    )

    @options
    @given(st.tuples(*strategies))
    def case(values):
        nonlocal cases
        cases += 1
        check(*values)

    while not cases or time.monotonic() < deadline:
        seed(number)(case)()
        number = random.getrandbits(32)
    print(f"{cases} cases")


def pieced(*pieces, most=12):
    """Text that is mostly made of pieces which mean something to the parser."""
    known = st.sampled_from(pieces)
    return st.lists(st.one_of(known, known.map(str), st.text(max_size=2)), max_size=most).map(
        "".join
    )


def mutated(original, pieces):
    """The text or bytes with a few spans replaced."""

    def apply(edits):
        result = original
        for start, length, piece in edits:
            result = result[:start] + piece + result[start + length :]
        return result

    edit = st.tuples(st.sampled_from(range(len(original) + 1)), st.integers(0, 8), pieces)
    return st.lists(edit, min_size=1, max_size=3).map(apply)


def paths(value, path=()):
    """The way to every value inside a document."""
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from paths(value[step], (*path, step))


def put(document, path, value):
    for step in path[:-1]:
        document = document[step]
    document[path[-1]] = value
