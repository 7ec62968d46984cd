"""What an agent's `notify` URL is told about a commit."""

from collections.abc import Iterator
from typing import Any

from .._config import mask, secrets_in
from .._core import records as r
from .._core.draft import Draft
from .._core.events import Event
from .._core.state import moment, spelled_out
from .._core.values import thaw
from .kit import Kit


def notifications(draft: Draft, kit: Kit) -> Iterator[r.Outgoing]:
    i = draft.instance
    if i.setup.notify is None and kit.agent.notify:
        url, secrets = mask(kit.agent.notify), secrets_in(kit.agent.notify)
    elif i.setup.notify:
        url, secrets = i.setup.notify, i.setup.secrets
    else:
        return
    for kind, details in _news(draft):
        data = {"agent": i.agent, "key": i.key, "seq": i.seq + 1, "status": i.status, **details}
        id = draft.new_id()
        event = Event(kind, id=id, source=i.agent, key=i.key, time=moment(i.now), data=thaw(data))
        yield r.Outgoing(event, id=id, url=url, secrets=secrets)


def _news(draft: Draft) -> Iterator[tuple[str, dict[str, Any]]]:
    i = draft.instance
    for call in i.calls:
        if call.state == "held" and call.since > i.seq:
            yield "call.held", {"call": spelled_out(call)}
    for record in draft.records:
        if isinstance(record, r.Rested):
            yield "run.ended", {**spelled_out(record), "usage": spelled_out(i.run_usage)}
        elif isinstance(record, r.Failed):
            error = record.error  # the traceback stays at home
            yield (
                "instance.failed",
                {"kind": error.kind, "reason": error.message, "hook": error.hook},
            )
