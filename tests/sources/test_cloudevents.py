import json
from datetime import UTC, datetime

import pytest

from support import samples
from support.daemons import SECRET
from support.deliveries import assert_reads_the_same, assert_survives_any_field, one, post, receive
from wakeloop import Agent, App, Rejected, Route
from wakeloop.testing import Scripted
from wakeloop_sources import CloudEvents

source = CloudEvents(SECRET)
STRUCTURED = {"Content-Type": "application/cloudevents+json; charset=utf-8"}
BATCH = {"Content-Type": "application/cloudevents-batch+json"}
BARE = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "order.paid"}
BINARY = {f"Ce-{name}": value for name, value in BARE.items()}
FULL = BARE | {
    "subject": "café 7",
    "time": "2030-01-01T02:00:00.000000001+02:00",
    "datacontenttype": "application/json",
    "data": {"total": 5, "items": ["tea"]},
}


@pytest.mark.parametrize("path", samples("cloudevents/*.json"))
async def test_a_real_event_has_the_right_facts(path):
    body, event = json.loads(path.read_bytes()), await one(source, path.read_bytes(), STRUCTURED)
    assert (event.type, event.key) == (body["type"], body.get("subject", body["source"]))
    assert (event.facts["id"], event.data) == (body["id"], body)
    await assert_reads_the_same(source, body)


async def test_the_three_modes_read_the_same():
    event = await one(source, FULL, STRUCTURED)
    assert (event.key, event.time) == ("café 7", datetime(2030, 1, 1, tzinfo=UTC))
    more = {"ce-subject": "caf%C3%A9%207", "ce-time": FULL["time"]}
    more["Content-Type"] = "application/json"
    assert await one(source, FULL["data"], BINARY | more) == event
    assert await one(source, [FULL], BATCH) == event
    assert await receive(source, [], BATCH) == []


async def test_a_binary_body_is_kept_as_text_or_as_base64():
    text = await one(source, b"caf\xe9", BINARY | {"Content-Type": "text/plain; charset=latin-1"})
    image = await one(source, b"\xff\x00", BINARY | {"Content-Type": "image/png"})
    assert (text.key, text.data["data"]) == ("/shop", "café")
    assert image.data["data_base64"] == "/wA="
    assert (await one(source, b"", BINARY)).data == BARE


async def test_an_event_is_known_by_its_source_and_id_together(serve):
    agent = Agent("orders", model=Scripted(lambda _: "ok"))
    daemon = await serve(App([agent], routes=[Route(source, to=agent)]))
    batch = [FULL, FULL | {"source": "/till"}, FULL | {"data": None}]
    receipt = await post(daemon, "cloudevents", batch)
    assert [each["status"] for each in receipt["events"]] == ["stored", "stored", "duplicate"]


async def test_a_missing_attribute_or_another_format_is_named():
    with pytest.raises(Rejected, match=r"CloudEvent 2 .* no `id`"):
        await receive(source, [BARE, BARE | {"id": None}], BATCH)
    with pytest.raises(Rejected, match="JSON event format"):
        await receive(source, b"\x00", {"Content-Type": "application/cloudevents+avro"})


async def test_any_optional_field_may_be_null_or_retyped():
    body = FULL | {"data_base64": "e30="}
    await assert_survives_any_field(source, body, keep=("id", "source", "type"))
    await assert_reads_the_same(source, FULL)
