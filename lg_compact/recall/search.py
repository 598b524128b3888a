"""Ranked search over a transcript's originals.

A searcher serves many threads and knows none of them by name: it finds a transcript's table by the
fingerprints of its messages, and builds a new one when there is none.
"""

import logging
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace

from langchain_core.embeddings import Embeddings

from lg_compact.core.history.cache import TranscriptCache
from lg_compact.core.history.transcript import Transcript
from lg_compact.recall.passages import Passage, PassageTable, shared_length
from lg_compact.recall.terms import terms_of

__all__ = ["Passage", "Searcher"]

_MOST_TABLES = 64
_MOST_BYTES = 200_000_000
_CANDIDATES = 100
_MEANING_WEIGHT = 0.6

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Entry:
    table: PassageTable
    fingerprints: list[str]
    """Of the transcript that asked last. The table may still be catching up with it."""


class Searcher:
    """Keyword search, joined by search by meaning when it is given embeddings."""

    def __init__(self, embeddings: Embeddings | None = None, transcripts: TranscriptCache | None = None) -> None:
        self.transcripts = transcripts or TranscriptCache()
        """Where the `recall` tool reads its thread. An engine shares its own, which has read that thread already."""
        self._embeddings = embeddings
        self._entries: list[_Entry] = []  # the least recently used first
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
        """The best passages at positions from `since` up to `before`, apart from the use of `skip_tools`."""
        terms = terms_of(query)
        if not terms or not transcript or limit <= 0:
            return []
        table = self._table_for(transcript, frozenset(skip_tools))
        with table.lock:
            table.update(transcript)
            rows = range(table.first_row(since), table.first_row(len(transcript) if before is None else before))
            scores = table.match(terms, rows, max(limit, _CANDIDATES))
            try:
                scores = _fused(scores, table.nearest(transcript, query, rows, _CANDIDATES))
            except Exception:
                logger.warning("The embeddings failed, so this search used keywords alone.", exc_info=True)
            best = sorted(scores, key=lambda row: (-scores[row], -row))[:limit]
            found = [replace(table.rows[row], score=scores[row]) for row in best]
        self._evict()
        return found

    def clear(self) -> None:
        with self._lock:
            self._entries = []

    def _table_for(self, transcript: Transcript, skip_tools: frozenset[str]) -> PassageTable:
        with self._lock:
            best, most = None, 0
            for entry in self._entries:
                shared = shared_length(entry.fingerprints, transcript.fingerprints)
                # Threads that only open alike would undo each other's work if they shared a table.
                if entry.table.skip_tools == skip_tools and shared > most and shared >= 0.9 * len(entry.fingerprints):
                    best, most = entry, shared
            table = best.table if best else PassageTable(skip_tools, self._embeddings)
            self._entries = [entry for entry in self._entries if entry is not best]
            self._entries.append(_Entry(table, transcript.fingerprints))
            return table

    def _evict(self) -> None:
        with self._lock:
            del self._entries[:-_MOST_TABLES]
            while len(self._entries) > 1 and sum(entry.table.size for entry in self._entries) > _MOST_BYTES:
                del self._entries[0]


def _fused(by_keywords: dict[int, float], by_meaning: list[int]) -> dict[int, float]:
    """Add a reciprocal rank to each keyword score, small enough that the one match of a rare name stays first."""
    best = max(by_keywords.values(), default=1.0)
    scores = {row: score / best for row, score in by_keywords.items()}
    for rank, row in enumerate(by_meaning):
        scores[row] = scores.get(row, 0.0) + _MEANING_WEIGHT / (1 + rank / 10)
    return scores
