"""A model that makes the tool calls that it is sent as JSON, and answers with their results."""

import json
from itertools import takewhile

from wakeloop import ToolCall
from wakeloop._history.backtest import backtest


def errand(tool, **args):
    """A message that asks for one call. Join several with newlines to have them run together."""
    return json.dumps([tool, args])


def run_errands(request):
    said = [message for message in request.messages if not message.hidden]
    if results := list(takewhile(lambda message: message.role == "tool", reversed(said))):
        return "\n".join(message.text for message in reversed(results))
    asked = [json.loads(line) for line in said[-1].text.splitlines() if line.startswith('["')]
    return [ToolCall(tool, args=args) for tool, args in asked] or "Heard."


async def do(harness, tool, **args):
    """The result of one call."""
    return (await harness.send(errand(tool, **args))).last.text


async def differences(engine, address):
    tested = await backtest(engine.agents[address.agent], engine.journal, address)
    assert tested.commits
    return [each.text for each in tested.differences]
