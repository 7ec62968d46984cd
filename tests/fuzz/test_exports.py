"""A damaged export is refused by line, or else goes in whole and can be exported again."""

import asyncio
import io
import json
import re

from hypothesis import strategies as st

from support import ROOT
from support.fuzzing import fuzz, mutated, paths, pieced, put, unhurried
from wakeloop._store.export.reading import BadExport, Export
from wakeloop._store.redis import exporting, importing
from wakeloop._store.redis.link import Link


def small_export():
    """One of each shared line and a few instances, so that an edit is likely to matter."""
    kept, kinds, key = [], set(), None
    for text in (ROOT / "tests" / "fixtures" / "format-1.jsonl").read_bytes().splitlines():
        line = json.loads(re.sub(rb"([a-e])\1{99,}", rb"\1", text))
        key = line["key"] if line["type"] == "instance" else key
        if line["type"] in ("instance", "snapshot", "commit", "input"):
            kept += [line] if key in ("paused", "long", "unborn") else []
        elif line["type"] not in kinds:
            kinds.add(line["type"])
            kept.append(line)
    kept[-1]["lines"] = len(kept)
    return kept


def as_bytes(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def with_value(path, value):
    put(lines := json.loads(json.dumps(LINES)), path, value)
    return as_bytes(lines)


def with_line_moved(source, target):
    lines = list(LINES)
    lines.insert(target, lines.pop(source))
    return as_bytes(lines)


LINES = small_export()
TEXT = pieced(
    "seq", "snapshot", "bytes", "status", "day", ":", " ", "{", "}", "1", "\ud800", most=2
)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 10**13 - 1, 10**14, 2**53, 2**63, 10**30]) | st.floats()
LEAVES = st.none() | st.booleans() | NUMBERS | TEXT
VALUES = LEAVES | st.lists(LEAVES, max_size=1) | st.dictionaries(TEXT, LEAVES, max_size=2)
PLACES = st.sampled_from(range(len(LINES)))
FILES = st.one_of(
    st.builds(with_value, st.sampled_from([p for p in paths(LINES) if len(p) <= 3]), VALUES),
    st.builds(with_line_moved, PLACES, PLACES),
    mutated(as_bytes(LINES), st.binary(max_size=2) | st.sampled_from([b"\n", b"\r", b"[" * 9999])),
)


@unhurried
def test_a_bent_export_is_refused_or_goes_in_whole(redis_url, namespace):
    link = Link(redis_url)

    def quiet(*_):
        pass

    async def checked(data):
        return await importing.check(Export(io.BytesIO(data), "file"), quiet)

    async def check(data):
        try:
            held = await checked(data)
        except BadExport as error:
            return str(error)
        try:
            await importing.restore(link, namespace, 2, Export(io.BytesIO(data), "file"), quiet)
            await exporting.export(link, namespace, again := io.BytesIO(), quiet)
        finally:
            await link.call("DEL", *await link.call("KEYS", f"{namespace}:*"))
        back = await checked(again.getvalue())
        assert (back.instances, back.commits, back.inputs) == (3, held.commits, held.inputs)

    def run(data):
        refusal = runner.run(check(data))
        assert refusal is None or re.match(r"file(, line \d+:| is) ", refusal)

    with asyncio.Runner() as runner:
        assert runner.run(check(as_bytes(LINES))) is None
        fuzz(run, FILES)
        runner.run(link.close())
