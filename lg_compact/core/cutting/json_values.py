"""Cut JSON so that it stays valid and keeps its shape.

One level of detail sets how long a string and an array may be, and the highest level that fits is searched for.
An array spends its level on showing more items, and only what is left on showing more of each. One that is still too
long keeps its first, last and odd rows, and its notice has the totals of all of them.
"""

import json
import re
import threading
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from cachetools import LRUCache, cached

from lg_compact.core.cutting.cuts import Pointer, excerpt_object, largest_fitting
from lg_compact.core.cutting.lines import fitting_facts
from lg_compact.core.cutting.rows import MIN_ROWS, Survey, survey
from lg_compact.core.cutting.texts import cut_by_kind
from lg_compact.core.history.messages import to_json

Path = tuple[str | int, ...]

_MIN_STRING_CHARS = 80  # ids, paths and hashes stay whole
_CHARS_PER_ITEM = 16
_KEYS_PER_ITEM = 8  # a record's fields say more than an array's rows, so objects keep more of them
_TOTALS_PER_LEVEL = 4  # characters; the totals are worth about as much as the first few rows
_MIN_ITEM_LEVEL = 160  # enough for a URL or a sentence, and a short list
_MAX_LEVELS_PER_CHAR = 64  # each array halves the level, so a string in six of them can still fill the room
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def cut_json(value: Any, chars: int, pointer: Pointer, source: str = "") -> Any:
    """Shorten a parsed value until its JSON fits in `chars`, or else return `{"excerpt": ...}` with its text cut.

    Given the `source` text that it was parsed from, each notice has the offset of its gap in that text.
    """
    whole = to_json(value)
    # Asked first, because a notice can be longer than the few items that it stands for.
    if len(whole) <= chars:
        return value
    document = _Document(whole, source if pointer.recall_tool else "")

    def shrink_to_level(level: int) -> Any:
        """Return the value at a level of detail, which is about the length allowed for a string."""
        return _Shrinker(document, chars, pointer).shrink(value, (), level)

    fitting = largest_fitting(shrink_to_level, chars, _MAX_LEVELS_PER_CHAR * chars)
    return fitting or excerpt_object(whole, chars, pointer)


# A value is cut many times while its size is searched for. Few are kept, as each has an offset for every row.
@cached(LRUCache(4), key=lambda whole, source: (len(whole), hash(whole), hash(source)), lock=threading.Lock())
def _shared_caches(whole: str, source: str) -> tuple[dict[Path, Survey], dict[Path, dict[str | int, int]]]:
    """Return the caches of surveys and offsets that all cuts of this text share. They start empty."""
    return {}, {}


class _Document:
    """A JSON value's array statistics and source offsets, computed once for cuts of any size."""

    def __init__(self, whole: str, source: str) -> None:
        self._source = source
        self._surveys, self._children = _shared_caches(whole, source)

    def survey(self, rows: list[Any], path: Path) -> Survey:
        """Return the totals and unusual rows of the array at `path`. They are empty for a short array."""
        if path not in self._surveys:
            self._surveys[path] = survey(rows) if len(rows) >= MIN_ROWS else Survey([], [])
        return self._surveys[path]

    def offset(self, path: Path) -> int | None:
        """Return the offset in the source at which the value at `path` begins, or None if there is no source."""
        if not self._source:
            return None
        at = self._skip_separators(0)
        for depth, step in enumerate(path):
            if path[:depth] not in self._children:
                self._children[path[:depth]] = dict(self._child_offsets(at))
            at = self._children[path[:depth]][step]
        return at

    def _child_offsets(self, start: int) -> Iterator[tuple[str | int, int]]:
        """Yield the key or index, and the offset, of each value in the container that opens at `start`."""
        read = json.JSONDecoder().raw_decode
        at, index = self._skip_separators(start + 1), 0
        while self._source[at] not in "]}":
            key: str | int = index
            if self._source[start] == "{":
                key, end = read(self._source, at)
                at = self._skip_separators(end)
            yield key, at
            _, end = read(self._source, at)
            at = self._skip_separators(end)
            index += 1

    def _skip_separators(self, at: int) -> int:
        """Return the first offset from `at` on that is not whitespace, a comma or a colon."""
        between = _BETWEEN_VALUES.match(self._source, at)
        return between.end() if between else at


