"""What a hook returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from .events import Event
from .messages import Message, ToolCall
from .subscriptions import Subscription
from .values import Frozen

MessageLike = Message | Mapping[str, Any] | str


class Deny(Frozen, tag="deny"):
    """Answer a tool call with an error instead of running it. The model reads `why`."""

    why: str = ""


class Hold(Frozen, tag="hold"):
    """Park a tool call until a person approves or denies it. That person reads `why`."""

    why: str = ""


class Approve(Frozen, tag="approve"):
    """Let a tool call run as the hook sees it. The log names `by`, the person who said so.

    It satisfies any `Hold` and no `Deny`. If the call is rewritten, it no longer counts.
    """

    by: str = ""


class _Carrying(Frozen):
    event: Event | Mapping[str, Any]


class Send(_Carrying, kw_only=True):
    """An event to deliver after the commit: to an instance's inbox, or as a POST to `url`.

    `agent` defaults to the sender's own, and `key` to the event's or else the sender's.

    With `tool`, the tool of that name is called with the event's `data` as its arguments, until it
    returns without an error. The model is not told. Its patches are committed, and fire no hook.
    """

    agent: str | None = None
    key: str | None = None
    url: str | None = None
    tool: str | None = None


class Patch(Frozen, kw_only=True):
    """The changes that a hook asks for. A field left as None changes nothing.

    Attributes:
        inject: Messages to append. A string is a user message.
        messages: A new transcript, repaired if it is not valid.
        system: The system prompt until the run ends.
        tools: The tools until the run ends, as tools, `ToolSpec`s or names.
        model: The model until the run ends.
        ext: Top-level keys of `ext` to set; None removes one.
        append: By key of `ext`, items to add to its list. The log stores only those items.
        sections: Named texts that follow the system prompt; None removes one.
        stop: True ends the run and cancels its work. False keeps it open, or reopens it.
        restart: Cancel work and start a new run from this patch's `messages` and `inject`.
        interrupt: Cancel work in flight, and go on if a message is unanswered.
        wait: From a model gate or a tool gate, seconds to put the call or calls off.
        pause: Hold the instance until an operator resumes it.
        calls: By call id, a `Deny`, a `Hold`, an `Approve`, or the `ToolCall` to run instead.
        timers: By name, seconds until a durable timer fires; None clears one.
        emit: Events to deliver after the commit.
        aliases: Other keys that route to this instance.
        subscriptions: By name, events to receive without a route; None ends one.
        remove: True removes the instance, with its log and timers, once it is at rest and has
            nothing left to take in or send. False takes that back.
        totals: By group and name, amounts to add to sums that all instances of the agent share.
            They are added with the commit, exactly once, and outlive the instance.
        reason: Why, for the log.
    """

    inject: MessageLike | Sequence[MessageLike] | None = None
    messages: Sequence[MessageLike] | None = None
    system: str | None = None
    tools: Sequence[Any] | None = None
    model: Any = None
    ext: Mapping[str, Any] | None = None
    sections: Mapping[str, str | None] | None = None
    stop: bool | None = None
    restart: bool | None = None
    interrupt: bool | None = None
    wait: float | None = None
    pause: bool | None = None
    calls: Mapping[str, Deny | Hold | Approve | ToolCall] | None = None
    timers: Mapping[str, float | None] | None = None
    emit: Send | Sequence[Send] | None = None
    aliases: str | Sequence[str] | None = None
    reason: str | None = None
    append: Mapping[str, Sequence[Any]] | None = None
    subscriptions: Mapping[str, Subscription | None] | None = None
    remove: bool | None = None
    totals: Mapping[str, Mapping[str, float]] | None = None
