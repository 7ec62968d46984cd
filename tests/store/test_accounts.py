"""An account's sums in Redis, as hours and days go by."""

import pytest

from wakeloop import Usage
from wakeloop._core.instance import Address
from wakeloop._store.base import WINDOW_MS, Entry, Input, Lane, Write

USED = Usage(input_tokens=3, usd=0.1, turns=1)


@pytest.mark.parametrize("backend", ["valkey", "cluster"], indirect=True)
async def test_a_resent_commit_counts_once_and_only_the_total_outlasts_400_days(store):
    await store.put(Address("agent", "k"), Input("first", Lane.OTHER, b"body"))
    (claim,) = (await store.claim("agent", 1, 60_000, "k")).taken
    for seq, day in enumerate([1, 2, 402], 1):
        entry = Entry(seq, day * WINDOW_MS["day"], "idle", b"[]")
        write = Write(f"w{seq}", [entry], "idle", charges={"{a}:é": USED, "b": USED})
        await store.commit(claim.lease, write)
        await store.commit(claim.lease, write)
    assert await store.accounts.periods("{a}:é") == {
        ("day", 2): USED,
        ("day", 402): USED,
        ("hour", 402 * 24): USED,
        ("lifetime", 0): Usage(input_tokens=9, usd=0.3, turns=3),
    }
    assert await store.account_usage("b", "day") == Usage()
