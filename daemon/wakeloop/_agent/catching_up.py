"""Bring an instance up to date with the app that is about to run it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from .. import _usercode as usercode
from .._core import records as r
from .._core.draft import Draft
from .._core.events import INBOX
from .._core.instance import Instance
from .._core.state import Failure
from .._core.values import as_json, same, thaw
from .agent import Migration
from .compiled import CompiledAgent
from .model_names import LISTED

MIGRATION = "migration"  # the kind of a failure


def redefine(draft: Draft, compiled: CompiledAgent) -> None:
    """Record today's definition, and today's names for the tools and the model that are in use."""
    i = draft.instance
    old, new = i.definition, compiled.definition(i.setup, i.parent)
    if old is not new and old != new:
        draft.add(new)
        chosen = i.patched_model or i.setup.model
        if chosen in old.models and chosen not in new.models:
            draft.add(r.Renamed(model=f"{LISTED}{chosen}"))
        elif chosen == old.model != new.model:  # it had gone back to the agent's own
            draft.add(r.Renamed(model=new.model))
    if renamed := new.renamed_tools:
        used = (*i.calls, *i.running, *(i.patched_tools or ()))
        if tools := {each.name: renamed[each.name] for each in used if each.name in renamed}:
            draft.add(r.Renamed(tools))
    if i.seq == 0 and compiled.migrations and not isinstance(draft.records[0], r.Forked):
        draft.add(r.Migrated(compiled.migrations))


def is_behind(i: Instance, compiled: CompiledAgent) -> bool:
    """Whether its `ext` has migrations to go through before a hook may see it."""
    return i.migrations < compiled.migrations


async def migrate(draft: Draft, compiled: CompiledAgent) -> bool:
    """Run the migrations that are due. Says whether that has added anything to the draft."""
    i = draft.instance
    for number, migration in list(enumerate(compiled.agent.migrations, 1))[i.migrations :]:
        name = getattr(migration, "__name__", type(migration).__name__)
        try:
            changes = await _changes(migration, name, draft.instance, compiled)
        except _Refused as refused:
            how, traceback = refused.args
            message = f"Migration {number} ({name}) {how} Fix it, deploy and resume."
            if not (i.failure and i.failure.kind == MIGRATION and not draft.records):
                failure = Failure(kind=MIGRATION, message=message, traceback=traceback)
                draft.add(r.Failed(failure, unfinished=i.undo is not None))
            break
        draft.add(r.Migrated(number, name, changes))
    return bool(draft.records)


def stay_failed(draft: Draft, changed: bool) -> None:
    """A resume has come while a migration still raises. Its hooks wait for the next one."""
    if changed and draft.base.failure and not draft.instance.failure:
        draft.add(r.Failed(draft.base.failure, unfinished=True))


class _Refused(Exception):
    """How a migration failed, and its traceback if it has one."""


async def _changes(
    migration: Migration, name: str, i: Instance, compiled: CompiledAgent
) -> dict[str, Any]:
    old, limits = {key: value for key, value in i.ext.items() if key != INBOX}, compiled.limits
    try:
        who = f"The migration {name!r}"
        new = await usercode.call(partial(migration, thaw(old)), limits.hook_seconds, who)
    except usercode.TimedOut:
        raise _Refused(f"timed out ({limits.cite('hook_seconds')}).", None) from None
    except usercode.Raised as raised:
        raise _Refused(f"raised {raised}.", usercode.users_traceback(raised.error)) from None
    if not isinstance(new, Mapping):
        raise _Refused(f"returned {type(new).__name__}, not the new ext as a dict.", None)
    if INBOX in new:
        raise _Refused('returned the key "inbox", which is reserved for events.', None)
    try:
        new = as_json(new)
    except (TypeError, ValueError) as error:
        raise _Refused(f"returned what cannot be stored: {error}.", None) from None
    changes = {key: new.get(key) for key in (*old, *new) if not same(old.get(key), new.get(key))}
    if (size := i.ext_size_with(changes)) > max(limits.ext_bytes, i.ext_size):
        raise _Refused(f"takes ext to {size} bytes ({limits.cite('ext_bytes')}).", None)
    return changes
