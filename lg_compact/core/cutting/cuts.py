"""What every cut is made of: the notice, the plain cut to a head and a tail, and ways to share out room.

The notice counts toward the size, so cutting twice changes nothing. Nothing gets shorter than its notice.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lg_compact.core.history.messages import to_json

MAX_JSON_CHARS = 20_000_000
"""Larger JSON is not parsed: it is cut as text, and that text is wrapped in an object."""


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


def wrapped(text: str, chars: int, pointer: Pointer) -> dict[str, str]:
    """An object that holds the head and tail of JSON whose structure cannot be kept."""

    def build(level: int) -> dict[str, str]:
        return {"excerpt": cut_text(text, level, pointer)}

    return largest(build, chars) or build(0)


def largest(build: Callable[[int], Any], chars: int) -> Any:
    """What `build` makes at the highest level of detail whose JSON fits, or None if none does."""

    def size(level: int) -> int:
        return len(to_json(build(level)))

    # Upward first, because a level far too high is slow to build.
    ceiling = 64
    while ceiling < chars and size(ceiling) <= chars:
        ceiling *= 4
    level = bisect_right(range(min(ceiling, chars) + 1), chars, key=size) - 1
    return build(level) if level >= 0 else None


def share_out(total: int, sizes: Sequence[int]) -> int:
    """The highest cap on each size that keeps their sum within the total. Small ones stay whole."""
    remaining = len(sizes)
    for size in sorted(sizes):
        if size * remaining > total:
            return max(0, total) // remaining
        total, remaining = total - size, remaining - 1
    return max(sizes, default=0)
