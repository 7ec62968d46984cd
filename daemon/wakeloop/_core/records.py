"""What a log holds. These are the stored format: add to them, and never change a meaning.

Times are milliseconds since the epoch. `since` is the `seq` of the commit that began the work that
a record answers. Whatever the engine tells the model is stored as a message, so no wording is
part of the format.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from .diff import Span
from .events import INBOX, Event
from .messages import Message, ToolCall, ToolSpec
from .patch import Deny, Hold
from .state import Failure, Outcome, RunResult
from .subscriptions import Subscription
from .usage import Usage

FORMAT = 2
HELD_BACK = "held_back"  # the kind of a retry that made no request, and does not count as one

Control = Literal[
    "pause", "resume", "restart", "interrupt", "stop", "cancel-tools", "approve", "deny", "start"
]


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    pass


class LentModel(_Record, frozen=True):
    """The instance whose model a sub-agent uses. With no `name`, that is its agent's own."""

    agent: str
    key: str
    name: str = ""


class Parent(_Record, frozen=True):
    """The call that a sub-agent answers. `lineage` names the agents above it, outermost first."""

    agent: str
    key: str
    incarnation: str
    call: ToolCall
    lineage: tuple[str, ...]
    version: str = ""  # of the app that started the child, which no older one may run
    model: LentModel | None = None
    accounts: tuple[str, ...] = ()  # that the child's usage is charged to


class Setup(_Record, frozen=True):
    """What one instance has in place of its agent's options. None follows the agent."""

    system: str | None = None
    tools: tuple[str, ...] | None = None
    model: str | None = None
    context: str | None = None
    task: bool | None = None
    notify: str | None = None
    secrets: tuple[str, ...] = ()  # the variables that were masked in `notify`


class Original(_Record, frozen=True):
    """An instance, and the commit of it that was copied."""

    agent: str
    key: str
    incarnation: str
    seq: int


class Dry(_Record, frozen=True, tag="dry"):
    """From now on it runs no tool and sends nothing. The `originals`' logs answer its calls.

    It is a record, not a field, so that a release which would ignore it cannot read the input.
    """

    originals: tuple[Original, ...]


class Checkpoint(_Record, frozen=True):
    """State outside the log, as a tool call left it. What the ids mean is up to that tool."""

    ids: tuple[str, ...]
    replaces: tuple[str, ...] = ()


# Changes. A commit has at most one, first, and it fires the hooks.


class MessageReceived(_Record, frozen=True, tag="message"):
    message: Message
    id: str
    ext: dict[str, Any] = {}
    parent: Parent | None = None
    trace: str = ""
    arrived: int = 0  # noted only for an agent that can subscribe
    by: str | None = None  # the name of the scoped token that sent it, here and in other inputs


class EventReceived(_Record, frozen=True, tag="event"):
    event: Event
    into: tuple[str, ...]
    hops: int = 0
    trace: str = ""
    sender: tuple[str, str, int] | None = None  # the agent, key and commit that emitted it
    arrived: int = 0
    by: str | None = None

    @property
    def fills_inbox(self) -> bool:
        return INBOX in self.into


class Matched(_Record, frozen=True, tag="match"):
    """An event for the subscription with this id. It goes to the hooks, and not into `ext`."""

    event: Event
    subscription: str
    arrived: int


class ExtChanged(_Record, frozen=True, tag="ext"):
    ext: dict[str, Any]
    by: str | None = None


class Responded(_Record, frozen=True, tag="response"):
    """A whole answer. An empty one has no `message`; `inject` answers its unreadable calls."""

    since: int
    usage: Usage
    stop_reason: str
    message: Message | None = None
    inject: tuple[Message, ...] = ()


class ToolAnswered(_Record, frozen=True, tag="tool_result"):
    """Only a sub-agent's own answer has `usage`, and the `ext` of the hooks that it inherited."""

    since: int
    message: Message
    usage: Usage | None = None
    checkpoint: Checkpoint | None = None
    ext: dict[str, Any] | None = None
    by: str | None = None


class TimerFired(_Record, frozen=True, tag="timer"):
    name: str


class ModelErred(_Record, frozen=True, tag="error"):
    since: int
    usage: Usage
    error: Failure


class Controlled(_Record, frozen=True, tag="control"):
    name: Control
    reason: str | None = None
    by: str | None = None
    skip: bool = False
    call: ToolCall | None = None
    message: Message | None = None
    setup: Setup | None = None


class Spent(_Record, frozen=True, tag="usage"):
    """Usage that came with no result: a cancelled model call's, or a `child`'s."""

    usage: Usage
    child: bool = False


# What hooks did.


class Outgoing(_Record, frozen=True):
    """What waits in the outbox: an event, a call of a `tool`, or an input for a parent or a child.

    `secrets` names the variables that were masked in `url`. With a `look_back`, it is the task of
    giving that new subscription, by its id, the events that came before it was stored.
    """

    event: Event | None = None
    input: MessageReceived | ToolAnswered | Controlled | Spent | None = None
    incarnation: str = ""
    id: str = ""
    agent: str | None = None
    key: str | None = None
    url: str | None = None
    secrets: tuple[str, ...] = ()
    hops: int = 0
    attempts: int = 0
    until: int = 0
    tool: str | None = None
    look_back: tuple[str, Subscription] | None = None
    dry: Dry | None = None  # for the child that its `input` starts


