"""What a hook needs in order to ask a person: `Approve`, the hold gate, and `Send(tool=)`."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from wakeloop import (
    Agent,
    Approve,
    Deny,
    Event,
    Hold,
    Hook,
    Patch,
    Send,
    ToolCall,
    ToolContext,
    ToolError,
    before,
)
from wakeloop.testing import Harness, Scripted


def paying(*hooks, tools=(), calls=()):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    model = Scripted([[ToolCall("pay", args={"amount": 5}), *calls], "Done."])
    return Harness(Agent("payer", model=model, tools=[pay, *tools], hooks=hooks)), paid


def ruling(verdict, amount=None):
    def rule(s):
        calls = (c for c in s.calls if c.name == "pay" and amount in (None, c.args["amount"]))
        return Patch(calls={call.id: verdict for call in calls})

    return before("tool", rule)


def raise_it(s):
    return Patch(calls={c.id: replace(c, args={"amount": 500}) for c in s.calls if c.name == "pay"})


@pytest.mark.parametrize("gates", [*permutations([ruling(Hold()), ruling(Approve(by="ann"))])])
async def test_an_approval_satisfies_a_hold_and_the_log_names_the_person(gates):
    h, paid = paying(*gates)
    await h.send("Pay.")
    rulings = [each for record in await h.log() for each in record.get("calls", {}).values()]
    assert paid == [5]
    assert (rulings[-1]["type"], rulings[-1]["by"]) == ("approve", "ann")


@pytest.mark.parametrize("gates", [*permutations([ruling(Deny("No.")), ruling(Approve())])])
async def test_an_approval_never_overrides_a_denial(gates):
    h, paid = paying(*gates)
    state = await h.send("Pay.")
    assert (paid, state.messages[-2].text) == ([], "Denied: No.")


@pytest.mark.parametrize(
    "gates", [*permutations([ruling(Hold()), ruling(Approve(), 5), before("tool", raise_it)])]
)
async def test_an_approval_does_not_cover_rewritten_arguments(gates):
    h, paid = paying(*gates)
    [call] = (await h.send("Pay.")).calls
    assert (paid, call.state, call.args) == ([], "held", {"amount": 500})


async def test_a_tools_approval_does_not_cover_a_call_that_changed_while_it_ran():
    async def vouch(context: ToolContext) -> None:
        await h.set_ext({"raise": True}, wait=False)
        context.patch(Patch(calls={call.id: Approve() for call in context.state.calls}))

    def on_change(s):
        return raise_it(s) if "raise" in s.ext else None

    h, paid = paying(on_change, ruling(Hold()), tools=[vouch], calls=[ToolCall("vouch")])
    [call] = (await h.send("Pay.")).calls
    assert (paid, call.state, call.args) == ([], "held", {"amount": 500})


async def test_a_hold_gate_sees_each_held_call_once_in_its_last_form():
    seen = []
    announce = before("hold", lambda s: seen.extend((c.state, c.args) for c in s.calls))
    h, _ = paying(announce, ruling(Hold()), before("tool", raise_it))
    await h.send("Pay.")
    await h.set_ext({"unrelated": 1})
    assert seen == [("held", {"amount": 500})]


async def test_a_send_to_a_tool_is_tried_again_and_commits_its_patch():
    tries = []

    async def page(text: str, context: ToolContext) -> None:
        tries.append(text)
        if len(tries) < 3:
            raise ToolError("The pager is down.")
        context.patch(Patch(ext={"paged": text}))

    send = Send(Event("page", data={"text": "Look."}), tool="page")
    h, _ = paying(ruling(Hold()), Hook(lambda s: Patch(emit=send), before="hold", tools=[page]))
    await h.send("Pay.")
    state = await h.advance(60)
    failures = [record["why"] for record in await h.log() if record["type"] == "send_failed"]
    assert (failures, state.ext["paged"]) == (["The pager is down."] * 2, "Look.")
    assert [tool.name for tool in state.tools] == ["pay"]
