"""Cutting text and JSON down to a number of characters.

The head and the tail stay, and the notice between them counts toward the size, so cutting twice changes nothing.
JSON stays valid JSON. Nothing gets shorter than its notice.
"""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

MAX_JSON_CHARS = 20_000_000
"""Larger JSON is not parsed: it is cut as text, and that text is wrapped in an object."""

_SHORTEST_STRING = 80  # ids, paths and hashes stay whole
_CHARS_PER_ITEM = 16


@dataclass(frozen=True)
class Pointer:
    """Where the original of something shortened can be found."""

    ref: str = ""
    recall_tool: str = ""
    start: int = 0
    """Where the text that is being cut begins in the original, if it is one block of several."""

    def notice(self, what: str, offset: int | None = None) -> str:
        if not self.ref:
            return f"[… {what} …]"
        if not self.recall_tool:
            return f"[… {what}; ref {self.ref} …]"
        position = 0 if offset is None else self.start + offset
        onward = f", offset={position}" if position else ""
        return f"[… {what}; {self.recall_tool}(ref='{self.ref}'{onward}) …]"


def cut_text(text: str, chars: int, pointer: Pointer, *, offsets: bool = False) -> str:
    """With `offsets`, the text is as `recall` has it, and the notice says where to read on."""

    def notice(missing: int, offset: int) -> str:
        return "\n" + pointer.notice(f"{missing:,} characters cut", offset if offsets else None) + "\n"

    room = max(0, chars - len(notice(len(text), len(text))))
    if len(text) <= max(chars, len(notice(len(text), 0))):
        return text
    head, tail = text[: room - room // 3], text[len(text) - room // 3 :]
    # Whole lines read better, where they cost little.
    end, begin = head.rfind("\n"), tail.find("\n")
    if end > 0.8 * len(head):
        head = head[:end]
    if 0 <= begin < 0.2 * len(tail):
        tail = tail[begin + 1 :]
    return head + notice(len(text) - len(head) - len(tail), len(head)) + tail


def cut_json(value: Any, chars: int, pointer: Pointer) -> Any:
    """The value with long strings, arrays and objects shortened alike, until its JSON fits."""
    # Asked first, because a notice can be longer than the few items that it stands for.
    if len(whole := dumps(value)) <= chars:
        return value
    return largest(lambda level: _Shrinker(level, pointer).shrink(value), chars) or wrapped(whole, chars, pointer)


def wrapped(text: str, chars: int, pointer: Pointer) -> dict[str, str]:
    """An object that holds the head and tail of JSON whose structure cannot be kept."""

    def build(level: int) -> dict[str, str]:
        return {"excerpt": cut_text(text, level, pointer)}

    return largest(build, chars) or build(0)


def largest(build: Callable[[int], Any], chars: int) -> Any:
    """What `build` makes at the highest level of detail whose JSON fits, or None if none does."""
    level = bisect_right(range(chars + 1), chars, key=lambda level: len(dumps(build(level)))) - 1
    return build(level) if level >= 0 else None


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def share_out(total: int, sizes: Sequence[int]) -> int:
    """The highest cap on each size that keeps their sum within the total. Small ones stay whole."""
    remaining = len(sizes)
    for size in sorted(sizes):
        if size * remaining > total:
            return max(0, total) // remaining
        total, remaining = total - size, remaining - 1
    return max(sizes, default=0)


class _Shrinker:
    def __init__(self, level: int, pointer: Pointer) -> None:
        self._chars = max(level, _SHORTEST_STRING)
        self._items = max(level // _CHARS_PER_ITEM, 2)
        self._pointer = pointer

    def shrink(self, value: Any) -> Any:
        if isinstance(value, str):
            if len(value) <= self._chars:
                return value
            shorter = cut_text(value, self._chars, self._pointer)
            if shorter != value:
                self._pointer = Pointer()
            return shorter
        if isinstance(value, list):
            if len(value) <= self._items:
                return [self.shrink(item) for item in value]
            head, tail, notice = self._split(len(value), "items")
            return [*map(self.shrink, value[:head]), notice, *map(self.shrink, value[tail:])]
        if isinstance(value, dict):
            # A record's fields say more than an array's rows, so objects keep more of them.
            if len(value) <= 8 * self._items:
                return {key: self.shrink(item) for key, item in value.items()}
            head, tail, notice = self._split(len(value), "keys", 8)
            pairs = [*islice(value.items(), head), ("…", None), *islice(value.items(), tail, None)]
            return {key: self.shrink(item) for key, item in pairs} | {"…": notice}
        return value

    def _split(self, length: int, unit: str, factor: int = 1) -> tuple[int, int, str]:
        kept = self._items * factor
        tail = max(1, kept // 3)
        # The ref is given once; later notices are short.
        pointer, self._pointer = self._pointer, Pointer()
        return kept - tail, length - tail, pointer.notice(f"{length - kept:,} {unit} cut")
