"""Cutting JSON so that it stays valid and keeps its shape.

One level of detail sets how long a string and an array may be, and the highest level that fits is searched for.
A long array keeps its first, last and odd rows, and its notice has the totals of all of them.
"""

import json
import re
import threading
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from cachetools import LRUCache, cached

from lg_compact.core.cutting.cuts import Pointer, largest, wrapped
from lg_compact.core.cutting.lines import leading
from lg_compact.core.cutting.rows import LEAST_ROWS, Survey, survey
from lg_compact.core.cutting.texts import cut_by_kind
from lg_compact.core.history.messages import to_json

Path = tuple[str | int, ...]

_SHORTEST_STRING = 80  # ids, paths and hashes stay whole
_CHARS_PER_ITEM = 16
_KEYS_PER_ITEM = 8  # a record's fields say more than an array's rows, so objects keep more of them
_TOTALS_PER_LEVEL = 4  # characters; the totals are worth about as much as the first few rows
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def cut_json(value: Any, chars: int, pointer: Pointer, source: str = "") -> Any:
    """The value, shortened until its JSON fits. With the `source` that it was read from, gaps give their offsets."""
    whole = to_json(value)
    # Asked first, because a notice can be longer than the few items that it stands for.
    if len(whole) <= chars:
        return value
    document = _Document(whole, source if pointer.recall_tool else "")

    def build(level: int) -> Any:
        return _Shrinker(document, level, chars, pointer).shrink(value, ())

    return largest(build, chars) or wrapped(whole, chars, pointer)


# A value is cut many times while its size is searched for. Few are kept, as each has an offset for every row.
@cached(LRUCache(4), key=lambda whole, source: (len(whole), hash(whole), hash(source)), lock=threading.Lock())
def _findings(whole: str, source: str) -> tuple[dict[Path, Survey], dict[Path, dict[str | int, int]]]:
    """Empty tables, which every `_Document` of the same text shares and fills."""
    return {}, {}


class _Document:
    """What is found out about a value once, for all sizes: its arrays' surveys, and where its parts begin."""

    def __init__(self, whole: str, source: str) -> None:
        self._source = source
        self._surveys, self._children = _findings(whole, source)

    def survey(self, rows: list[Any], path: Path) -> Survey:
        if path not in self._surveys:
            self._surveys[path] = survey(rows) if len(rows) >= LEAST_ROWS else Survey([], [])
        return self._surveys[path]

    def offset(self, path: Path) -> int | None:
        """Where a value begins in the source."""
        if not self._source:
            return None
        at = self._skip(0)
        for depth, step in enumerate(path):
            if path[:depth] not in self._children:
                self._children[path[:depth]] = dict(self._scan(at))
            at = self._children[path[:depth]][step]
        return at

    def _scan(self, start: int) -> Iterator[tuple[str | int, int]]:
        """The key or index of each value in the container that opens at `start`, and its offset."""
        read = json.JSONDecoder().raw_decode
        at, index = self._skip(start + 1), 0
        while self._source[at] not in "]}":
            key: str | int = index
            if self._source[start] == "{":
                key, end = read(self._source, at)
                at = self._skip(end)
            yield key, at
            _, end = read(self._source, at)
            at = self._skip(end)
            index += 1

    def _skip(self, at: int) -> int:
        between = _BETWEEN_VALUES.match(self._source, at)
        return between.end() if between else at


class _Shrinker:
    def __init__(self, document: _Document, level: int, chars: int, pointer: Pointer) -> None:
        self._document, self._pointer = document, pointer
        self._chars = max(level, _SHORTEST_STRING)
        self._items = max(level // _CHARS_PER_ITEM, 1)
        self._totals = min(_TOTALS_PER_LEVEL * level, chars // 3)
        self._has_given_ref = False

    def shrink(self, value: Any, path: Path) -> Any:
        if isinstance(value, str):
            return self._string(value)
        if isinstance(value, list):
            return self._array(value, path)
        if isinstance(value, dict):
            return self._object(value, path)
        return value

    def _string(self, text: str) -> str:
        if len(text) <= self._chars:
            return text
        shorter = cut_by_kind(text, self._chars, Pointer() if self._has_given_ref else self._pointer)
        self._has_given_ref |= shorter != text
        return shorter

    def _array(self, rows: list[Any], path: Path) -> list[Any]:
        if len(rows) <= self._items:
            return [self.shrink(row, (*path, at)) for at, row in enumerate(rows)]
        found = self._document.survey(rows, path)
        # A third of the rows stay ordinary ones, to show what the odd ones differ from.
        odd = found.odd[: min(max(0, self._items - 2), 2 * self._items // 3)]
        ends = self._items - len(odd)
        tail = max(1, ends // 3) if ends > 1 else 0
        kept = sorted({*range(ends - tail), *odd, *range(len(rows) - tail, len(rows))})
        totals = leading(found.totals, self._totals)
        facts = [f"of all {len(rows):,}, {'; '.join(totals)}"] if totals else []
        shown = []
        for previous, at in pairwise([-1, *kept, len(rows)]):
            if at > previous + 1:
                what = "; ".join([f"{at - previous - 1:,} items cut", *facts])
                shown.append(self._notice(what, (*path, previous + 1)))
                facts = []
            if at < len(rows):
                shown.append(self.shrink(rows[at], (*path, at)))
        return shown

    def _object(self, fields: dict[str, Any], path: Path) -> dict[str, Any]:
        kept = _KEYS_PER_ITEM * max(self._items, 2)
        if len(fields) <= kept:
            return {key: self.shrink(item, (*path, key)) for key, item in fields.items()}
        head, tail = kept - kept // 3, len(fields) - kept // 3
        notice = self._notice(f"{len(fields) - kept:,} keys cut", (*path, next(islice(fields, head - 1, None))))
        first = {key: self.shrink(item, (*path, key)) for key, item in islice(fields.items(), head)}
        last = {key: self.shrink(item, (*path, key)) for key, item in islice(fields.items(), tail, None)}
        return first | {"…": notice} | last

    def _notice(self, what: str, path: Path) -> str:
        """The ref is given once. Later notices are short."""
        offset = self._document.offset(path)
        if not self._has_given_ref:
            self._has_given_ref = True
            return self._pointer.notice(what, offset)
        return Pointer().notice(what if offset is None else f"{what}; offset={self._pointer.start + offset}")


def forget() -> None:
    _findings.cache_clear()
