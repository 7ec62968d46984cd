"""What a `chat` token sees. Each view lists what it keeps, so that a new field is hidden."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from operator import eq

from msgspec.structs import replace

from .._core.fold import fold
from .._core.instance import Address, Instance
from .._core.messages import Message, ToolCall
from .._core.records import MessageReceived
from .._core.state import Failure, RunResult, State, spelled_out
from .._core.usage import NO_USAGE
from .._core.values import NO_KEYS, FrozenDict
from .._history.viewer import Viewer
from .._store.base import FeedEntry
from .._store.journal import Trimmed, Unreadable
from .schemas import Definition, Head

_FOLLOWED = 16  # instances whose last state one stream keeps
_FAILURE = Failure(kind="hidden", message="The agent has failed. Its operator can see why.")


def visible_messages(messages: Iterable[Message]) -> list[Message]:
    """Without hidden ones, the results of their calls, and a provider's own data."""
    visible, hidden_calls = [], set[str | None]()
    for message in messages:
        if message.hidden:
            hidden_calls.update(call.id for call in message.tool_calls)
        elif message.tool_call_id not in hidden_calls:
            is_providers = message.native and message.role != "user"
            visible.append(replace(message, native=NO_KEYS) if is_providers else message)
    return visible


def vetted(i: Instance) -> Instance:
    """Without a change that a hook failed on, since that hook may have been about to filter it."""
    if i.undo is None:
        return i
    return replace(i, messages=i.undo.messages, queued=i.undo.queued, calls=i.undo.calls)


def visible_state(state: State, ext: Iterable[str]) -> State:
    """Of a `vetted` instance's state, with only these keys of `ext`."""
    messages = visible_messages(state.messages)
    ids = {call.id for message in messages for call in message.tool_calls}

    def visible(calls: Iterable[ToolCall]) -> list[ToolCall]:
        return [call for call in calls if call.id in ids]

    result = state.result
    if result and result.text and not any(m.text == result.text for m in reversed(messages)):
        result = RunResult(data=result.data, turns=result.turns)
    return State(
        agent=state.agent,
        key=state.key,
        seq=state.seq,
        status=state.status,
        next_action=state.next_action,
        outcome=state.outcome,
        result=result,
        error=state.error and _FAILURE,
        messages=messages,
        queued=visible_messages(state.queued),
        calls=visible(state.calls),
        running=visible(state.running),
        ext=FrozenDict({name: state.ext[name] for name in ext if name in state.ext}),
        dry=state.dry,
        now=state.now,
        restart_seq=state.restart_seq,
        run_number=state.run_number,
        run_started=state.run_started,
        turn=state.turn,
    )


def visible_definition(d: Definition) -> Definition:
    return Definition(d.name, "", "", [], [], d.instances, removed=d.removed)


def visible_head(h: Head) -> Head:
    kept = h.agent, h.key, h.seq, h.status, h.outcome
    return Head(*kept, None, h.turn, 0, NO_USAGE, None, h.updated, [], dry=h.dry)


def _difference(old: Iterable[Message], new: Iterable[Message]) -> dict[str, object]:
    if old is new:
        return {}
    was, now = visible_messages(old), visible_messages(new)
    same = sum(1 for _ in takewhile(bool, map(eq, was, now)))
    if same == len(was) == len(now):
        return {}
    return {"messages": spelled_out(now[same:]), "message_offset": same}


class ChatFeed:
    """What each commit changes in the visible conversation.

    Its records will not do: they have an answer as it was before the hooks rewrote or hid it.
    """

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._latest: dict[Address, Instance] = {}

    async def changes(self, entry: FeedEntry) -> dict[str, object]:
        """Nothing if the instance has been deleted since, or its log trimmed."""
        if (before := await self._before(entry)) is None:
            return {}
        commit = entry.commit.decoded()
        after = self._latest[entry.address] = fold(before, commit)
        if len(self._latest) > _FOLLOWED:
            del self._latest[next(iter(self._latest))]
        changes = _difference(vetted(before).messages, vetted(after).messages)
        if isinstance(first := commit.records[0], MessageReceived):
            changes["received"] = first.id
        return changes

    async def _before(self, entry: FeedEntry) -> Instance | None:
        wanted = entry.incarnation, entry.commit.seq - 1
        found = self._latest.pop(entry.address, None)
        if entry.commit.status == "deleted":
            return None
        if not (found and (found.incarnation, found.seq) == wanted):
            with suppress(Trimmed, Unreadable):
                found = await self._viewer.state(entry.address, entry.commit.seq - 1)
        return found if found and (found.incarnation, found.seq) == wanted else None
