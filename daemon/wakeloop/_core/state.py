"""The state of an instance as hooks, tools and clients see it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr

from .events import INBOX, Event, StoredEvent, as_event
from .messages import Message, ToolCall, ToolSpec
from .subscriptions import Subscription
from .usage import Usage
from .values import NO_ITEMS, NO_KEYS, Frozen, FrozenList, freeze
from .variant import Variant

Status = Literal["running", "waiting", "idle", "paused", "failed"]
Outcome = Literal["answered", "stopped", "finished"]
Action = Literal["model", "tool", "rest"]
Kind = Literal[
    "message", "event", "ext", "response", "tool_result", "timer", "error", "control", "match"
]

EPOCH = datetime.fromtimestamp(0, UTC)


def moment(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)


class Failure(Frozen, kw_only=True):
    """What went wrong. `kind` is `hook`, `limit`, `output`, or a `ModelError`'s."""

    kind: str
    message: str
    hook: str | None = None
    traceback: str | None = None

    def __str__(self) -> str:
        return self.message


class Change(Frozen, kw_only=True):
    """The change that the hooks are looking at.

    `message` comes with a message, a response or a tool result, `call` with a tool result or an
    approval, `name` with a timer or a control, and `error` with an error. A match has the
    `name` of a subscription, the `event` that it asked for, and when that `arrived`. If the agent
    can subscribe, a message or an event has `arrived` too. An approval is `edited` if the person
    changed the call's arguments. A sub-agent's answer has `ext`: its values of the keys that it
    inherited with hooks.
    """

    kind: Kind
    message: Message | None = None
    call: ToolCall | None = None
    name: str | None = None
    error: Failure | None = None
    event: Event | None = None
    arrived: datetime | None = None
    ext: Mapping[str, Any] | None = None
    edited: bool = False


class RunResult(Frozen, kw_only=True):
    """How a run ended: its last answer, its typed output if it has one, and its model calls."""

    text: str = ""
    data: Any = None
    turns: int = 0

    def __post_init__(self) -> None:
        force_setattr(self, "data", freeze(self.data))


class Relative(Frozen, kw_only=True):
    """Another instance: a sub-agent's parent, or a child."""

    agent: str
    key: str


class State(Frozen, kw_only=True):
    """One instance of an agent. It is read-only: a hook changes it by returning a `Patch`.

    `now` is the time of the change, as a `datetime` in UTC. Use it in place of the system's clock,
    so that tests and backtests can replay the hook. docs/hooks.md explains every field.
    """

    agent: str
    key: str
    seq: int = 0
    status: Status = "idle"
    next_action: Action | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    result: RunResult | None = None
    error: Failure | None = None

    messages: Sequence[Message] = NO_ITEMS
    queued: Sequence[Message] = NO_ITEMS
    calls: Sequence[ToolCall] = NO_ITEMS
    running: Sequence[ToolCall] = NO_ITEMS

    system: str = ""
    sections: Mapping[str, str] = NO_KEYS
    tools: Sequence[ToolSpec] = NO_ITEMS
    model: str = ""
    variant: Variant | None = None  # of the latest model call

    ext: Mapping[str, Any] = NO_KEYS
    timers: Mapping[str, datetime] = NO_KEYS
    aliases: Sequence[str] = NO_ITEMS
    subscriptions: Mapping[str, Subscription] = NO_KEYS
    accounts: Sequence[str] = ()  # that its usage is charged to
    parent: Relative | None = None
    children: Mapping[str, Relative] = NO_KEYS
    dry: bool = False  # in a dry copy or its sub-agent, in an eval, and in a captured test

    change: Change = msgspec.field(default_factory=lambda: Change(kind="control"))
    event: Event | None = None
    now: datetime = EPOCH

    restart_seq: int = 0
    run_number: int = 0
    run_started: datetime | None = None
    run_usage: Usage = msgspec.field(default_factory=Usage)
    turn: int = 0
    usage: Usage = msgspec.field(default_factory=Usage)
    context_tokens: int = 0

    renamed_tools: Mapping[str, str] = NO_KEYS  # a former name -> the present one
    renamed_agents: Mapping[str, str] = NO_KEYS

    @property
    def last(self) -> Message | None:
        """The newest message of the transcript."""
        return self.messages[-1] if self.messages else None

    @property
    def inbox(self) -> Sequence[Event]:
        """`ext["inbox"]` as events, oldest first."""
        if not (items := self.ext.get(INBOX)):
            return NO_ITEMS
        return FrozenList([x.event if isinstance(x, StoredEvent) else as_event(x) for x in items])


def spelled_out(value: Any) -> Any:
    """The value ready for JSON, with the defaults and properties that the log leaves out."""
    if isinstance(value, msgspec.Struct):
        derived = {State: ("last", "inbox"), Message: ("text",)}.get(type(value), ())
        names = (*value.__struct_fields__, *derived)
        return {name: spelled_out(getattr(value, name)) for name in names}
    if isinstance(value, Sequence) and value and isinstance(value[0], msgspec.Struct):
        return [spelled_out(item) for item in value]
    return value
