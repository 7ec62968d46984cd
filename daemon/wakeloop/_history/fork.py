"""A copy of an instance's state, to start another instance from."""

from msgspec.structs import replace

from .._core import notices
from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall


def copy_of(i: Instance) -> r.Forked:
    """What was in flight stays the original's, as do its aliases, relatives, outbox and `notify`.

    A call that had not started is proposed again, so it needs its own approval.
    """
    results = [notices.left_behind(call) for call in i.running]
    return r.Forked(
        key=i.key,
        seq=i.seq,
        transcript=(*i.messages, *results, *i.queued),
        calls=tuple(ToolCall(call.name, args=call.args, id=call.id) for call in i.calls),
        ext=dict(i.ext),
        sections=dict(i.sections),
        timers=dict(i.timers),
        setup=replace(i.setup, notify="", secrets=()),
        definition=i.definition,
        system=i.patched_system,
        tools=i.patched_tools,
        model=i.patched_model,
        in_run=i.in_run,
        checkpoints=i.checkpoints,
        migrations=i.migrations,
        ancestors=i.forked_from,
        lineage=i.lineage,
        accounts=i.inherited_accounts,
    )


def dry_copy_of(i: Instance) -> tuple[r.Forked, r.Dry]:
    """Here a running call is proposed again too, so that it gets the result which it went on to."""
    copy = copy_of(replace(i, calls=(*i.running, *i.calls), running=(), checkpoints=()))
    earlier = i.dry.originals if i.dry else ()
    return copy, r.Dry((r.Original(*i.address, i.incarnation, i.seq), *earlier))
