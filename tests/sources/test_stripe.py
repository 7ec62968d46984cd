import pytest

from support.daemons import SECRET
from support.deliveries import assert_reads_the_same, assert_survives_any_field, one
from wakeloop_sources import Stripe

source = Stripe(SECRET)


def event(**subject):
    return {
        "id": "evt_1",
        "type": "charge.failed",
        "created": 1_900_000_000,
        "livemode": False,
        "data": {"object": subject, "previous_attributes": {"status": "pending", "paid": True}},
    }


@pytest.mark.parametrize(
    ("body", "key"),
    [
        (event(id="ch_1", customer="cus_1"), "cus_1"),
        (event(id="ch_1", customer={"id": "cus_1"}), "cus_1"),
        (event(id="cus_1", object="customer"), "cus_1"),
        (event(id="po_1", customer=None), "po_1"),
        ({"id": "evt_1", "type": "v2.novel", "related_object": {"id": "mtr_1"}}, "mtr_1"),
        (event(object="balance"), None),
    ],
)
async def test_the_key_is_the_customer_or_else_the_object(body, key):
    received = await one(source, body)
    assert (received.id, received.type, received.key) == ("evt_1", body["type"], key)


async def test_a_failed_charge_says_how_much_and_why():
    body = event(
        id="ch_1", customer="cus_1", amount=950, currency="eur", failure_message="No funds"
    )
    received = await one(source, body)
    assert received.text == (
        "charge.failed ch_1 of customer cus_1 (test mode)\n"
        "Amount: 950 EUR in its smallest unit\nReason: No funds\nChanged: paid, status"
    )
    assert (received.facts["amount"], received.facts["livemode"]) == (950, False)
    assert (received.automated, received.trusted) == (True, False)
    await assert_reads_the_same(source, body)
    await assert_survives_any_field(source, body)
