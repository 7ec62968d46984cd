"""A worker's view of the inputs that are stored for its instance."""

from collections.abc import Awaitable, Callable

from .._config import Limits
from .._core import records as r
from .._core.events import INBOX
from .._core.instance import Instance
from .._store.base import Front, Lane, Pending


def inbox_is_full(i: Instance, limits: Limits) -> bool:
    return i.ext_bytes.get(INBOX, 0) >= limits.inbox_bytes or len(i.inbox) >= limits.inbox_events


class Backlog:
    """Every commit returns the front of the queue, so the store is asked only after a hint."""

    def __init__(self, peek: Callable[[], Awaitable[Front]], limits: Limits) -> None:
        self.front: Front = []
        self.stale = True
        self._peek = peek
        self._limits = limits

    async def refresh(self) -> None:
        self.stale = False
        self.front = await self._peek()

    def last_lane(self, i: Instance) -> Lane:
        """The last lane whose inputs the instance can take now."""
        if i.held:
            return Lane.HOLD
        if self.front and self.front[0].lane == Lane.OTHER and inbox_is_full(i, self._limits):
            input = r.decode(self.front[0].body)[0]
            if isinstance(input, r.EventReceived) and input.fills_inbox:
                return Lane.RESULT
        return Lane.OTHER

    async def next(self, i: Instance, up_to: Lane) -> Pending | None:
        def ready() -> bool:
            return bool(self.front) and self.front[0].lane <= min(up_to, self.last_lane(i))

        if self.stale and not ready():
            await self.refresh()
        return self.front[0] if ready() else None

    async def after(self, current: Pending | None, i: Instance) -> Pending | None:
        """The input that will be applied after the current one, if that is certain."""
        current_id = current and current.id
        if self.stale and all(each.id == current_id for each in self.front):
            await self.refresh()
        following = next((each for each in self.front if each.id != current_id), None)
        blocked = following and following.lane == Lane.OTHER and inbox_is_full(i, self._limits)
        return None if blocked else following
