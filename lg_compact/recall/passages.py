"""One transcript's passages in an in-memory FTS5 table.

The table holds exactly the transcript that it was last brought up to, so ranks never depend on another
thread or on an abandoned branch. It answers with positions and offsets; the text comes from the transcript.
"""

import operator
import sqlite3
import threading
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, count, islice
from typing import NamedTuple

from langchain_core.embeddings import Embeddings

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import spans_of
from lg_compact.recall.exact import lowered, spellings
from lg_compact.recall.meaning import Vectors
from lg_compact.recall.originals import original, searchable
from lg_compact.recall.terms import indexed

_PASSAGE_CHARS = 700
_MAX_CHARS_PER_PART = 8_000_000
"""Of a longer text, only this many characters are searched, half at each end."""
_BYTES_PER_DATABASE = 80_000  # even an empty one
_MAX_TERMS = 32
_MAX_ROWS_SCORED = 6000
_POSITION = operator.attrgetter("position")
_PLACE = operator.attrgetter("position", "start")
_MATCHING = "from passages where passages match ? and rowid >= ? and rowid < ?"


@dataclass(frozen=True, slots=True)
class Passage:
    """Characters `start` to `stop` of the original at `position`."""

    position: int
    start: int
    stop: int
    score: float = 0.0
    exact: bool = False
    """Whether the query stands here just as it was given."""


