"""Short runs of the harness. Each strikes with every one of its faults at least once."""

import re

import pytest

from chaos.checks import violations
from chaos.faults import DEPLOYS, KILLS_IN_MOVES, LANES, OF_REDIS, STALLS, faults_of
from chaos.phase import Plan, run

pytestmark = pytest.mark.timeout(800)  # a loaded machine makes a run slow, not wrong


async def test_every_promise_holds_through_the_faults_of_a_single_server(tmp_path):
    """Each kill costs a daemon's start, so most steps of a move are left to the long run."""
    left_out = {name for name in KILLS_IN_MOVES if not re.search("instance leaves|back", name)}
    lanes = [
        {name: fault for name, fault in lane.items() if name not in left_out}
        for lane in LANES["single"]
        if lane is not STALLS
    ]
    outcome = await run(Plan("single", seed=1, events=2000, calm=20), tmp_path, lanes)
    assert violations(outcome.evidence) == []


async def test_no_fault_of_one_party_stalls_the_rest(tmp_path):
    """In one lane, so that no daemon is restarted for another reason, which would hide a stall."""
    lane = {**STALLS, "log unreadable": faults_of("single")["log unreadable"]}
    outcome = await run(Plan("no-archive", seed=1, events=500, rate=50, calm=5), tmp_path, [lane])
    assert violations(outcome.evidence) == []


@pytest.mark.parametrize("topology", ["sentinel", "cluster"])
async def test_every_promise_holds_through_failovers_and_slot_moves(tmp_path, topology):
    lanes = [OF_REDIS[topology], {"deploy": DEPLOYS["deploy by reloads"]}]
    outcome = await run(Plan(topology, seed=1, events=500), tmp_path, lanes)
    assert violations(outcome.evidence) == []
