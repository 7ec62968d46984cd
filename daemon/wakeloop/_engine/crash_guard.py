"""Find the instance that kills the process, without blaming those that died beside it.

A lease that ran out may mean that its holder died. The second try is like any other. The third runs
while no other instance is on its third, so if that one dies too, the instance is the cause.
"""

from .._core.instance import Address
from .._core.state import Failure
from .services import Services

POISON = Failure(
    kind="poison",
    message="The process died three times at this step, the last time with no other suspect. "
    "Fix the cause and resume, or set the change aside with resume --skip.",
)


class CrashGuard:
    def __init__(self, services: Services, address: Address) -> None:
        self.is_open = self.is_poison = False
        self._services, self._address = services, address
        self._is_isolated = False

    async def open(self, retries: int) -> None:
        self.is_open, self.is_poison = True, retries >= 2
        if retries == 1:
            await self._services.isolation_lock.acquire()
            self._is_isolated = True
        if not self.is_poison:
            await self._note(retries + 1)  # only now: waiting for the lock was no try

    async def close(self) -> None:
        if self.is_open:
            await self._note(0)
            self.is_open = self.is_poison = False
            self.unlock()

    def unlock(self) -> None:
        if self._is_isolated:
            self._is_isolated = False
            self._services.isolation_lock.release()

    async def _note(self, retries: int) -> None:
        await self._services.persist(self._services.store.note_retries, self._address, retries)