class Rewrite(_Record, frozen=True, tag="rewrite"):
    name: str
    args: dict[str, Any]


class Approved(_Record, frozen=True, tag="approve"):
    """It counts only for the form of the call that has this `since`."""

    since: int
    by: str = ""


Ruling = Deny | Hold | Rewrite | Approved


class Patched(_Record, frozen=True, tag="patch"):
    """The part of a patch that changed something. Its controls act through the records after it."""

    hook: str
    reason: str | None = None
    inject: tuple[Message, ...] = ()
    rewrite: tuple[Span | Message, ...] | None = None
    system: str | None = None
    tools: tuple[ToolSpec, ...] | None = None
    model: str | None = None
    ext: dict[str, Any] = {}
    inbox: tuple[Span | Event, ...] | None = None
    sections: dict[str, str | None] = {}
    calls: dict[str, Ruling] = {}
    timers: dict[str, float | None] = {}
    emit: tuple[Outgoing, ...] = ()
    aliases: tuple[str, ...] = ()
    stop: bool | None = None
    restart: bool = False
    interrupt: bool = False
    pause: bool = False
    wait: float | None = None
    append: dict[str, list[Any]] = {}  # to lists in `ext`, after `ext` is set
    subscriptions: dict[str, Subscription | None] = {}
    remove: bool | None = None
    totals: dict[str, dict[str, float]] = {}

    @property
    def is_empty(self) -> bool:
        return self == Patched(self.hook, self.reason)


class Completed(_Record, frozen=True, tag="completion"):
    """A call of `complete()`. `text` is None if it failed."""

    hook: str
    model: str
    usage: Usage
    text: str | None = None


class Read(_Record, frozen=True, tag="reading"):
    """What `agent_usage()` told a hook, or with an `account` what `account_usage()` did."""

    window: str
    total: Usage
    account: str = ""


class Charging(_Record, frozen=True, tag="accounts"):
    """From this commit on, the hooks charge the instance's usage to these accounts."""

    names: tuple[str, ...] = ()


class SharedUse(_Record, frozen=True, tag="shared"):
    """A hook called a `method` of a shared table, and got `result`."""

    hook: str
    table: str
    method: str
    scope: str | None = None
    key: str = ""
    result: Any = None


class HookErred(_Record, frozen=True, tag="hook_error"):
    """An optional hook failed and was passed over."""

    error: Failure


# What the engine did.


class Defined(_Record, frozen=True, tag="definition"):
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    model: str = ""
    context: str = ""
    instruction: str = ""  # how to end a run; it follows whatever the system prompt is
    models: tuple[str, ...] = ()  # the names that stand for objects in the agent's `models=`
    renamed_tools: dict[str, str] = {}  # a former name -> the present one
    renamed_agents: dict[str, str] = {}


class Renamed(_Record, frozen=True, tag="renamed"):
    """New names for tools, by their former ones, or for the model that the instance has chosen."""

    tools: dict[str, str] = {}
    model: str | None = None


class Migrated(_Record, frozen=True, tag="migration"):
    """`ext` is past the migration `number`. With no `name`, the instance is new and began there."""

    number: int
    name: str = ""
    ext: dict[str, Any] = {}


class Forked(_Record, frozen=True, tag="fork"):
    """The instance begins, paused, as a copy of `key` after its commit `seq`."""

    key: str
    seq: int
    transcript: tuple[Message, ...]
    calls: tuple[ToolCall, ...]
    ext: dict[str, Any]
    sections: dict[str, str]
    timers: dict[str, int]
    setup: Setup
    definition: Defined
    system: str | None
    tools: tuple[ToolSpec, ...] | None
    model: str | None
    in_run: bool
    migrations: int = 0
    checkpoints: tuple[str, ...] = ()
    ancestors: tuple[str, ...] = ()  # if `key` was itself a copy: the keys that it came from
    lineage: tuple[str, ...] = ()  # if it was a sub-agent: the agents whose hooks it inherited
    accounts: tuple[str, ...] = ()  # and the accounts that it did
    by: str | None = None


class Kept(_Record, frozen=True, tag="kept"):
    """Events from the commits that `max_log` is dropping, newest first, each with its commit."""

    events: tuple[tuple[int, Event], ...]


class Introduced(_Record, frozen=True, tag="context"):
    """The context goes in front of the transcript."""

    message: Message


class Finished(_Record, frozen=True, tag="finish"):
    result: RunResult


class Corrected(_Record, frozen=True, tag="invalid_output"):
    inject: tuple[Message, ...]


class Spawned(_Record, frozen=True, tag="child"):
    """The call `id` is answered by this sub-agent."""

    id: str
    agent: str
    key: str


class Posted(_Record, frozen=True, tag="outbox"):
    emit: tuple[Outgoing, ...]


class RunStarted(_Record, frozen=True, tag="run"):
    number: int


