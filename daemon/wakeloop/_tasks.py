"""Small tools for living on one event loop."""

import asyncio
import contextvars
import errno
import logging
import random
import threading
import time
from collections import Counter, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from concurrent.futures import CancelledError, Future
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, Generic, TypeVar

import anyio

T = TypeVar("T")
log = logging.getLogger("wakeloop")

_RECOVERY_SECONDS = 5
_TURNS_IN_A_PASS = 2
_TURN_SECONDS = 0.008  # a long pass lets more through, so that nobody is starved
_MANY_SENDERS = 8

abandoned: Counter[str] = Counter()
"""By name, the threads and coroutines of users' code that were given up on and have not ended."""

_open: set[object] = set()
_handles_signals = contextvars.ContextVar("handles_signals", default=False)


class Bell:
    """A wake-up call for one waiter. Ringing it before the wait is not missed."""

    def __init__(self) -> None:
        self._rung = False
        self._waiter: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, seconds: float | None = None) -> None:
        if not self._rung:
            loop = asyncio.get_running_loop()
            alarm = None if seconds is None else loop.call_later(max(seconds, 0.001), self.ring)
            self._waiter = loop.create_future()
            try:
                await self._waiter
            finally:
                if alarm:
                    alarm.cancel()
        self._rung = False


@cache
def _scope_type() -> type[anyio.CancelScope]:
    return type(anyio.CancelScope())


def cancel_scope(seconds: float | None = None) -> anyio.CancelScope:
    """`anyio.move_on_after`, which would look for the event loop's library again each time."""
    if seconds is None:
        return _scope_type()()
    return _scope_type()(deadline=asyncio.get_running_loop().time() + seconds)


class Background:
    """A task that any other task may stop. Unlike a task group, it wraps nobody's exceptions."""

    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        self._scope = cancel_scope()
        self.task = asyncio.get_running_loop().create_task(self._run(work))

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with self._scope:
                await work()
        except asyncio.CancelledError:
            # `asyncio.gather` may raise one that the scope does not know for its own.
            if not self._scope.cancel_called:
                raise

    def cancel(self) -> None:
        self._scope.cancel()

    async def stop(self) -> None:
        self.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self.task)

    @staticmethod
    async def stop_all(tasks: Sequence["Background"]) -> None:
        for each in tasks:
            each.cancel()
        for each in tasks:
            await each.stop()


