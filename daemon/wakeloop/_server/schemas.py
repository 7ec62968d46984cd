"""The bodies and query strings of the API. `/openapi.json` is made from these."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from .._core.events import Event
from .._core.messages import Message, ToolCall, ToolSpec
from .._core.state import Change, Outcome, Relative, RunResult, State, Status
from .._core.usage import Usage
from .._core.waiting import Wait
from .._history.differences import PatchDifference
from .._history.why import Cause
from .._ingest.router import Outcome as Routing

Seq = Annotated[int, Meta(ge=0, le=2**53)]
PageSize = Annotated[int, Meta(ge=1, le=1000)]
Name = Annotated[str, Meta(min_length=1)]
Content = str | list[dict[str, Any] | str]


class _Strict(Struct, forbid_unknown_fields=True):
    pass


class ListQuery(Struct):
    status: Status | Literal["held"] | None = None
    search: Annotated[str, Meta(description="Part of the key, in either case.")] = ""
    limit: PageSize = 100
    cursor: str | None = None


class WindowQuery(Struct):
    messages: Annotated[Seq, Meta(description="Give only this many, the last ones.")] | None = None


class StateQuery(WindowQuery):
    before: Annotated[Seq, Meta(description="Give only messages before this index.")] | None = None
    at: Seq | None = None


class LogQuery(Struct):
    after: Seq = 0
    before: Seq | Literal["end"] | None = None
    limit: PageSize = 1000


class WaitQuery(WindowQuery):
    wait: Annotated[float, Meta(ge=0, le=86_400)] | None = None


class ResumeQuery(WaitQuery):
    skip: bool = False


class ExtQuery(WindowQuery):
    now: Annotated[bool, Meta(description="Repair a failed instance, past other inputs.")] = False


class PendingQuery(Struct):
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: PageSize = 100


class WithdrawQuery(WindowQuery):
    by: str | None = None


class FeedQuery(Struct):
    agent: Name | None = None
    key: Name | None = None
    after: str | None = None
    tokens: bool = False


class WhyQuery(Struct):
    ext: str | None = None
    system: bool = False


class EventQuery(Struct):
    id: Name
    source: str | None = None
    agent: str | None = None
    key: str | None = None


class MessageBody(_Strict):
    content: Content


class EventBody(_Strict):
    type: str = "event"
    id: str | None = None
    source: str = "api"
    key: str | None = None
    aliases: list[str] = []
    pinned: bool = False
    time: datetime | None = None
    text: str = ""
    data: Any = None
    facts: dict[str, Any] = {}
    automated: bool = False
    trusted: bool = False
    echo_of: str | None = None
    for_subscribers: bool = False
    into: Name = "inbox"


class ControlBody(_Strict):
    reason: str | None = None
    by: str | None = None


class ResumeBody(ControlBody):
    skip: bool = False


class RestartBody(ControlBody):
    content: Content | None = None


class SetupBody(_Strict):
    system: str | None = None
    tools: list[str] | None = None
    model: str | None = None
    context: Any = None
    task: bool | None = None
    notify: str | None = None


class AnswerBody(ControlBody):
    approve: bool | None = None
    args: dict[str, Any] | None = None
    since: int | None = None
    result: Any = UNSET
    is_error: bool = False


class ForkBody(_Strict):
    to: str
    at: Seq | None = None
    dry: bool = False


class Receipt(Struct):
    status: Literal["stored", "duplicate"]
    id: str


class Target(Struct):
    agent: str
    key: str


class EventReceipt(Struct):
    id: str
    type: str
    status: Routing
    instances: list[Target]


class Accepted(Struct):
    status: Routing
    events: list[EventReceipt]


class Definition(Struct):
    name: str
    model: str
    system: str
    tools: list[ToolSpec]
    hooks: list[str]
    instances: dict[Status, int]
    formerly: list[str] = []
    removed: bool = False  # the app no longer has it, and its instances do not run
    index: list[str] = []  # the keys of `ext` that its instances can be searched by


class Definitions(Struct):
    agents: list[Definition]


class Head(Struct):
    agent: str
    key: str
    seq: int
    status: Status
    outcome: Outcome | None
    reason: str | None
    turn: int
    inbox: int
    usage: Usage
    result: RunResult | None
    updated: datetime
    held: list[ToolCall]
    archived: int = 0  # the last commit that is in the archive
    dry: bool = False


class Heads(Struct):
    instances: list[Head]
    next: str | None


class LoggedCommit(Struct):
    seq: int
    time: datetime
    status: Status
    records: list[dict[str, Any]]


class Log(Struct):
    commits: list[LoggedCommit]
    next: int | None
    first: int
    last: int


class FeedCommit(Struct):
    """A chat token gets no `records`. Its `messages` replace those from `message_offset` on."""

    agent: str
    key: str
    incarnation: str
    seq: int
    time: datetime
    status: Status | Literal["deleted"]
    records: list[dict[str, Any]]
    messages: list[Message] | UnsetType = UNSET
    message_offset: int | UnsetType = UNSET
    received: str | UnsetType = UNSET  # the id of the message that it took


class FeedToken(Struct):
    """More of an answer. `since` is the commit that began its model call."""

    agent: str
    key: str
    since: int
    text: str


class FeedGap(Struct):
    shard: int


class StateReply(State, kw_only=True):
    """`messages` may be a window on the transcript. `spawned` has the sub-agents of its calls."""

    last: Message | None
    inbox: list[Event]
    pending: int
    waiting: list[Wait]
    approvable: list[str]  # the ids of the held calls that this token may approve or deny
    has_files: bool  # in a workspace
    skipped: Change | None
    message_count: int
    message_offset: int
    spawned: dict[str, Relative]


class PendingInput(Struct):
    id: str
    time: datetime
    type: str
    text: str
    can_be_withdrawn: bool
    call: str | None = None  # the id of the call that it answers


class PendingInputs(Struct):
    """A page may be shorter than its limit, if its inputs are large."""

    inputs: list[PendingInput]
    total: int


class Causes(Struct):
    causes: list[Cause]


class Differences(Struct):
    patches: list[PatchDifference]


class DeadLetter(Struct):
    id: str
    agent: str
    key: str
    time: datetime
    to: str
    event: Event | None
    why: str


class DeadLetters(Struct):
    dead_letters: list[DeadLetter]
    total: int


class Health(Struct):
    status: Literal["ok", "spooling"]
    sources: dict[str, str] = {}
    archive: Literal["ok", "down"] | UnsetType = UNSET  # left out if there is none


class Problem(Struct):
    type: str
    title: str
    status: int
    detail: str
