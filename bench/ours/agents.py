"""The agent under measurement: its hooks, its tool and its scripted model."""

from collections.abc import Sequence

from wakeloop import Agent, Hook, Message, ToolCall, Usage, tool
from wakeloop.models import (
    Anthropic,
    Model,
    ModelReply,
    ModelRequest,
    ModelStream,
    OpenAICompatible,
)
from wakeloop_hooks import budget, deliver, permissions

from ..provider import wire
from ..workload import ANSWER, SCRIPTS, fetch_record

APIS = ("Anthropic", "OpenAI-compatible")
_ENOUGH_TURNS = 1_000_000


class Playing(Model):
    """Plays the script that the transcript's first message names. Without one, it just answers."""

    name = "scripted"

    async def respond(self, request: ModelRequest, stream: ModelStream) -> ModelReply:
        script = SCRIPTS.get(request.messages[0].text)
        stream.usage = Usage(input_tokens=1, output_tokens=1)
        if script and (number := script.next_record()):
            call = ToolCall("fetch_record", args={"number": number})
            return ModelReply(Message("assistant", tool_calls=[call]), stop_reason="tool_use")
        return ModelReply(Message("assistant", content=ANSWER))


def through_sdk(api: str, url: str) -> Model:
    if api == "Anthropic":
        return Anthropic(wire.MODEL, base_url=url, api_key=wire.API_KEY)
    return OpenAICompatible(wire.MODEL, base_url=f"{url}/v1", api_key=wire.API_KEY)


def agent(
    name: str, model: Model | None = None, first: Sequence[Hook | Sequence[Hook]] = ()
) -> Agent:
    """An agent with the three hooks, after any that a row adds."""
    return Agent(
        name,
        model=model or Playing(),
        system="Fetch the records, one at a time.",
        tools=[tool(idempotent=False)(fetch_record)],
        hooks=[
            *first,
            deliver(),
            budget(turns=_ENOUGH_TURNS),
            permissions(allow=["fetch_record", "skill*"]),
        ],
        max_turns=_ENOUGH_TURNS,
    )