class _Stretch(NamedTuple):
    """A stretch of an original in lower case. It is kept whole, since an exact string may run across passages."""

    position: int
    offset: int
    lowered: str


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Return how many leading items two sequences have in common."""
    return next(compress(count(), map(operator.ne, first, second)), min(len(first), len(second)))


class PassageTable:
    """The search index of one transcript. Hold `lock` from `update` until the last use of a row number."""

    def __init__(self, skip_tools: frozenset[str], embeddings: Embeddings | None) -> None:
        self.skip_tools = skip_tools
        self.lock = threading.Lock()
        self.rows: list[Passage] = []
        self._texts: list[_Stretch] = []
        self._characters = 0
        self._vectors = None if embeddings is None else Vectors(embeddings)
        self._fingerprints: list[str] = []
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("create virtual table passages using fts5(text, tokenize='porter unicode61')")
        weakref.finalize(self, self._database.close)

    @property
    def size(self) -> int:
        """About how many bytes it takes: the database and its index, the text in lower case, and any vectors."""
        vectors = self._vectors.size if self._vectors else 0
        return _BYTES_PER_DATABASE + 3 * self._characters + 200 * len(self.rows) + vectors

    def update(self, transcript: Transcript) -> None:
        """Make the index match this transcript, by indexing again from the first message that differs."""
        shared = shared_length(self._fingerprints, transcript.fingerprints)
        kept = self.first_row(shared)
        stretches = [
            (position, offset, text)
            for position in range(shared, len(transcript))
            for whole_offset, whole in searchable(transcript, position, self.skip_tools)
            for offset, text in _indexed_stretches(whole_offset, whole)
        ]
        added = [
            (Passage(position, offset + span.start, offset + span.stop), text[span.start : span.stop])
            for position, offset, text in stretches
            for span in spans_of(text, _PASSAGE_CHARS)
        ]
        with self._database:
            self._database.execute("delete from passages where rowid >= ?", (kept,))
            texts = (indexed(text) for _, text in added)
            self._database.executemany("insert into passages(rowid, text) values (?, ?)", enumerate(texts, kept))
        self._characters += sum(len(text) for _, text in added) - sum(row.stop - row.start for row in self.rows[kept:])
        self.rows[kept:] = [row for row, _ in added]
        del self._texts[bisect_left(self._texts, shared, key=_POSITION) :]
        self._texts += [_Stretch(position, offset, lowered(text)) for position, offset, text in stretches]
        self._fingerprints = transcript.fingerprints
        if self._vectors:
            self._vectors.truncate(kept)

    def first_row(self, position: int) -> int:
        """Return the first row of the message at `position`, or of the next that has any."""
        return bisect_left(self.rows, position, key=_POSITION)

    def rows_containing(self, string: str, positions: range, limit: int | None = None) -> set[int]:
        """Return the rows in which `string` starts, in any case, among the messages at `positions`.

        `limit` caps the rows found for each spelling, and the newest messages come first.
        """
        first, stop = (bisect_left(self._texts, at, key=_POSITION) for at in (positions.start, positions.stop))
        texts = self._texts[first:stop][::-1]
        rows: set[int] = set()
        for spelling in spellings(string):
            found = (row for text in texts if spelling in text.lowered for row in self._rows_with(spelling, text))
            rows.update(islice(found, limit))
        return rows

    def keyword_scores(self, terms: list[str], rows: range, limit: int) -> dict[int, float]:
        """Return the BM25 scores of the `limit` best rows for these terms, best first. Of equals, the newest leads.

        To bound the time, the commonest terms are left out, and a term that is everywhere ranks only its newest rows.
        """
        # Common terms take most of the time and barely move a rank, so they are the first to be left out.
        longest = sorted(terms, key=len, reverse=True)[: 2 * _MAX_TERMS]
        hits = {phrase: self._count_matches(phrase, rows) for phrase in (f'"{term}"' for term in longest)}
        rarest = sorted(filter(hits.get, hits), key=hits.__getitem__)[:_MAX_TERMS]
        if not rarest:
            return {}
        totals = accumulate(hits[phrase] for phrase in rarest)
        phrases = rarest[: max(1, sum(total <= _MAX_ROWS_SCORED for total in totals))]
        excess = hits[rarest[0]] - _MAX_ROWS_SCORED
        if excess > 0:  # even the rarest is everywhere: rank its newest rows
            skipping = f"select rowid {_MATCHING} order by rowid limit 1 offset ?"
            [(oldest,)] = self._database.execute(skipping, (rarest[0], rows.start, rows.stop, excess))
            rows = range(oldest, rows.stop)
        found = self._database.execute(
            f"select rowid, -bm25(passages) as score {_MATCHING} order by score desc, rowid desc limit ?",
            (" OR ".join(phrases), rows.start, rows.stop, limit),
        )
        return dict(found)

    def nearest(self, transcript: Transcript, query: str, rows: range, limit: int) -> list[int]:
        """Return the rows closest in meaning, best first, or nothing without embeddings.

        It first embeds the rows that have no vector yet, so it may block, and raises what the embeddings raise.
        """
        if self._vectors is None or not rows:
            return []
        missing = self.rows[len(self._vectors) : rows.stop]
        texts = {position: original(transcript, position) for position in {row.position for row in missing}}
        self._vectors.extend([texts[row.position][row.start : row.stop] for row in missing])
        return self._vectors.nearest(query, rows, limit)

    def _rows_with(self, spelling: str, text: _Stretch) -> Iterator[int]:
        """Yield each row of one stretch of text in which this lower-case spelling starts."""
        at = text.lowered.find(spelling)
        while at >= 0:
            row = bisect_right(self.rows, (text.position, text.offset + at), key=_PLACE) - 1
            yield row
            at = text.lowered.find(spelling, self.rows[row].stop - text.offset)

    def _count_matches(self, phrase: str, rows: range) -> int:
        """Count the rows in this range that match an FTS5 phrase."""
        [(hits,)] = self._database.execute(f"select count(*) {_MATCHING}", (phrase, rows.start, rows.stop))
        return int(hits)


def _indexed_stretches(offset: int, text: str) -> list[tuple[int, str]]:
    """Return a text with its offset, or its start and its end if it is too long to index."""
    half = _MAX_CHARS_PER_PART // 2
    if len(text) <= _MAX_CHARS_PER_PART:
        return [(offset, text)]
    return [(offset, text[:half]), (offset + len(text) - half, text[-half:])]
