"""Short runs of the harness. Each strikes with every one of its faults at least once."""

import pytest

from chaos.checks import violations
from chaos.faults import LANES
from chaos.phase import Plan, run

pytestmark = pytest.mark.timeout(600)  # a loaded machine makes a run slow, not wrong


async def test_every_promise_holds_through_every_fault_of_a_single_server(tmp_path):
    outcome = await run(Plan("single", seed=1, events=2000, faults=25, calm=50), tmp_path)
    assert violations(outcome.evidence) == []


@pytest.mark.parametrize("topology", ["sentinel", "cluster"])
async def test_every_promise_holds_through_failovers_and_slot_moves(tmp_path, topology):
    _, of_redis, _ = LANES[topology]
    outcome = await run(Plan(topology, seed=1, events=500), tmp_path, lanes=[of_redis])
    assert violations(outcome.evidence) == []
