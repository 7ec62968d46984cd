"""The base of a source's tools, which take their target from the instance's own events."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from wakeloop import Event, SetupError, Tool, ToolContext, ToolError

from .._signing import Secrets
from .api import Api
from .marks import Marks

Test = Callable[[Event], object]

_RECENT = 50


class Tools:
    targets: Sequence[Test] = (
        lambda event: event.facts.get("number"),
        lambda event: event.facts.get("ci") == "failed",
    )
    """What its tools act on, however long ago that came."""

    def __init__(self, source: str, api: Api, secrets: Secrets) -> None:
        self.source = source
        self.api = api
        if callable(api.token):
            self.marks = Marks(secrets.derived_keys)
        else:
            self.marks = Marks([api.token.encode()] if api.token else [])

    def offer(self, method: Callable[..., Any], *, idempotent: bool = False) -> Tool:
        if not self.api.token:
            vendor = self.api.vendor
            raise SetupError(
                f"{self.source}.{method.__name__} calls {vendor}'s API, which needs a token. "
                f'Pass token=env("{vendor.upper()}_TOKEN") to {vendor}().'
            )
        name = re.sub(r"[^\w-]", "_", f"{self.source}_{method.__name__}")
        return Tool(method, name=name, idempotent=idempotent)

    async def events(self, context: ToolContext, *wanted: Test) -> list[Event]:
        """This source's recent events, newest first, and the last older one for each unmet test.

        Those still in the inbox come last: the model cannot be answering what it has not read.
        """
        unread = [event for event in context.state.inbox if event.source == self.source]
        unread_ids, unmet = {event.id for event in unread}, [*self.targets, *wanted]
        read: list[Event] = []
        async for event in context.recent_events():
            if event.source != self.source or event.id in unread_ids:
                continue
            if len(read) < _RECENT or any(test(event) for test in unmet):
                read.append(event)
                unmet = [test for test in unmet if not test(event)]
            if len(read) >= _RECENT and not unmet:
                break
        return [*read, *reversed(unread)]


def check_length(text: str, longest: int) -> None:
    if not text.strip():
        raise ToolError("The text is empty. Pass what you want to say.")
    if len(text) > longest:
        raise ToolError(f"The text has {len(text)} characters. Shorten it to {longest}.")
