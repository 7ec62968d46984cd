"""Files as they arrive: saved by Windows, cut short, or edited."""

import gzip
import json

import pytest

from support import ROOT
from wakeloop._store.export.reading import BadExport

DATA = (ROOT / "tests" / "fixtures" / "format-1.jsonl").read_bytes()
LINES = DATA.splitlines(keepends=True)


def first(kind):
    return next(n for n, line in enumerate(LINES) if json.loads(line)["type"] == kind)


def replaced(index, *new):
    return b"".join([*LINES[:index], *new, *LINES[index + 1 :]])


def edited(index, **fields):
    return replaced(index, json.dumps(json.loads(LINES[index]) | fields).encode() + b"\n")


COMMIT, INPUT, INSTANCE, LAST = first("commit"), first("input"), first("instance"), len(LINES) - 1
FAULTS = {
    "empty": (b"", None, "is empty"),
    "compressed": (gzip.compress(DATA), None, "gunzip"),
    "not an export": (b"agent,key\n", 0, "not an export's header"),
    "newer": (edited(0, format=3, novel=True), 0, "format 3.*Upgrade"),
    "no end": (replaced(LAST), LAST - 1, "cut short"),
    "cut in a line": (b"".join(LINES[: COMMIT + 1])[:-9], COMMIT, "cut short"),
    "line lost": (replaced(1), LAST - 1, f"had {len(LINES)} lines"),
    "commit lost": (replaced(COMMIT + 1), COMMIT + 1, "commit 2 of agent"),
    "log too short": (edited(INSTANCE, seq=999), None, "not at 999"),
    "instance lost": (replaced(INSTANCE), INSTANCE, "does not follow its instance"),
    "input twice": (replaced(INPUT, *[LINES[INPUT]] * 2), INPUT + 1, "twice"),
    "two exports": (DATA + DATA, LAST + 1, "one export at a time"),
    "bad record": (edited(COMMIT, records=[{"type": "novel"}]), COMMIT, "novel"),
    "bad lane": (edited(INPUT, lane="fast"), INPUT, "fast"),
    "bad agent": (edited(INSTANCE, agent="a:b"), INSTANCE, "agent"),
    "bad guard": (edited(INSTANCE, guard={"snapshot": "x"}), INSTANCE, "cannot hold 'snapshot'"),
    "bad bytes": (replaced(INPUT, LINES[INPUT].replace(b'"id":"', b'"id":"\xff')), INPUT, "utf-8"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_faulty_file_is_refused_by_line_before_anything_is_written(
    fault, mover, namespace, raw_redis
):
    data, index, complaint = FAULTS[fault]
    where = "" if index is None else f", line {index + 1}: "
    with pytest.raises(BadExport, match=f"^backup.jsonl{where}.*{complaint}"):
        await mover.restore(namespace, data)
    assert await raw_redis.keys(f"{namespace}:*") == []


@pytest.mark.parametrize(
    "data",
    [
        DATA.decode().replace("\n", "\r\n").encode("utf-8-sig"),
        DATA.decode().replace("\n", "\r\n").encode("utf-16"),
        b"\n" + DATA.replace(b"\n", b"\n \n").rstrip(),
        "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in LINES).encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "blank lines", "written again"],
)
async def test_other_spellings_of_a_file_give_the_same(data, mover, namespace):
    await mover.restore(namespace, data)
    assert mover.content(await mover.export(namespace))[0] == mover.content(DATA)[0]
