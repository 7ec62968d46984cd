"""Hooks that most agents want. They use only what `wakeloop` exports, so each is an example."""

from ._budget import budget
from ._clock import clock
from ._compact import compact
from ._deliver import deliver
from ._guardrails import guardrails
from ._loop_breaker import loop_breaker
from ._memory import memory
from ._nudge import nudge
from ._observe import observe
from ._people import approvals, ask_human
from ._permissions import permissions
from ._plan import compress, evaluate, execute_step, plan, plan_execute_monitor
from ._read_before_edit import read_before_edit
from ._reminders import reminders
from ._reply_once import reply_once
from ._report import report
from ._score import score
from ._skills import Skill, skills
from ._stale_guard import stale_guard
from ._untrusted_guard import untrusted_guard
from ._wait_for import wait_for

__all__ = [
    "Skill",
    "approvals",
    "ask_human",
    "budget",
    "clock",
    "compact",
    "compress",
    "deliver",
    "evaluate",
    "execute_step",
    "guardrails",
    "loop_breaker",
    "memory",
    "nudge",
    "observe",
    "permissions",
    "plan",
    "plan_execute_monitor",
    "read_before_edit",
    "reminders",
    "reply_once",
    "report",
    "score",
    "skills",
    "stale_guard",
    "untrusted_guard",
    "wait_for",
]
