"""What all cuts share: the notice that points to the original, and the plain cut to head and tail.

The notice counts toward the size, so cutting twice changes nothing. Nothing gets shorter than its notice.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lg_compact.core.history.messages import to_json

MAX_JSON_CHARS = 20_000_000
"""Larger JSON is not parsed: it is cut as text, and that text is wrapped in an object."""


class Anchor(NamedTuple):
    """Maps an offset in a text whose wrapping was removed to the same place in the original."""

    offset: int
    original: int


@dataclass(frozen=True)
class Pointer:
    """Where the original of something shortened can be found."""

    ref: str = ""
    recall_tool: str = ""
    start: int = 0
    """Where the text that is being cut begins in the original, if it is one block of several."""
    anchors: Sequence[Anchor] = ()

    def locate(self, offset: int) -> int:
        """Convert an offset in the text that is being cut to one in the original."""
        passed = bisect_right(self.anchors, offset, key=lambda anchor: anchor.offset)
        anchor = self.anchors[passed - 1] if passed else Anchor(0, 0)
        return self.start + anchor.original + offset - anchor.offset

    def notice(self, what: str, offset: int | None = None) -> str:
        """Write the bracketed notice that says `what` is missing, and how to recall it, from `offset` on if given."""
        if not self.ref:
            return f"[… {what} …]"
        if not self.recall_tool:
            return f"[… {what}; ref {self.ref} …]"
        position = 0 if offset is None else self.locate(offset)
        onward = f", offset={position}" if position else ""
        return f"[… {what}; {self.recall_tool}(ref='{self.ref}'{onward}) …]"


def cut_text(text: str, chars: int, pointer: Pointer, *, offsets: bool = False) -> str:
    """Cut a text to its head and tail. With `offsets`, the notice says where in the original to read on.

    A text that fits in `chars`, or is no longer than the notice, stays whole. The notice alone may exceed `chars`.
    """

    def gap_notice(missing: int, offset: int) -> str:
        """Write the line that stands for `missing` characters, which began at `offset`."""
        return "\n" + pointer.notice(f"{missing:,} characters cut", offset if offsets else None) + "\n"

    room = max(0, chars - len(gap_notice(len(text), len(text))))
    if len(text) <= max(chars, len(gap_notice(len(text), 0))):
        return text
    head, tail = text[: room - room // 3], text[len(text) - room // 3 :]
    # Whole lines read better, where they cost little.
    end, begin = head.rfind("\n"), tail.find("\n")
    if end > 0.8 * len(head):
        head = head[:end]
    if 0 <= begin < 0.2 * len(tail):
        tail = tail[begin + 1 :]
    return head + gap_notice(len(text) - len(head) - len(tail), len(head)) + tail


def excerpt_object(text: str, chars: int, pointer: Pointer) -> dict[str, str]:
    """Return an object that holds the head and tail of JSON whose structure cannot be kept."""

    def excerpt_of_size(level: int) -> dict[str, str]:
        """Return `{"excerpt": ...}` with the text cut to `level` characters."""
        return {"excerpt": cut_text(text, level, pointer)}

    return largest_fitting(excerpt_of_size, chars) or excerpt_of_size(0)


def largest_fitting(build: Callable[[int], Any], chars: int, highest: int | None = None) -> Any:
    """Return what `build` makes at the highest level of detail whose JSON fits, or None if none does.

    Levels go up to `highest`, which is `chars` by default.
    """
    highest = chars if highest is None else highest

    def json_size(level: int) -> int:
        return len(to_json(build(level)))

    # Upward first, because a level far too high is slow to build.
    ceiling = 64
    while ceiling < highest and json_size(ceiling) <= chars:
        ceiling *= 4
    level = bisect_right(range(min(ceiling, highest) + 1), chars, key=json_size) - 1
    return build(level) if level >= 0 else None


def share_out(total: int, sizes: Sequence[int]) -> int:
    """Return the highest cap on each of `sizes` that keeps their sum within `total`. Those below it stay whole."""
    remaining = len(sizes)
    for size in sorted(sizes):
        if size * remaining > total:
            return max(0, total) // remaining
        total, remaining = total - size, remaining - 1
    return max(sizes, default=0)
