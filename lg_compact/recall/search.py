"""Ranked search over a transcript's originals.

A searcher serves many threads and knows none of them by name: it finds a transcript's table by the
fingerprints of its messages, and builds a new one when there is none.
"""

import logging
import sys
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace

from cachetools import TTLCache
from langchain_core.embeddings import Embeddings

from lg_compact.core.history.cache import TranscriptCache
from lg_compact.core.history.transcript import Transcript
from lg_compact.recall.exact import unquoted
from lg_compact.recall.passages import Passage, PassageTable, shared_length
from lg_compact.recall.terms import terms_of

# Some fifteen threads of a million tokens. Past it the least recently used go first.
_MAX_BYTES = 200_000_000
# Each table counts for at least its share, which bounds their number too.
_MAX_TABLES = 64
# Nothing says when a thread has finished. One that has not searched for this long is indexed afresh if it does.
_QUIET_SECONDS = 900
# With embeddings that would be paid for again, so their tables are kept over a night.
_QUIET_SECONDS_WITH_EMBEDDINGS = 86_400

_CANDIDATES = 100
_MAX_EXACT = 1000
# The best keyword match scores 1. These are added to that.
_MEANING_WEIGHT = 0.6
_EXACT_WEIGHT = 1.0
_INSIDE_A_WORD_WEIGHT = 0.1

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Entry:
    table: PassageTable
    fingerprints: list[str]
    """Of the transcript that asked last. The table may still be catching up with it."""


class Searcher:
    """Search by keywords and for exact strings, joined by search by meaning when it is given embeddings."""

    def __init__(self, embeddings: Embeddings | None = None, transcripts: TranscriptCache | None = None) -> None:
        self.transcripts = transcripts or TranscriptCache()
        """Where the `recall` tool reads its thread. An engine shares its own, which has read that thread already."""
        self._embeddings = embeddings
        quiet = _QUIET_SECONDS if embeddings is None else _QUIET_SECONDS_WITH_EMBEDDINGS
        self._entries: TTLCache[PassageTable, _Entry] = TTLCache(_MAX_BYTES, quiet, getsizeof=_size_of_entry)
        self._lock = threading.Lock()

    def search(
        self,
        transcript: Transcript,
        query: str,
        *,
        since: int = 0,
        before: int | None = None,
        limit: int = 20,
        skip_tools: Collection[str] = (),
    ) -> list[Passage]:
        """Return the best passages at positions from `since` up to `before`, skipping any use of `skip_tools`."""
        if not query.strip() or not transcript or limit <= 0:
            return []
        positions = range(since, len(transcript) if before is None else before)
        table = self._table_for(transcript, frozenset(skip_tools))
        with table.lock:
            table.update(transcript)
            found = _best(table, transcript, query, positions, limit)
        self._weigh_again(table)
        return found

    @property
    def size(self) -> int:
        """About how many bytes its tables hold."""
        with self._lock:
            return int(self._entries.currsize)

    def clear(self) -> int:
        """Free every table. Returns how many there were."""
        with self._lock:
            held = len(self._entries)
            self._entries.clear()
        return held

    def forget(self, text: str) -> int:
        """Free every table that holds this text, in any case. Returns how many passages held it.

        A thread that still has the text in its messages is indexed afresh at its next search.
        """
        with self._lock:
            self._entries.expire()
            tables = list(self._entries)
        passages = 0
        for table in tables:
            with table.lock:
                rows = table.rows_containing(text, range(sys.maxsize))
            if rows:
                passages += len(rows)
                with self._lock:
                    self._entries.pop(table, None)
        return passages

    def _table_for(self, transcript: Transcript, skip_tools: frozenset[str]) -> PassageTable:
        """Find the table of an earlier state of this transcript, or make a new one."""
        with self._lock:
            best, most = None, 0
            for entry in list(self._entries.values()):
                shared = shared_length(entry.fingerprints, transcript.fingerprints)
                # Threads that only open alike would undo each other's work if they shared a table.
                if entry.table.skip_tools == skip_tools and shared > most and shared >= 0.9 * len(entry.fingerprints):
                    best, most = entry, shared
            table = best.table if best else PassageTable(skip_tools, self._embeddings)
            self._entries[table] = _Entry(table, transcript.fingerprints)
            return table

    def _weigh_again(self, table: PassageTable) -> None:
        """Insert a table again so that the cache sees its new size. One that was freed meanwhile stays out."""
        with self._lock:
            entry = self._entries.pop(table, None)
            if entry:
                self._entries[table] = entry


def _size_of_entry(entry: _Entry) -> int:
    """Return the bytes that a table counts for in the cache.

    The minimum limits the number of tables. The maximum lets a table that is larger than the cache be kept alone.
    """
    return min(_MAX_BYTES, max(_MAX_BYTES // _MAX_TABLES, entry.table.size))


def _best(table: PassageTable, transcript: Transcript, query: str, positions: range, limit: int) -> list[Passage]:
    """Rank passages by keywords, exact matches and meaning together."""
    rows = range(table.first_row(positions.start), table.first_row(positions.stop))
    by_keywords = table.keyword_scores(terms_of(query), rows, max(limit, _CANDIDATES))
    best = max(by_keywords.values(), default=1.0)
    scores = {row: score / best for row, score in by_keywords.items()}

    # A plain word that was found as a word is seldom wanted inside others, as "art" is in "party".
    weight = _INSIDE_A_WORD_WEIGHT if query.isalpha() and by_keywords else _EXACT_WEIGHT
    exact = table.rows_containing(unquoted(query), positions, _MAX_EXACT)
    for row in exact:
        scores[row] = scores.get(row, 0.0) + weight

    try:
        by_meaning = table.nearest(transcript, query, rows, _CANDIDATES)
    except Exception:
        logger.warning("The embeddings failed, so this search used keywords alone.", exc_info=True)
        by_meaning = []
    # A reciprocal rank, small enough that the one match of a rare name stays first.
    for rank, row in enumerate(by_meaning):
        scores[row] = scores.get(row, 0.0) + _MEANING_WEIGHT / (1 + rank / 10)

    ranked = sorted(scores, key=lambda row: (-scores[row], -row))[:limit]
    return [replace(table.rows[row], score=scores[row], exact=row in exact) for row in ranked]
