"""Search by meaning, with one embedding for each row of a passage table."""

import heapq
import math
from array import array
from collections.abc import Sequence

from langchain_core.embeddings import Embeddings

from lg_compact.core.history.messages import encodable

_BATCH_SIZE = 64
_BYTES_PER_FLOAT = 4
_MAX_QUERY_CHARS = 1000


class Vectors:
    """The embeddings of a table's rows, in row order."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._rows: list[Sequence[float]] = []

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def size(self) -> int:
        """The memory that the vectors take, in bytes."""
        dimensions = sum(map(len, self._rows[:1]))  # a slice, since another thread may be truncating the rows
        return _BYTES_PER_FLOAT * dimensions * len(self._rows)

    def truncate(self, rows: int) -> None:
        """Keep only the first `rows` embeddings."""
        del self._rows[rows:]

    def extend(self, texts: list[str]) -> None:
        """Embed more rows, in batches, so that a failure loses only its own batch."""
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = [
                encodable(text).strip() or "-" for text in texts[start : start + _BATCH_SIZE]
            ]  # providers refuse ""
            self._rows += [
                _unit_vector(vector) for _, vector in zip(batch, self._embeddings.embed_documents(batch), strict=True)
            ]

    def nearest(self, query: str, rows: range, limit: int) -> list[int]:
        """Return the rows whose embeddings are closest to the query's, best first."""
        target = tuple(_unit_vector(self._embeddings.embed_query(encodable(query[:_MAX_QUERY_CHARS]))))
        return heapq.nsmallest(limit, rows, key=lambda row: math.dist(self._rows[row], target))


def _unit_vector(vector: list[float]) -> Sequence[float]:
    length = math.hypot(*vector) or 1.0
    return array("f", [component / length for component in vector])
