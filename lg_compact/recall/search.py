"""Ranked search over a transcript's originals.

Each thread has a searcher, and runs with no thread id share one. So a searcher may meet several conversations, such as
forks and subagents, and keeps a table for each. It finds the right one by the fingerprints of the messages.
"""

import logging
import sys
import threading
from collections.abc import Collection
from dataclasses import replace

from langchain_core.embeddings import Embeddings

from lg_compact.core.history.cache import TranscriptCache
from lg_compact.core.history.transcript import Transcript
from lg_compact.recall.exact import unquoted
from lg_compact.recall.passages import Passage, PassageTable, shared_length
from lg_compact.recall.terms import terms_of

# Runs with no thread id share a searcher that may never be idle, so it has to bound its own tables.
_MAX_TABLES = 64
_MAX_BYTES = 200_000_000

_CANDIDATES = 100
_MAX_EXACT = 1000
# The best keyword match scores 1. These are added to that.
_MEANING_WEIGHT = 0.6
_EXACT_WEIGHT = 1.0
_INSIDE_A_WORD_WEIGHT = 0.1

logger = logging.getLogger(__name__)


class Searcher:
    """Searches by keywords and for exact strings, and also by meaning if it is given embeddings."""

    def __init__(self, embeddings: Embeddings | None = None, transcripts: TranscriptCache | None = None) -> None:
        self.transcripts = transcripts or TranscriptCache()
        """Where the `recall` tool reads its thread. An engine shares its own, which has read that thread already."""
        self._embeddings = embeddings
        self._tables: dict[PassageTable, list[str]] = {}
        """The least recently used first, each with the fingerprints of the transcript that it was last chosen for."""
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
        """Return the best passages at positions from `since` up to `before`, skipping any use of `skip_tools`.

        It first indexes what is new in the transcript, and may call the embeddings and free other tables.
        """
        if not query.strip() or not transcript or limit <= 0:
            return []
        positions = range(since, len(transcript) if before is None else before)
        table = self._table_for(transcript, frozenset(skip_tools))
        with table.lock:
            table.update(transcript)
            found = _best_passages(table, transcript, query, positions, limit)
        self._drop_oldest_tables()
        return found

    @property
    def size(self) -> int:
        """About how many bytes its tables hold."""
        with self._lock:
            return sum(table.size for table in self._tables)

    def count_passages_with(self, text: str) -> int:
        """Count the indexed passages that hold this text, in any case."""
        with self._lock:
            tables = list(self._tables)
        passages = 0
        for table in tables:
            with table.lock:
                passages += len(table.rows_containing(text, range(sys.maxsize)))
        return passages

    def _table_for(self, transcript: Transcript, skip_tools: frozenset[str]) -> PassageTable:
        """Find the table of a transcript that this one mostly extends, or make a new one, and mark it as just used."""
        with self._lock:
            best, most = None, 0
            for table, fingerprints in self._tables.items():
                shared = shared_length(fingerprints, transcript.fingerprints)
                # Conversations that only open alike would undo each other's work if they shared a table.
                if table.skip_tools == skip_tools and shared > most and shared >= 0.9 * len(fingerprints):
                    best, most = table, shared
            table = best or PassageTable(skip_tools, self._embeddings)
            self._tables.pop(table, None)
            self._tables[table] = transcript.fingerprints
            return table

    def _drop_oldest_tables(self) -> None:
        """Free the least recently used tables until the rest are within the bounds. The newest always stays."""
        with self._lock:
            size = sum(table.size for table in self._tables)
            for table in list(self._tables)[:-1]:
                if len(self._tables) <= _MAX_TABLES and size <= _MAX_BYTES:
                    break
                size -= table.size
                del self._tables[table]


def _best_passages(
    table: PassageTable, transcript: Transcript, query: str, positions: range, limit: int
) -> list[Passage]:
    """Return the `limit` best passages at `positions`, scored by keywords, exact matches and meaning together.

    If the embeddings fail, it logs a warning and ranks without them.
    """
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