class Supervisor:
    """Starts a long-lived task again when it dies, and remembers that for the probes."""

    def __init__(self) -> None:
        self.failures: dict[str, int] = {}  # by name, of tasks that have not recovered yet

    async def run(self, tasks: Mapping[str, Callable[[], Awaitable[object]]]) -> None:
        async with anyio.create_task_group() as group:
            for name, work in tasks.items():
                group.start_soon(self.keep, name, work)

    async def keep(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run it until cancelled."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                recovery = loop.call_later(_RECOVERY_SECONDS, self.failures.pop, name, None)
                try:
                    await work()
                    log.error("The task %r ended, and is started again.", name)
                except BaseException as error:
                    if is_ours(error):
                        raise
                    log.exception("The task %r died, and is started again.", name)
                finally:
                    recovery.cancel()
                self.failures[name] = self.failures.get(name, 0) + 1
                await anyio.sleep(backoff(self.failures[name] - 1, first=0.1, longest=5))
        finally:
            self.failures.pop(name, None)


def is_ours(error: BaseException) -> bool:
    """Whether it is the running task's cancellation or a real Ctrl-C, and so must not be caught."""
    if isinstance(error, asyncio.CancelledError):
        return bool((task := asyncio.current_task()) and task.cancelling())
    return isinstance(error, GeneratorExit) or (
        isinstance(error, KeyboardInterrupt) and not _handles_signals.get()
    )


def run_to_the_end(
    main: Coroutine[Any, Any, T],
    loop_factory: Callable[[], asyncio.AbstractEventLoop] | None = None,
    signal_set_ups: Sequence[Callable[[], object]] | None = None,
) -> T:
    """`asyncio.run`, except that `sys.exit` in a task other than the main one ends only that task.

    asyncio gives that exception to whoever awaits the task, but also stops the loop with it.
    A program that handles Ctrl-C itself passes `signal_set_ups`, which each new start calls.
    """
    handles_signals = signal_set_ups is not None
    context = contextvars.copy_context()
    context.run(_handles_signals.set, handles_signals)
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        task = runner.get_loop().create_task(main, context=context)

        async def wait() -> T:
            for set_up in signal_set_ups or ():
                set_up()
            return await task

        while True:
            try:
                return runner.run(wait())
            except (SystemExit, KeyboardInterrupt) as error:
                if task.done() or (isinstance(error, KeyboardInterrupt) and not handles_signals):
                    raise


@asynccontextmanager
async def background(work: Callable[[], Awaitable[object]]) -> AsyncIterator[Background]:
    running = Background(work)
    try:
        yield running
    finally:
        await running.stop()


class PerLoop(Generic[T]):
    """A client that is made on first use in each event loop, and closed when that loop ends."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._make, self._close = make, close
        self._clients: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[T, None]]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            keeper = self._keep(loop)  # a loop closes its unfinished generators as it shuts down
            self._clients[loop] = await anext(keeper), keeper
        return self._clients[loop][0]

    async def close(self) -> None:
        if kept := self._clients.get(asyncio.get_running_loop()):
            await kept[1].aclose()

    async def _keep(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[T, None]:
        client = self._make()
        _open.add(id := (self, loop))  # collected while open, a client would complain in the log
        try:
            yield client
        finally:
            _open.discard(id)
            self._clients.pop(loop, None)
            await self._close(client)


async def together(jobs: Iterable[Awaitable[object]]) -> None:
    """Let all of them end, then raise the first error as it is."""
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


class _Turns:
    def __init__(self) -> None:
        self.waiting: deque[asyncio.Future[None]] = deque()
        self.senders = 0
        self.busy_until = 0.0  # many senders were waiting a moment before this
        self.free = _TURNS_IN_A_PASS
        self._refill: asyncio.Handle | None = None

    def use(self) -> None:
        self.free -= 1
        if self._refill is None:
            loop, now = asyncio.get_running_loop(), time.monotonic()
            if now < self.busy_until:
                self._refill = loop.call_later(
                    _TURN_SECONDS, self._refill_by_clock, now, time.thread_time()
                )
            else:
                self._refill = loop.call_soon(self._let_through, now, _TURNS_IN_A_PASS)

    def _refill_by_clock(self, began: float, cpu: float) -> None:
        """Senders may be waiting for a distant Redis. Each idle millisecond is one more turn."""
        idle = (time.monotonic() - began) - (time.thread_time() - cpu)
        self._let_through(began, max(0, int(idle * 1000)))

    def _let_through(self, began: float, turns: int) -> None:
        self._refill = None
        self.free = max(1, turns + int((time.monotonic() - began) / _TURN_SECONDS))
        while self.waiting and self.free:
            if not (waiter := self.waiting.popleft()).done():
                waiter.set_result(None)
                self.use()


_thread = threading.local()  # a thread runs one loop at a time


def _turns() -> _Turns:
    loop = asyncio.get_running_loop()
    if getattr(_thread, "loop", None) is not loop:
        _thread.loop, _thread.turns = loop, _Turns()
    turns: _Turns = _thread.turns
    return turns


async def take_turn() -> None:
    """Call this before work that can wait. Only a few callers go on in each pass of the loop.

    A webhook's sender waits for its answer, which takes several passes, and may not try again. So
    no pass may serve every stored input and every model stream that is ready, and while many
    senders wait, turns go by the clock. A loop with nothing else to do passes at once.
    """
    if (turns := _turns()).free:
        turns.use()
    else:
        turns.waiting.append(waiter := asyncio.get_running_loop().create_future())
        await waiter


async def for_a_sender(storing: Awaitable[T]) -> T:
    """Await what a verified sender is waiting for."""
    (turns := _turns()).senders += 1
    if turns.senders >= _MANY_SENDERS:
        turns.busy_until = time.monotonic() + 3 * _TURN_SECONDS
    try:
        return await storing
    finally:
        turns.senders -= 1


async def in_thread(function: Callable[[], T], name: str = "") -> T:
    """Call it in a thread that, unlike a pool's, starves nobody and never holds up an exit.

    A thread cannot be stopped. One with a `name` is reported if it outlasts a cancellation.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except BaseException as error:
                # A future takes none of these for an ordinary failure.
                awkward = isinstance(error, StopIteration | CancelledError | KeyboardInterrupt)
                outcome.set_exception(RuntimeError(repr(error)) if awkward else error)

    run = contextvars.copy_context().run
    threading.Thread(target=run, args=[work], name=name or None, daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        if name and outcome.running():
            note_abandoned(name, "is still running in its thread, which cannot be stopped")
            outcome.add_done_callback(lambda _: abandoned.subtract([name]))


def note_abandoned(name: str, why: str) -> None:
    abandoned[name] += 1
    log.warning("%s %s. %d call(s) have been abandoned.", name, why, abandoned.total())


def is_out_of_files(error: BaseException | None) -> bool:
    """Whether it came from the limit on open files, through any number of wrappers."""
    for _ in range(10):
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
            return True
        error = error and (error.__cause__ or error.__context__)
    return False


def backoff(attempt: int, first: float = 0.5, longest: float = 60) -> float:
    """Seconds to wait after `attempt` earlier failures, jittered so that waiters spread out."""
    return min(longest, first * 2.0 ** min(attempt, 30)) * random.uniform(0.8, 1)