def _is_split_text(value: Any) -> bool:
    """Return whether a value is one text stored as an array of its lines, as in a notebook."""
    if not isinstance(value, list) or len(value) < 2 or not isinstance(value[-1], str):
        return False
    return all(isinstance(line, str) and line.endswith("\n") for line in islice(value, len(value) - 1))


class _Shrinker:
    """Builds one cut of a JSON value at a given level of detail."""

    def __init__(self, document: _Document, chars: int, pointer: Pointer) -> None:
        self._document, self._chars, self._pointer = document, chars, pointer
        self._has_given_ref = False

    def shrink(self, value: Any, path: Path, level: int) -> Any:
        """Return the value at `path` reduced to a level of detail, which is about the length allowed for a string."""
        if isinstance(value, str):
            return self._shrink_string(value, level)
        if _is_split_text(value):
            text = "".join(value)
            shorter = self._shrink_string(text, level)
            return value if shorter == text else [shorter]
        if isinstance(value, list):
            return self._shrink_array(value, path, level)
        if isinstance(value, dict):
            return self._shrink_object(value, path, level)
        return value

    def _shrink_string(self, text: str, level: int) -> str:
        """Cut a string to about `level` characters. Short ones, such as ids and paths, stay whole.

        Its notice has the ref only if no earlier notice of this cut has given it.
        """
        chars = max(level, _MIN_STRING_CHARS)
        if len(text) <= chars:
            return text
        shorter = cut_by_kind(text, chars, Pointer() if self._has_given_ref else self._pointer, is_field=True)
        self._has_given_ref |= shorter != text
        return shorter

    def _shrink_array(self, rows: list[Any], path: Path, level: int) -> list[Any]:
        """Shrink each row. A long array keeps only its first, last and unusual rows, with a notice in each gap."""
        items = max(level // _CHARS_PER_ITEM, 1)
        # Halved, so that a record's own fields outlast the lists inside them.
        item_level = max((level - _CHARS_PER_ITEM * len(rows)) // 2, min(level, _MIN_ITEM_LEVEL))
        if len(rows) <= items:
            return [self.shrink(row, (*path, at), item_level) for at, row in enumerate(rows)]
        found = self._document.survey(rows, path)
        # A third of the rows stay ordinary ones, to show what the odd ones differ from.
        odd = found.odd[: min(max(0, items - 2), 2 * items // 3)]
        ends = items - len(odd)
        tail = max(1, ends // 3) if ends > 1 else 0
        kept = sorted({*range(ends - tail), *odd, *range(len(rows) - tail, len(rows))})
        totals = fitting_facts(found.totals, min(_TOTALS_PER_LEVEL * level, self._chars // 3))
        facts = [f"of all {len(rows):,}, {'; '.join(totals)}"] if totals else []
        shown = []
        for previous, at in pairwise([-1, *kept, len(rows)]):
            if at > previous + 1:
                what = "; ".join([f"{at - previous - 1:,} items cut", *facts])
                shown.append(self._gap_notice(what, (*path, previous + 1)))
                facts = []
            if at < len(rows):
                shown.append(self.shrink(rows[at], (*path, at), item_level))
        return shown

    def _shrink_object(self, fields: dict[str, Any], path: Path, level: int) -> dict[str, Any]:
        """Shrink each field. A wide object keeps only its first and last keys, with a notice between them."""

        def shrink_fields(start: int, stop: int) -> dict[str, Any]:
            """Return the fields at indexes `start` up to `stop`, with their values shrunk."""
            return {key: self.shrink(item, (*path, key), level) for key, item in islice(fields.items(), start, stop)}

        kept = _KEYS_PER_ITEM * max(level // _CHARS_PER_ITEM, 2)
        if len(fields) <= kept:
            return shrink_fields(0, len(fields))
        head, tail = kept - kept // 3, len(fields) - kept // 3
        notice = self._gap_notice(f"{len(fields) - kept:,} keys cut", (*path, next(islice(fields, head - 1, None))))
        return shrink_fields(0, head) | {"…": notice} | shrink_fields(tail, len(fields))

    def _gap_notice(self, what: str, path: Path) -> str:
        """Write the notice for a gap. Only the first has the ref, to save room."""
        offset = self._document.offset(path)
        if not self._has_given_ref:
            self._has_given_ref = True
            return self._pointer.notice(what, offset)
        return Pointer().notice(what if offset is None else f"{what}; offset={self._pointer.locate(offset)}")


def forget() -> None:
    """Empty the cache of surveys, which hold values from the text."""
    _shared_caches.cache_clear()
