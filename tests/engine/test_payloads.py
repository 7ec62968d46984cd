"""An event's data is made read-only when it is first read. Each way of reading must see that."""

import copy
import json
import pickle
from typing import Any

import msgspec
import pydantic
import pytest

from support.agents import event, harness
from wakeloop import Patch, ToolCall

DATA = {"labels": [{"name": "bug"}], "number": 7}


async def first_read(read):
    """What `read` makes of the data, in a hook that is the first to see it."""
    found = []
    h = harness(None, lambda s: found.append(read(s.event.data)))
    await h.push(event(data=DATA))
    assert h.state.status == "idle", h.state.reason
    return found[0]


def matched(data):
    match data:
        case {"labels": labels}:
            return labels


class Issue(pydantic.BaseModel):
    labels: Any
    number: int


WAYS_TO_THE_LABELS = {
    "index": lambda data: data["labels"],
    "get": lambda data: data.get("labels", []),
    "values": lambda data: next(iter(data.values())),
    "items": lambda data: next(iter(data.items()))[1],
    "copy": lambda data: data.copy()["labels"],
    "copy.copy": lambda data: copy.copy(data)["labels"],
    "dict": lambda data: dict(data)["labels"],
    "unpacking": lambda data: {**data}["labels"],
    "keywords": lambda data: (lambda labels, number: labels)(**data),
    "or": lambda data: (data | {})["labels"],
    "or from the right": lambda data: ({} | data)["labels"],
    "reversed": lambda data: [data[key] for key in reversed(data)][-1],
    "match": matched,
    "a call's arguments": lambda data: ToolCall("add", args=data).args["labels"],
    "pydantic": lambda data: Issue.model_validate(data).labels,
}


@pytest.mark.parametrize("read", WAYS_TO_THE_LABELS.values(), ids=WAYS_TO_THE_LABELS)
async def test_what_is_inside_is_read_only(read):
    labels = await first_read(read)
    assert labels == DATA["labels"]
    for change in (labels.clear, labels[0].clear):
        with pytest.raises(TypeError, match="read-only"):
            change()


WHOLE_COPIES = {
    "deepcopy": copy.deepcopy,
    "json": lambda data: json.loads(json.dumps(data)),
    "msgspec": lambda data: msgspec.json.decode(msgspec.json.encode(data)),
    "to_builtins": msgspec.to_builtins,
    "pickle": lambda data: pickle.loads(pickle.dumps(data)),
}


@pytest.mark.parametrize("read", WHOLE_COPIES.values(), ids=WHOLE_COPIES)
async def test_a_whole_copy_is_equal_and_can_be_changed(read):
    made = await first_read(read)
    assert made == DATA
    made["labels"].clear()


async def test_it_compares_and_prints_as_a_dict_and_cannot_be_changed_before_it_is_read():
    assert await first_read(lambda data: (data == DATA, repr(data))) == (True, repr(DATA))
    h = harness(None, lambda s: s.event.data.update(number=8))
    await h.push(event(data=DATA))
    assert "read-only" in h.state.reason


async def test_it_stays_read_only_when_a_patch_puts_it_into_ext():
    h = harness(None, lambda s: Patch(ext={"kept": s.event.data}))
    await h.push(event(data=DATA))
    with pytest.raises(TypeError, match="read-only"):
        dict.__getitem__(h.state.ext["kept"], "labels").clear()
