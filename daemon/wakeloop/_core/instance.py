"""Everything that the log says about an instance, and what follows from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec import field

from .events import INBOX, Event, StoredEvent
from .messages import Message, ToolCall, ToolSpec, text_tokens
from .records import Defined, Dry, Outgoing, Parent, Patched, Setup
from .state import Action, Change, Failure, Outcome, Relative, RunResult, State, Status, moment
from .subscriptions import Subscription, id_of
from .transcript import Transcript
from .usage import Usage
from .values import NO_KEYS, FrozenDict, encode, frozen_list
from .variant import Variant

_name = attrgetter("name")


class Address(NamedTuple):
    agent: str
    key: str

    def __str__(self) -> str:
        return f"{self.agent} {self.key!r}"


class Attempts(msgspec.Struct, frozen=True):
    """How the model call that is due has fared so far."""

    until: int = 0
    retries: int = 0
    cutoffs: int = 0
    errors: int = 0
    max_tokens: int | None = None
    gate: str = ""  # the hook that set `until`, if a retry did not
    why: str = ""
    tools: bool = False  # it is the open tool calls that wait for `until`


class Instance(msgspec.Struct, frozen=True):
    """The fold of a log. `State` is the part of it that users see."""

    agent: str
    key: str
    incarnation: str
    seq: int = 0
    now: int = 0
    change: Change = field(default_factory=lambda: Change(kind="control"))
    event: Event | None = None

    messages: Transcript = field(default_factory=Transcript)
    queued: tuple[Message, ...] = ()
    silent: bool = False  # the model answered the last message with nothing
    introduced: bool = False  # this transcript has been given the context
    finish: RunResult | None = None  # from `agent_finish`, until another message follows
    corrections: int = 0  # how often this run's output has been sent back
    skipped_answers: int = 0  # in this run
    calls: tuple[ToolCall, ...] = ()
    refusals: dict[str, tuple[str, ...]] = {}  # call id -> why edited approvals were refused
    running: tuple[ToolCall, ...] = ()
    deferred: dict[str, int | None] = {}  # call id -> its deadline
    model_call: int = 0  # the commit that began the call in flight
    variant: Variant | None = None  # of the latest model call
    attempts: Attempts = Attempts()

    definition: Defined = Defined()
    setup: Setup = Setup()
    patched_system: str | None = None
    patched_tools: tuple[ToolSpec, ...] | None = None
    patched_model: str | None = None
    sections: dict[str, str] = NO_KEYS
    prompt_tokens: int = 0  # estimated: system, sections and tools
    uncounted_tokens: int = 0  # the provider's last count, less our estimate at that time

    ext: dict[str, Any] = NO_KEYS
    ext_bytes: dict[str, int] = {}
    migrations: int = 0  # how many of its agent's `ext` is past
    timers: dict[str, int] = {}
    aliases: tuple[str, ...] = ()
    subscriptions: dict[str, Subscription] = NO_KEYS
    to_remove: bool = False  # once it is at rest
    outbox: tuple[Outgoing, ...] = ()
    checkpoints: tuple[str, ...] = ()  # those that no later one has replaced

    forked_from: tuple[str, ...] = ()  # the key that it is a copy of, last, after that one's own
    dry: Dry | None = None
    parent: Parent | None = None
    copied_lineage: tuple[str, ...] = ()
    own_accounts: tuple[str, ...] = ()
    copied_accounts: tuple[str, ...] = ()
    children: dict[str, Relative] = {}  # by call id, until the commit that closes the call
    owes_parent: bool = False  # an answer
    reported: Usage = field(default_factory=Usage)  # what the parent has been told of `usage`

    in_run: bool = False
    kept_open: bool = False
    restart_seq: int = 0
    run_number: int = 0
    run_started: int | None = None
    run_usage: Usage = field(default_factory=Usage)
    turn: int = 0
    usage: Usage = field(default_factory=Usage)
    outcome: Outcome | None = None
    reason: str | None = None
    result: RunResult | None = None

    paused: str | None = None
    failure: Failure | None = None
    # Until a change's hooks have passed: the instance before it, and the patches that came with it.
    undo: Instance | None = None
    patches: tuple[Patched, ...] = ()
    own_runs: tuple[int, ...] = ()  # this minute's run starts since the last input from outside
    hops: int = 0
    trace: str = ""  # the W3C traceparent of the latest input that had one

    @property
    def address(self) -> Address:
        return Address(self.agent, self.key)

    @property
    def lineage(self) -> tuple[str, ...]:
        """The agents whose hooks it inherits. A copy of a sub-agent has them without a parent."""
        return self.parent.lineage if self.parent else self.copied_lineage

    @property
    def is_dry_copy(self) -> bool:
        """Only a person removes one: the next message to its key would make a real instance."""
        return self.dry is not None and self.parent is None

    @property
    def inherited_accounts(self) -> tuple[str, ...]:
        return self.parent.accounts if self.parent else self.copied_accounts

    @property
    def accounts(self) -> tuple[str, ...]:
        """Those that its usage is charged to."""
        if not (self.parent or self.copied_accounts):
            return self.own_accounts
        return tuple(sorted({*self.inherited_accounts, *self.own_accounts}))

    @property
    def system(self) -> str:
        return self.definition.system if self.patched_system is None else self.patched_system

    @property
    def full_system(self) -> str:
        """The system prompt and the sections, as one text."""
        texts = (self.system, *self.sections.values(), self.definition.instruction)
        return "\n\n".join(filter(str.strip, texts))

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        return self.definition.tools if self.patched_tools is None else self.patched_tools

    def offers(self, tool: str) -> bool:
        return tool in map(_name, self.tools)

    @property
    def model(self) -> str:
        return self.patched_model or self.definition.model

    @property
    def inbox(self) -> Sequence[StoredEvent]:
        inbox: Sequence[StoredEvent] = self.ext.get(INBOX, ())
        return inbox

    @property
    def ext_size(self) -> int:
        """The bytes in `ext`, the inbox aside."""
        return sum(self.ext_bytes.values()) - self.ext_bytes.get(INBOX, 0)

    def ext_size_with(self, changes: Mapping[str, Any]) -> int:
        changed = {name: value for name, value in changes.items() if name != INBOX}
        added = sum(len(name) + len(encode(v)) for name, v in changed.items() if v is not None)
        return self.ext_size + added - sum(self.ext_bytes.get(name, 0) for name in changed)

    @property
    def held(self) -> bool:
        return self.paused is not None or self.failure is not None

    @property
    def waits_at_gate(self) -> bool:
        # A snapshot of an earlier release names no gate.
        is_gates = bool(self.attempts.gate) or not (self.attempts.retries or self.attempts.why)
        return self.in_run and not self.model_call and self.attempts.until > self.now and is_gates

    @property
    def in_flight(self) -> Sequence[ToolCall]:
        """The started calls that need a worker."""
        if not self.deferred:
            return self.running
        return [call for call in self.running if call.id not in self.deferred]

    @property
    def next_action(self) -> Action | None:
        return self.action_at(self.now)

    def action_at(self, now: int) -> Action | None:
        if self.model_call or not self.in_run or self.held:
            return None
        for call in self.calls:
            if call.state != "held":
                return None if self.attempts.tools and self.attempts.until > now else "tool"
        if self.calls or self.running:
            return None
        last = self.messages.last
        if last and last.role != "assistant" and not (self.silent or self.finish):
            return "model" if self.attempts.until <= now else None
        return None if self.kept_open else "rest"

    @property
    def status(self) -> Status:
        if self.failure:
            return "failed"
        if self.paused is not None:
            return "paused"
        if not self.in_run:
            return "idle"
        return "running" if self.model_call or self.in_flight or self.next_action else "waiting"

    @property
    def status_reason(self) -> str | None:
        return self.failure.message if self.failure else self.paused or self.reason

    @property
    def active_children(self) -> dict[str, Relative]:
        return {c.id: self.children[c.id] for c in self.running if c.id in self.children}

    def subscription_name(self, id: str) -> str | None:
        return next((n for n, each in self.subscriptions.items() if id_of(n, each) == id), None)

    def open_call(self, call_id: str | None) -> ToolCall | None:
        for call in self.calls + self.running:
            if call.id == call_id:
                return call
        return None

    def view(self) -> State:
        action = self.action_at(self.now)
        state = State(
            agent=self.agent,
            key=self.key,
            seq=self.seq,
            status="running" if action else self.status,
            next_action=action,
            outcome=self.outcome,
            reason=self.status_reason,
            result=self.result,
            error=self.failure,
            messages=self.messages,
            queued=frozen_list(self.queued),
            calls=frozen_list(self.calls),
            running=frozen_list(self.running),
            system=self.system,
            sections=self.sections,
            tools=frozen_list(self.tools),
            model=self.model,
            variant=self.variant,
            ext=self.ext,
            timers=_moments(self.timers) if self.timers else NO_KEYS,
            aliases=frozen_list(self.aliases),
            subscriptions=self.subscriptions,
            parent=Relative(agent=self.parent.agent, key=self.parent.key) if self.parent else None,
            children=FrozenDict(self.active_children) if self.children else NO_KEYS,
            dry=self.dry is not None,
            change=self.change,
            event=self.event,
            now=moment(self.now),
            restart_seq=self.restart_seq,
            run_number=self.run_number,
            run_started=None if self.run_started is None else moment(self.run_started),
            run_usage=self.run_usage,
            turn=self.turn,
            usage=self.usage,
            accounts=self.accounts,
            context_tokens=self.prompt_tokens + self.messages.tokens + self.uncounted_tokens,
        )
        names = self.definition
        return with_names(state, names) if names.renamed_tools or names.renamed_agents else state


def with_names(state: State, definition: Defined) -> State:
    """The state with the present names of agents, and of the tool that its change is about."""
    tools, agents = definition.renamed_tools, definition.renamed_agents
    replace, change = msgspec.structs.replace, state.change

    def present(relative: Relative) -> Relative:
        return replace(relative, agent=agents.get(relative.agent, relative.agent))

    if change.call and change.call.name in tools:
        change = replace(change, call=replace(change.call, name=tools[change.call.name]))
    return replace(
        state,
        agent=agents.get(state.agent, state.agent),
        parent=state.parent and present(state.parent),
        children=FrozenDict({id: present(child) for id, child in state.children.items()}),
        change=change,
        renamed_tools=FrozenDict(tools),
        renamed_agents=FrozenDict(agents),
    )


def _moments(times: Mapping[str, int]) -> FrozenDict[datetime]:
    return FrozenDict({name: moment(time) for name, time in times.items()})


def measured(instance: Instance) -> Instance:
    """The instance with `prompt_tokens` brought up to date."""
    tokens = text_tokens(instance.full_system) + sum(text_tokens(encode(t)) for t in instance.tools)
    return msgspec.structs.replace(instance, prompt_tokens=tokens)
