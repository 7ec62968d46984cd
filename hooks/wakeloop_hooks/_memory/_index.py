"""Search over one table of notes. It is a cache in this process, and follows the store."""

import heapq
import json
import math
import threading
import weakref
from array import array
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from itertools import count, islice
from operator import mul

import anyio
from anyio.to_thread import run_sync as in_thread

from wakeloop import SharedEntry, SharedTable

from ._terms import terms

Vectors = Sequence[Sequence[float]]
Embed = Callable[[list[str]], Vectors | Awaitable[Vectors]]

_MOST_TERMS = 256  # of a query
_CANDIDATES = 50  # from each of the two rankings
_BATCH = 64
_TABLE = """create virtual table notes using fts5(
    terms, tokenize="porter unicode61 remove_diacritics 0 categories 'L* N* M*'"
)"""
_SEARCH = "select rowid from notes where notes match ? order by rank, rowid desc limit ?"


def text_of(note: SharedEntry) -> str:
    """A person may have stored any JSON."""
    return note.value if isinstance(note.value, str) else json.dumps(note.value, ensure_ascii=False)


class Index:
    def __init__(self, embed: Embed | None) -> None:
        self._embed = embed
        self._lock = anyio.Lock()
        self._revision = ""
        self._notes: dict[str, SharedEntry] = {}  # by id, the oldest first
        self._words = _Words()
        self._vectors: dict[str, Sequence[float]] = {}  # by text, each of length 1

    async def search(self, table: SharedTable, query: str, most: int) -> list[SharedEntry]:
        """The best notes first; for a blank query, the newest."""
        async with self._lock:
            # The revision is read first, so that a write in between is seen the next time.
            if (revision := await table.revision()) != self._revision:
                notes = {note.key: note for note in await table.entries()}
                await in_thread(self._words.update, {id: text_of(n) for id, n in notes.items()})
                self._notes, self._revision = notes, revision
            if not (query.strip() and self._notes):
                return list(islice(reversed(self._notes.values()), most))
            rankings = [await in_thread(self._words.search, query)]
            if self._embed:
                rankings.append(await self._by_meaning(self._embed, query))
            return [self._notes[id] for id in _fused(rankings)[:most]]

    async def _by_meaning(self, embed: Embed, query: str) -> list[str]:
        texts = {id: text_of(note) for id, note in self._notes.items()}
        self._vectors = known = {t: self._vectors[t] for t in texts.values() if t in self._vectors}
        missing = [text for text in texts.values() if text not in known]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            known.update(zip(batch, await _vectors_of(embed, batch), strict=True))
        [wanted] = await _vectors_of(embed, [query])

        def nearest() -> list[str]:
            return heapq.nlargest(
                _CANDIDATES, texts, key=lambda id: sum(map(mul, wanted, known[texts[id]]))
            )

        return await in_thread(nearest)


def _fused(rankings: list[list[str]]) -> list[str]:
    """By the sum of reciprocal ranks, which needs no scale that the rankings share."""
    scores = defaultdict[str, float](float)
    for ranking in rankings:
        for rank, id in enumerate(ranking, 1):
            scores[id] += 1 / rank
    return sorted(scores, key=scores.__getitem__, reverse=True)


async def _vectors_of(embed: Embed, texts: list[str]) -> list[Sequence[float]]:
    # A sync one runs in the thread. An async one only makes its coroutine there.
    [result] = await in_thread(lambda: [embed(texts)], abandon_on_cancel=True)
    vectors = await result if isawaitable(result) else result
    if len(vectors) != len(texts):
        raise ValueError(
            f"memory(embed=) returned {len(vectors)} vectors for {len(texts)} texts. "
            "It takes a list of texts, and must return a vector for each."
        )
    lengths = (math.hypot(*vector) or 1 for vector in vectors)
    return [array("f", (x / n for x in v)) for v, n in zip(vectors, lengths, strict=True)]


class _Words:
    """An FTS5 index, ranked by BM25. Its methods block."""

    def __init__(self) -> None:
        import sqlite3

        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(_TABLE)
        self._lock = threading.Lock()  # a thread may outlive the call that started it
        self._rows: dict[int, tuple[str, str]] = {}  # -> id and text
        self._row_numbers = count(1)

    def update(self, texts: dict[str, str]) -> None:
        """Only what has changed is indexed again."""
        with self._lock, self._db:
            gone = [row for row, (id, text) in self._rows.items() if texts.get(id) != text]
            for row in gone:
                self._db.execute("delete from notes where rowid = ?", (row,))
                del self._rows[row]
            indexed = set(self._rows.values())
            for note in (each for each in texts.items() if each not in indexed):
                self._rows[row := next(self._row_numbers)] = note
                values = row, " ".join(terms(note[1]))
                self._db.execute("insert into notes (rowid, terms) values (?, ?)", values)

    def search(self, query: str) -> list[str]:
        wanted = islice(dict.fromkeys(terms(query)), _MOST_TERMS)
        if not (match := " OR ".join(f'"{term}"' for term in wanted)):
            return []
        with self._lock:
            return [
                self._rows[row][0] for (row,) in self._db.execute(_SEARCH, (match, _CANDIDATES))
            ]
