"""One transcript's passages in an in-memory FTS5 table.

The table holds exactly the transcript that it was last brought up to, so ranks never depend on another
thread or on an abandoned branch. It answers with positions and offsets; the text comes from the transcript.
"""

import operator
import sqlite3
import threading
import weakref
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count

from lg_compact.core.lines import spans_of
from lg_compact.core.transcript import Transcript
from lg_compact.recall.originals import searchable
from lg_compact.recall.terms import indexed

_PASSAGE_SIZE = 700
_MOST_A_PART = 8_000_000
"""Of a longer text, only this many characters are searched, half at each end."""
_MOST_TERMS = 32
_MOST_ROWS_SCORED = 12_000


@dataclass(frozen=True, slots=True)
class Passage:
    """Characters `start` to `stop` of the original at `position`."""

    position: int
    start: int
    stop: int
    score: float = 0.0


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    return next(compress(count(), map(operator.ne, first, second)), min(len(first), len(second)))


class PassageTable:
    """Hold `lock` from `update` until the last use of a row number."""

    def __init__(self, skip_tools: frozenset[str]) -> None:
        self.skip_tools = skip_tools
        self.lock = threading.Lock()
        self.rows: list[Passage] = []
        self.size = 0
        self._fingerprints: list[str] = []
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("create virtual table passages using fts5(text, tokenize='porter unicode61')")
        weakref.finalize(self, self._database.close)

    def update(self, transcript: Transcript) -> int:
        """Drop what the transcript no longer has and add what is new. Returns how many rows stayed."""
        shared = shared_length(self._fingerprints, transcript.fingerprints)
        kept = self.first_row(shared)
        added = [
            (Passage(position, offset + span.start, offset + span.stop), text[span.start : span.stop])
            for position in range(shared, len(transcript))
            for whole_offset, whole in searchable(transcript, position, self.skip_tools)
            for offset, text in _ends(whole_offset, whole)
            for span in spans_of(text, _PASSAGE_SIZE)
        ]
        with self._database:
            self._database.execute("delete from passages where rowid >= ?", (kept,))
            texts = (indexed(text) for _, text in added)
            self._database.executemany("insert into passages(rowid, text) values (?, ?)", enumerate(texts, kept))
        self.size += sum(len(text) for _, text in added) - sum(row.stop - row.start for row in self.rows[kept:])
        self.rows[kept:] = [row for row, _ in added]
        self._fingerprints = transcript.fingerprints
        return kept

    def first_row(self, position: int) -> int:
        return bisect_left(self.rows, position, key=operator.attrgetter("position"))

    def match(self, terms: list[str], rows: range, limit: int) -> dict[int, float]:
        """BM25 scores by row, best first, and of equals the newest."""
        if not (phrases := self._rarest(terms, rows)):
            return {}
        found = self._database.execute(
            "select rowid, -bm25(passages) as score from passages where passages match ? and rowid >= ? and rowid < ?"
            " order by score desc, rowid desc limit ?",
            (" OR ".join(phrases), rows.start, rows.stop, limit),
        )
        return dict(found)

    def _rarest(self, terms: list[str], rows: range) -> list[str]:
        """Common terms take most of the time and barely move a rank, so they are the first to be left out."""
        counting = "select count(*) from passages where passages match ? and rowid >= ? and rowid < ?"
        phrases = [f'"{term}"' for term in terms]
        hits = {
            phrase: self._database.execute(counting, (phrase, rows.start, rows.stop)).fetchone()[0]
            for phrase in phrases
        }
        chosen: list[str] = []
        total = 0
        for phrase in sorted(filter(hits.get, phrases), key=hits.__getitem__)[:_MOST_TERMS]:
            if (total := total + hits[phrase]) <= _MOST_ROWS_SCORED or not chosen:
                chosen.append(phrase)
        return chosen


def _ends(offset: int, text: str) -> list[tuple[int, str]]:
    half = _MOST_A_PART // 2
    if len(text) <= _MOST_A_PART:
        return [(offset, text)]
    return [(offset, text[:half]), (offset + len(text) - half, text[-half:])]