class Restarted(_Record, frozen=True, tag="restart"):
    """The transcript of the next run, and what the same change set for that run."""

    rewrite: tuple[Span | Message, ...]
    system: str | None = None
    tools: tuple[ToolSpec, ...] | None = None
    model: str | None = None


class ModelCalled(_Record, frozen=True, tag="model_call"):
    model: str
    version: str = ""  # of the app


class Retrying(_Record, frozen=True, tag="retry"):
    since: int
    usage: Usage
    error: Failure
    until: int = 0
    max_tokens: int | None = None


class Postponed(_Record, frozen=True, tag="wait"):
    """A gate has put off the model call or, with `tools`, the tool calls that have not started."""

    until: int
    tools: bool = False


class ToolStarted(_Record, frozen=True, tag="tool_call"):
    id: str
    name: str
    rerun: bool = False


class ToolDeferred(_Record, frozen=True, tag="deferred"):
    since: int
    id: str
    until: int | None = None
    checkpoint: Checkpoint | None = None


class Replayed(_Record, frozen=True, tag="replayed"):
    """No tool ran: the result in this commit is the one that `key` got in its commit `seq`."""

    key: str
    seq: int


class Cancelled(_Record, frozen=True, tag="cancelled"):
    inject: tuple[Message, ...] = ()


class KeptOpen(_Record, frozen=True, tag="kept_open"):
    pass


class Rested(_Record, frozen=True, tag="rest"):
    outcome: Outcome
    result: RunResult
    reason: str | None = None


class Paused(_Record, frozen=True, tag="paused"):
    reason: str


class Failed(_Record, frozen=True, tag="failed"):
    """`unfinished` means that the change was kept without its patches, for `resume` to redo."""

    error: Failure
    unfinished: bool = False


class Resumed(_Record, frozen=True, tag="resumed"):
    """The hooks run again on the unfinished change."""


class Skipped(_Record, frozen=True, tag="skipped"):
    """The unfinished change is undone. If it was a tool's result, `inject` stands in for it."""

    inject: tuple[Message, ...] = ()


class Repaired(_Record, frozen=True, tag="repair"):
    """Keys of a failed instance's `ext` are set. No hook fires, and a skip does not undo it."""

    ext: dict[str, Any]
    by: str | None = None


class Withdrawn(_Record, frozen=True, tag="withdrawn"):
    """The pending input `id` is taken back, unless that came `too_late`."""

    id: str
    by: str | None = None
    too_late: bool = False


class Rechecked(_Record, frozen=True, tag="recheck"):
    """A gate's wait is dropped, so that the gates are asked again."""


class Ignored(_Record, frozen=True, tag="ignored"):
    """An input that came too late to apply, such as the result of a cancelled call."""

    why: str
    input: Responded | ToolAnswered | ModelErred | Retrying | ToolDeferred | Controlled | Matched

    @property
    def usage(self) -> Usage | None:
        return usage_of(self.input)


class Sent(_Record, frozen=True, tag="sent"):
    id: str


class Withheld(_Record, frozen=True, tag="withheld"):
    """A dry instance has dropped this from its outbox, unsent."""

    id: str


class SendFailed(_Record, frozen=True, tag="send_failed"):
    id: str
    why: str
    until: int


class DeadLetter(_Record, frozen=True, tag="dead_letter"):
    send: Outgoing
    why: str


class Deleted(_Record, frozen=True, tag="deleted"):
    """Appears in the feed only."""


ChangeRecord = (
    MessageReceived
    | EventReceived
    | Matched
    | ExtChanged
    | Responded
    | ToolAnswered
    | TimerFired
    | ModelErred
    | Controlled
)
Record = (
    ChangeRecord
    | Patched
    | Completed
    | HookErred
    | Defined
    | Renamed
    | Migrated
    | Read
    | Charging
    | SharedUse
    | Forked
    | Dry
    | Kept
    | Introduced
    | Finished
    | Corrected
    | Spawned
    | Posted
    | RunStarted
    | Restarted
    | ModelCalled
    | Retrying
    | Postponed
    | ToolStarted
    | ToolDeferred
    | Replayed
    | Cancelled
    | Spent
    | KeptOpen
    | Rested
    | Paused
    | Failed
    | Resumed
    | Skipped
    | Repaired
    | Withdrawn
    | Rechecked
    | Ignored
    | Sent
    | Withheld
    | SendFailed
    | DeadLetter
    | Deleted
)


class Commit(msgspec.Struct, frozen=True):
    seq: int
    time: int
    records: Sequence[Record]


_decoder = msgspec.json.Decoder(list[Record])


def decode(records: bytes) -> list[Record]:
    return _decoder.decode(records)


def usage_of(record: Record) -> Usage | None:
    return getattr(record, "usage", None)


def own_usage(record: Record) -> Usage | None:
    """Its usage, unless that is a sub-agent's."""
    usage = usage_of(record)
    return None if usage is None or is_relayed(record) else usage


def is_relayed(record: Record) -> bool:
    """Whether its usage is a sub-agent's, and so is in that one's log as well."""
    if isinstance(record, Ignored):
        record = record.input
    return isinstance(record, ToolAnswered) or (isinstance(record, Spent) and record.child)
