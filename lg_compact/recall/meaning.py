"""Search by meaning, with one embedding for each row of a passage table."""

import heapq
import math
from array import array
from collections.abc import Sequence

from langchain_core.embeddings import Embeddings

from lg_compact.core.history.messages import encodable

_BATCH = 64
_BYTES_PER_FLOAT = 4
_LONGEST_QUERY = 1000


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
        if not self._rows:
            return 0
        return _BYTES_PER_FLOAT * len(self._rows[0]) * len(self._rows)

    def truncate(self, rows: int) -> None:
        del self._rows[rows:]

    def extend(self, texts: list[str]) -> None:
        """Embed more rows, in batches, so that a failure loses only its own batch."""
        for start in range(0, len(texts), _BATCH):
            batch = [encodable(text).strip() or "-" for text in texts[start : start + _BATCH]]  # providers refuse ""
            self._rows += [
                _unit(vector) for _, vector in zip(batch, self._embeddings.embed_documents(batch), strict=True)
            ]

    def nearest(self, query: str, rows: range, limit: int) -> list[int]:
        """Return the rows whose embeddings are closest to the query's, best first."""
        target = tuple(_unit(self._embeddings.embed_query(encodable(query[:_LONGEST_QUERY]))))
        return heapq.nsmallest(limit, rows, key=lambda row: math.dist(self._rows[row], target))


def _unit(vector: list[float]) -> Sequence[float]:
    length = math.hypot(*vector) or 1.0
    return array("f", [component / length for component in vector])
