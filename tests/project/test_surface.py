import importlib
import os
from pathlib import Path

import pytest

from surface import http, operating, promises, python, stored
from wakeloop import Agent, App
from wakeloop.testing import Scripted

RECORD = Path(__file__).with_name("surface.txt")
HOW_TO_RECORD = "WAKELOOP_TEST_RECORD=1 ./dev test tests/project/test_surface.py"


@pytest.fixture
async def current(serve, raw_redis, namespace, tmp_path):
    daemon = await serve(App([Agent("agent")], model=Scripted(["Hello."])))
    async with daemon.client as client:
        await client.set_ext("agent", "key", {"name": "value"})
        await client.send("agent", "key", "Hello.", wait=30)
    return dict(
        [
            *python.surface(),
            *operating.commands(),
            *operating.variables(),
            *operating.toml_keys(tmp_path),
            *operating.packaging(),
            *operating.metrics(),
            *http.surface((await daemon.http("GET", "/openapi.json")).json),
            *stored.formats(),
            *[each async for each in stored.keys(raw_redis, namespace, "agent", "key")],
        ]
    )


def complaint(recorded, current):
    if broken := promises.broken(recorded, current):
        return "\n  ".join(["A release promised these, so keep them working:", *broken])
    if new := promises.unrecorded(recorded, current):
        advice = f"These would be public for good. Hide them, or record them: {HOW_TO_RECORD}"
        return "\n  ".join([advice, *new])
    return None


async def test_the_surface_is_the_one_on_record(current):
    recorded = promises.loads(RECORD.read_text())
    if os.environ.get("WAKELOOP_TEST_RECORD") and not promises.broken(recorded, current):
        RECORD.write_text(promises.dumps(current, RECORD.read_text()))
    if problem := complaint(promises.loads(RECORD.read_text()), current):
        pytest.fail(problem, pytrace=False)


def test_the_record_is_sorted_and_a_removal_of_each_kind_is_noticed():
    recorded = promises.loads(RECORD.read_text())
    assert promises.dumps(recorded, RECORD.read_text()) == RECORD.read_text()
    kinds = {subject.split()[0]: subject for subject in recorded}
    assert sorted(kinds) == [
        *("command", "export", "http", "json", "metric", "package", "python"),
        *("record", "redis", "snapshot", "stored", "toml", "variable"),
    ]
    for gone in kinds.values():
        rest = {subject: traits for subject, traits in recorded.items() if subject != gone}
        assert complaint(recorded, rest).endswith(f"so keep them working:\n  {gone} is gone")


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        (lambda a, b=1: 0, "f c is gone"),
        (lambda a, renamed=1, *, c=2: 0, "f b is gone"),
        (lambda a, c=2, b=1: 0, "f b has lost: position 2"),
        (lambda a, *, b=1, c=2: 0, "f b has lost: position 2"),
        (lambda a, /, b=1, *, c=2: 0, "f a has lost: keyword"),
        (lambda a, b, *, c=2: 0, "f b is now required"),
        (lambda a, b=1, *, c=2, d: 0, "f d is now required"),
        (lambda a, b=1, *, c=2, d=3: 0, f"{HOW_TO_RECORD}\n  f d"),
        (lambda a=0, b=1, *, c=2: 0, f"{HOW_TO_RECORD}\n  f a"),
        (lambda a, b=1, c=2: 0, f"{HOW_TO_RECORD}\n  f c"),
    ],
)
def test_a_changed_signature_is_a_broken_promise_or_an_addition(changed, said):
    recorded = dict(python.function("f", lambda a, b=1, *, c=2: 0))
    assert complaint(recorded, recorded) is None
    assert complaint(recorded, dict(python.function("f", changed))).endswith(said)


def test_a_subject_that_grows_keeps_its_earlier_line():
    earlier, grown = promises.dumps({"f a": {"text", "required"}}), {"f a": {"text", "number"}}
    record = promises.dumps(grown, earlier)
    assert record.splitlines()[1:] == ["f a = number, text", "f a = required, text"]
    assert promises.loads(record) == grown


@pytest.mark.parametrize("name", python.MODULES)
def test_a_public_module_shows_only_what_it_exports(name, monkeypatch):
    module = importlib.import_module(name)
    assert python.strays(module) == []
    monkeypatch.setattr(module, "helper", 1, raising=False)
    assert python.strays(module) == [f"{name}.helper"]


def test_every_public_name_has_a_docstring():
    assert list(python.undocumented(python.exported())) == []


def test_a_missing_docstring_is_noticed():
    class Bare(Exception):
        def method(self):
            pass

    things = [("Bare", Bare), ("function", lambda: 0), ("Agent", Agent)]
    assert list(python.undocumented(things)) == ["Bare", "Bare.method", "function"]
