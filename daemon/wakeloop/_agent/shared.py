"""`shared()`: the tables that a hook or tool may read and write."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, TypeVar, cast

import anyio
import msgspec

from .._core.errors import SetupError, StoreError
from .._core.records import SharedUse
from .._core.state import moment
from .._core.values import thaw
from .._store.base import Store
from .._store.redaction import Redaction
from .._store.shared import MAX_ENTRIES, SharedEntry, TableId, Writer, check_entry, check_key
from .._tasks import backoff
from .scope import Recorded, Scope, current_scope

T = TypeVar("T")


class SharedTable:
    """JSON values by key, as `shared()` gives them. Use it only within that hook or tool.

    A write is stored at once, not with the instance's commit, and the last one wins. A hook that
    runs again after a crash writes again. What a hook is told is logged, for `backtest`. A dry
    copy reads the real table, and its writes are dropped.

    Attributes:
        name: The table's name.
        scope: Its scope, or None if it is the agent's.
    """

    def __init__(self, name: str, scope: str | None = None) -> None:
        self.name, self.scope = name, scope
        agent = _caller().compiled.names[0] if scope is None else None
        self._id = TableId(name, agent, scope).checked()

    async def get(self, key: str) -> SharedEntry | None:
        """The entry with this key, if there is one."""
        check_key(key)
        return await self._use(
            "get", key, SharedEntry | None, lambda s: s.tables.get(self._id, key)
        )

    async def entries(self) -> list[SharedEntry]:
        """All of them, the oldest first."""
        return await self._use(
            "entries", "", list[SharedEntry], lambda s: s.tables.entries(self._id)
        )

    async def revision(self) -> str:
        """A text that changes with every write, and is empty for an empty table."""
        return await self._use("revision", "", str, lambda s: s.tables.revision(self._id))

    async def put(
        self, key: str, value: Any, *, untrusted: bool = False, max_entries: int | None = None
    ) -> bool:
        """Set a key. Pass `untrusted` if the value may hold a stranger's text.

        With `max_entries`, a new key is stored only while the table has fewer, and the result says
        whether it was.
        """
        caller, room = _caller(), MAX_ENTRIES if max_entries is None else max_entries
        now = caller.instance.now if caller.is_hook else cast(Store, caller.store).now()
        entry = SharedEntry(key, _redacted(caller, value), moment(now), _writer(caller), untrusted)
        check_entry(entry)
        if caller.instance.dry:
            return True
        is_stored = await self._use(
            "put", key, bool, lambda s: s.tables.put(self._id, entry, min(room, MAX_ENTRIES))
        )
        if not is_stored and max_entries is None:
            raise SetupError(f"The table {self.name!r} has {MAX_ENTRIES:,} keys. Delete some.")
        return is_stored

    async def delete(self, key: str) -> None:
        """Remove a key. It need not exist."""
        check_key(key)
        if not _caller().instance.dry:
            await self._use("delete", key, None, lambda s: s.tables.delete(self._id, key))

    async def _use(
        self, method: str, key: str, kind: Any, ask: Callable[[Store], Awaitable[T]]
    ) -> T:
        caller = _caller()
        use = SharedUse(caller.name, self.name, method, self.scope, key)
        if isinstance(caller.store, Recorded):
            caller.noted.append(use := caller.store.shared_use(use))
            return cast(T, msgspec.convert(use.result, kind))
        for attempt in count():  # until the caller's own timeout
            try:
                result = await ask(cast(Store, caller.store))
                break
            except StoreError:
                if not caller.is_hook:
                    raise
            await anyio.sleep(backoff(attempt, first=0.05, longest=1))
        if caller.is_hook or method in ("put", "delete"):  # what a tool reads shows in its result
            caller.noted.append(msgspec.structs.replace(use, result=thaw(result)))
        return result


def shared(name: str, scope: str | None = None) -> SharedTable:
    """In a hook or tool: a durable table that all instances of its agent share.

    With a `scope`, such as a repository or a customer, it is that scope's, whichever agent asks.
    """
    return SharedTable(name, scope)


def _caller() -> Scope:
    if (caller := current_scope()) is None:
        raise SetupError("A shared() table can be used only from a hook or a tool.")
    return caller


def _writer(caller: Scope) -> Writer:
    """A hook writes for the commit that it is making, and a tool for the one that started it."""
    i = caller.instance
    above = i.parent.lineage if i.parent else ()
    root = (above[0], i.key.rsplit("/", len(above))[0]) if above else None
    return Writer(i.agent, i.key, i.seq + caller.is_hook, root)


def _redacted(caller: Scope, value: Any) -> Any:
    i, family = caller.instance, caller.compiled.family
    names = (i.agent, *reversed(i.parent.lineage if i.parent else ()))
    agents = (family[name].agent for name in names if name in family)
    functions = {agent.redact: agent.name for agent in agents if agent.redact}
    return Redaction(functions, {}).json(value) if functions else thaw(value)
