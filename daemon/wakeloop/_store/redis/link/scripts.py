"""Put a script from `lua/` together.

Each script is given one more key than it asks for, the barrier, which never exists between
scripts. It has two uses:

- A Cluster answers TRYAGAIN while a slot moves if one of a command's keys is missing. So no script
  runs on half a slot, where it would fail midway on touching a key that it had just emptied.
- WAIT covers only the writes of its own connection, and a resent script may write nothing. Writing
  the barrier gives WAIT a place in the replication stream that is later than the first try's.
"""

import hashlib
from functools import cache, lru_cache
from importlib.resources import files

_TAKE_BARRIER = "local barrier = table.remove(KEYS)"
_WRITE_BARRIER = "redis.call('SET', barrier, '') redis.call('DEL', barrier)"
_INDEXING = {"commit", "delete", "import", "index_archived", "index_build", "index_declare"}


@lru_cache(2048)
def barrier_beside(key: str) -> str:
    prefix, brace, _ = key.partition("}")
    return f"{prefix}}}:barrier" if brace else f"{{{key}}}:barrier"


@cache
def _sources() -> dict[str, str]:
    """All at once, since a busy daemon may later have no file descriptor to spare."""
    return {
        each.name: each.read_text() for each in (files("wakeloop._store.redis") / "lua").iterdir()
    }


@cache
def assemble(name: str, grows: bool, replicated: bool) -> tuple[str, str]:
    """Source and digest. At Redis's memory limit, only a script that `grows` is refused."""
    parts = (
        "#!lua" if grows else "#!lua flags=allow-oom",
        f"do {_TAKE_BARRIER} {_WRITE_BARRIER if replicated else ''} end",
        _sources()["_shared.lua"],
        _sources()["_index.lua"] if name in _INDEXING else "",
        _sources()[f"{name}.lua"],
    )
    source = "\n".join(parts)
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
