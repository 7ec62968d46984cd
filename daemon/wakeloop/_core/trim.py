"""Cut a patch down to what it changes.

A patch comes in with whole values. What goes to the log has differences for the transcript and the
inbox, and nothing that the instance already has, so that an idle hook leaves no trace.
"""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from . import notices
from .diff import Span, diff
from .draft import Draft
from .events import Event
from .fold import due_in
from .instance import Instance
from .messages import Message, ToolCall, is_blank
from .patch import Deny, Hold
from .records import Approved, Patched, Ruling
from .state import moment
from .subscriptions import Subscription
from .transcript import open_calls, repair, with_sound_ids
from .values import same


def trim(draft: Draft, patch: Patched) -> Patched:
    i = draft.instance
    rewrite, inject = None, list(patch.inject)
    after: Sequence[Message] = i.messages
    if patch.rewrite is not None:
        wanted = [piece for piece in patch.rewrite if isinstance(piece, Message)]
        if wanted[: len(i.messages)] == list(i.messages):
            inject = wanted[len(i.messages) :] + inject
        elif (repaired := repaired_for(draft, wanted)) != list(i.messages):
            rewrite, after = transcript_diff(i.messages, repaired), repaired

    calls = {id: ruling for id, ruling in patch.calls.items() if _rules(i.open_call(id), ruling)}
    denials = [
        notices.denied(call, ruling.why)
        for id, ruling in calls.items()
        if isinstance(ruling, Deny) and (call := i.open_call(id))
    ]
    return replace(
        patch,
        rewrite=rewrite,
        inject=(*denials, *_placeable(draft, inject, after if rewrite else ())),
        calls=calls,
        system=None if patch.system == i.system and not patch.restart else patch.system,
        tools=None if patch.tools == i.tools and not patch.restart else patch.tools,
        model=None if patch.model == i.model and not patch.restart else patch.model,
        ext={name: v for name, v in patch.ext.items() if not same(v, i.ext.get(name))},
        inbox=None if patch.inbox is None else _inbox_diff(i, patch.inbox),
        sections={name: v for name, v in patch.sections.items() if v != i.sections.get(name)},
        timers={
            name: seconds
            for name, seconds in patch.timers.items()
            if i.timers.get(name) != (None if seconds is None else due_in(i, seconds))
        },
        emit=tuple(replace(send, id=draft.new_id(), hops=i.hops + 1) for send in patch.emit),
        aliases=tuple(alias for alias in patch.aliases if alias not in i.aliases),
        subscriptions=patch.subscriptions and _new_subscriptions(i, patch.subscriptions),
        remove=None if patch.remove == i.to_remove else patch.remove,
    )


def _new_subscriptions(
    i: Instance, wanted: dict[str, Subscription | None]
) -> dict[str, Subscription | None]:
    """One without `since` begins now, unless the instance has it already."""
    changes = {}
    for name, new in wanted.items():
        old = i.subscriptions.get(name)
        if new and new.since is None:
            is_same = old and replace(old, since=None) == new
            new = old if is_same else replace(new, since=moment(i.now))
        if new != old:
            changes[name] = new
    return changes


def repaired_for(draft: Draft, messages: Sequence[Message]) -> list[Message]:
    i = draft.instance

    def closed(call_id: str) -> bool:
        return bool(i.messages.call(call_id)) and not i.open_call(call_id)

    # A queued call has yet to join the transcript, and must still find its id free.
    queued = {call.id for message in i.queued for call in message.tool_calls}
    mint = lambda: f"call_{draft.new_id()}"  # noqa: E731
    return repair(with_sound_ids(messages, queued.__contains__, mint), closed, mint)


def transcript_diff(old: Sequence[Message], new: Sequence[Message]) -> tuple[Span | Message, ...]:
    def key(message: Message) -> Hashable:
        return message.text, message.tool_call_id, *(call.id for call in message.tool_calls)

    return tuple(diff(old, new, key))


def _rules(call: ToolCall | None, ruling: Ruling) -> bool:
    """Whether the ruling does anything to the call. An approval satisfies `Hold`, never `Deny`."""
    if call is None or isinstance(ruling, Deny):
        return call is not None
    if isinstance(ruling, Hold):
        return call.state == "proposed"
    if isinstance(ruling, Approved):
        return call.state in ("proposed", "held") and call.since == ruling.since
    return call.state != "started" and not (
        ruling.name == call.name and same(ruling.args, call.args)
    )


def _placeable(draft: Draft, inject: list[Message], rewritten: Sequence[Message]) -> list[Message]:
    """The messages without blank ones and without results that answer no call."""
    if not inject:
        return inject
    i = draft.instance
    taken = {call.id for message in (*rewritten, *i.queued) for call in message.tool_calls}
    unanswered: set[str | None] = {call.id for call in open_calls(rewritten or i.messages)}
    kept = []
    for message in with_sound_ids(
        inject, lambda id: id in taken or i.messages.call(id), lambda: f"call_{draft.new_id()}"
    ):
        unanswered.update(call.id for call in message.tool_calls)
        if message.tool_call_id in unanswered if message.role == "tool" else not is_blank(message):
            unanswered.discard(message.tool_call_id)
            kept.append(message)
    return kept


def _inbox_diff(i: Instance, wanted: Sequence[Span | Event]) -> tuple[Span | Event, ...] | None:
    old = [stored.event for stored in i.inbox]
    new = [piece for piece in wanted if isinstance(piece, Event)]
    return None if new == old else tuple(diff(old, new, lambda event: (event.source, event.id)))
