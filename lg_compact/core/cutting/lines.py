"""Cut a text to the lines that matter most.

A `Ranking` orders a text's lines once, whatever the size. Each size then takes the start and the end, the heads of its
records, the other ranked lines, and with any room that is left more of the start and the end. Lines keep their order
and wording, though a log's may lose their time stamps where that makes room for more of its failures.
The first gap has the full notice. Later ones give only the offset at which to read on.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, islice, pairwise
from typing import NamedTuple, TypeVar

from lg_compact.core.cutting.cuts import Pointer, cut_text

T = TypeVar("T")

MAX_LINE_CHARS = 500
"""Only this many characters of a line are used to rank it, and shown when it is kept for its rank."""

END_SHARE = 0.05
"""The share of the room for a text's start, and again for its end: enough for a command's banner and its verdict."""

_START_CHARS = 200  # however little the room, a reader must be able to tell what this is
_MIN_ROOM = 100  # less holds no line beside the first and the last
_MAX_MISSES = 50  # once so many lines have not fitted, the room is as good as used
_OMITTED_STAMP = "… "
_OPENING_TAG = re.compile(r"(?:</[\w-]+>)?<[\w-]+[^<>]*>")
_MAX_TAG_LINES = 12  # an exit code and a warning may come first


class Head(NamedTuple):
    """A line that names a record, and how many of its characters are enough for that."""

    line: int
    chars: int = MAX_LINE_CHARS


@dataclass(frozen=True)
class Ranking:
    """What to keep of a text. Lines are given by their index."""

    best: Sequence[int] = ()
    """Lines from the most important to the least. Each is shown if it fits."""
    _: KW_ONLY
    heads: Sequence[Head] = ()
    """These come before `best`. Once one does not fit no more is shown, so that no body stands under the wrong head."""
    in_order: Sequence[int] = ()
    """Running text, which is shown in this order until a line does not fit."""
    counts: Mapping[int, int] = field(default_factory=dict)
    """For a line that stands for several, how many. It is shown as `[xN]`."""
    facts: Sequence[str] = ()
    """What the notice says of the whole, the most useful first."""
    line_one: int | None = None
    """If set, a line after a gap is given its number, counted from this one."""
    stamps: Mapping[int, int] = field(default_factory=dict)
    """For each failure or warning, the length of its time stamp, which is dropped if that lets more of them fit."""
    middle: range = range(0)
    """Lines that are shown only by their rank, never as part of the start or the end: a page ends in its menus."""
    closing: str = ""
    """A line to append when the text's own last line would mislead, such as a pass at the end of a failed run."""


def cut_lines(
    text: str, starts: Sequence[int], ranking: Ranking, chars: int, pointer: Pointer, *, offsets: bool, ends: float
) -> str:
    """Cut a text to `chars`, keeping its start, its end and its best-ranked lines.

    `starts` has the offset of each line, and then the length of the text. `ends` is the share of the room that the
    start gets first, and the end too. With `offsets`, each gap says where to read on.
    """
    closing = f"\n{ranking.closing}" if 2 * len(ranking.closing) < chars and ranking.closing else ""
    chars -= len(closing)
    numbering = [] if ranking.line_one is None else ["lines count from the start of this output"]
    facts = fitting_facts([*numbering, *ranking.facts], chars // 3)
    excerpt = _Excerpt(text, starts, ranking, pointer, offsets, facts, chars)
    if excerpt.room < _MIN_ROOM:
        return cut_text(text, chars, pointer, offsets=offsets) + closing
    excerpt.take_ranked(ends, {})
    if not excerpt.has_taken([*ranking.stamps, *(head.line for head in ranking.heads)]):
        # Time stamps, and the offsets between heads, give way to more failures and more heads.
        excerpt = _Excerpt(text, starts, ranking, pointer, offsets, facts, chars, short_marks=bool(ranking.heads))
        excerpt.take_ranked(ends, ranking.stamps)
    excerpt.take_run(excerpt.from_end, excerpt.room // 3)
    excerpt.take_run(excerpt.from_start, excerpt.room)
    excerpt.take_run(excerpt.from_end, excerpt.room)
    return excerpt.render() + closing


def fitting_facts(facts: Iterable[str], chars: int) -> list[str]:
    """Return the facts that fit in `chars`, the earlier ones first."""
    kept = []
    for fact in facts:
        if len(fact) + 2 <= chars:
            kept.append(fact)
            chars -= len(fact) + 2
    return kept


def round_robin(groups: Iterable[Iterable[T]]) -> list[T]:
    """Return the first item of each group, then the second of each, and so on."""
    turns = [(turn, item) for group in groups for turn, item in enumerate(group)]
    return [item for _, item in sorted(turns, key=lambda pair: pair[0])]


def from_both_ends(items: Sequence[T]) -> list[T]:
    """Reorder items as the first, the last, the second, the second last and so on."""
    alternating = chain.from_iterable(zip(items, reversed(items), strict=True))
    return list(islice(alternating, len(items)))


def count_opening_tag_lines(lines: Sequence[str]) -> int:
    """Count the lines up to the last tag, such as `<output>`, that a tool has put before its output.

    Return 0 unless the first line starts with `<`.
    """
    if not lines[0].startswith("<"):
        return 0
    opening = [at for at, line in enumerate(lines[:_MAX_TAG_LINES]) if _OPENING_TAG.fullmatch(line)]
    return opening[-1] + 1 if opening else 0


class _Excerpt:
    """Builds a cut line by line, and tracks the characters of room that are left."""

    def __init__(
        self,
        text: str,
        starts: Sequence[int],
        ranking: Ranking,
        pointer: Pointer,
        offsets: bool,
        facts: Sequence[str],
        chars: int,
        *,
        short_marks: bool = False,
    ) -> None:
        self._text, self._starts, self._ranking = text, starts, ranking
        self._pointer, self._offsets, self._facts = pointer, offsets, facts
        self._marks_give_offsets = bool(offsets and pointer.ref and pointer.recall_tool) and not short_marks
        lines = range(len(starts) - 1)
        self.from_start = lines[: ranking.middle.start] if ranking.middle else lines
        self.from_end = lines[ranking.middle.stop :][::-1]
        self._lines: list[int] = []
        """The lines taken so far, in order."""
        self._stops: dict[int, int] = {}
        """For each of them, the offset up to which it is shown."""
        self._skipped: dict[int, int] = {}
        """For each of them, how many characters of time stamp are left out."""
        self._mark_chars = len(self._gap_mark(len(text))) + 1
        self.room = chars - len(self._first_gap_notice(len(text), len(text))) - 2

    def _first_gap_notice(self, missing: int, offset: int) -> str:
        """Write the full notice: the facts about the text, how much is cut, and how to recall it."""
        what = "; ".join([*self._facts, f"{missing:,} characters cut"])
        return self._pointer.notice(what, offset if self._offsets else None)

    def has_taken(self, lines: Iterable[int]) -> bool:
        """Return whether all these lines are in the excerpt, whole or in part."""
        return all(line in self._stops for line in lines)

    def take_ranked(self, ends: float, stamps: Mapping[int, int]) -> None:
        """Take the start, the end, and then the ranked lines that fit. Those in `stamps` lose their time stamps.

        It stops at the first head, or line of running text, that does not fit.
        """
        room = self.room
        longest = min(MAX_LINE_CHARS, room // 3)
        self.take(0, longest)
        if self.from_end:
            self.take(self.from_end[0], min(longest, room // 4))
        self.take_run(self.from_start, max(int(ends * room), min(_START_CHARS, room // 6)))
        self.take_run(self.from_end, int(ends * room))
        if not all(self.take(head.line, min(head.chars, longest)) for head in self._ranking.heads):
            return
        if not all(self.take(line, MAX_LINE_CHARS) for line in self._ranking.in_order):
            return
        misses = 0
        for line in self._ranking.best:
            skip = stamps.get(line, 0)
            if not self.take(line, skip + longest, skip):
                misses += 1
            if misses > _MAX_MISSES:
                return

    def take(self, line: int, longest: int, skip: int = 0) -> bool:
        """Add a line's characters from `skip` up to `longest` to the excerpt. Return False if there is no room."""
        start = self._starts[line]
        stop = min(self._starts[line + 1], start + longest)
        if self._stops.get(line, start) >= stop:
            return True
        at = bisect_left(self._lines, line)
        is_new = line not in self._stops
        before = self._stops[self._lines[at - 1]] if at else 0
        following = at if is_new else at + 1
        after = self._lines[following] if following < len(self._lines) else len(self._starts) - 1
        if is_new:
            cost = stop - start + len(self._count_suffix(line))
            cost += self._gap_cost(before, line) + self._gap_cost(stop, after)
            cost -= self._gap_cost(before, after) if self._lines else 0
            cost -= skip - len(_OMITTED_STAMP) if skip else 0
        else:
            cost = stop - self._stops[line] + self._gap_cost(stop, after) - self._gap_cost(self._stops[line], after)
        if cost > self.room:
            return False
        self.room -= cost
        self._stops[line] = stop
        if is_new:
            self._lines.insert(at, line)
            self._skipped[line] = skip
        return True

    def take_run(self, lines: Iterable[int], chars: int) -> None:
        """Add these lines in order, until they have used `chars` or one does not fit.

        A long line that would pass `chars` may be added in part.
        """
        floor = self.room - chars
        for line in lines:
            length = self._starts[line + 1] - self._starts[line]
            if self._stops.get(line) == self._starts[line + 1]:
                continue
            spare = self.room - floor
            if length > spare:
                if spare > MAX_LINE_CHARS:
                    self.take(line, spare - 2 * self._mark_chars)
                return
            if not self.take(line, length):
                return

    def render(self) -> str:
        """Join the lines that were taken, with a mark in each gap between them."""
        end = len(self._starts) - 1
        # Each gap is keyed by the line that follows it.
        gaps = {
            line: range(self._stops[previous], self._starts[line])
            for previous, line in pairwise([*self._lines, end])
            if self._starts[line] - self._stops[previous] > self._mark_chars
        }
        first, missing = min(gaps, default=end), sum(map(len, gaps.values()))
        parts = []
        for line, following in pairwise([*self._lines, end]):
            gap = gaps.get(following)
            shown = self._text[self._starts[line] : self._stops[line]]
            if self._skipped[line]:
                shown = _OMITTED_STAMP + shown[self._skipped[line] :]
            note = self._count_suffix(line) + (self._line_number_suffix(line) if line in gaps else "")
            body = shown.rstrip("\r\n")
            parts.append(body + note + shown[len(body) :])
            if gap is None:
                parts.append(self._text[self._stops[line] : self._starts[following]])
                continue
            mark = self._first_gap_notice(missing, gap.start) if following == first else self._gap_mark(gap.start)
            parts.append(f"{mark}\n" if parts[-1].endswith("\n") else f"\n{mark}\n")
        return "".join(parts)

    def _gap_cost(self, offset: int, line: int) -> int:
        """Return the room taken by the gap from an offset to a line. One that is shorter than its mark is shown."""
        missing = self._starts[line] - offset
        return missing if missing <= self._mark_chars else self._mark_chars + 1 + len(self._line_number_suffix(line))

    def _gap_mark(self, offset: int) -> str:
        """Write the short mark for any gap after the first."""
        return f"[… offset={self._pointer.locate(offset)}]" if self._marks_give_offsets else "[…]"

    def _count_suffix(self, line: int) -> str:
        """Return ` [xN]` for a line that stands for N lines, or else ""."""
        count = self._ranking.counts.get(line)
        return f" [x{count}]" if count else ""

    def _line_number_suffix(self, line: int) -> str:
        """Return `  [line N]` if the ranking numbers its lines and this one is not blank, or else ""."""
        if self._ranking.line_one is None:
            return ""
        is_blank = not self._text[self._starts[line] : self._starts[line] + MAX_LINE_CHARS].partition("\n")[0].strip()
        return "" if is_blank else f"  [line {line - self._ranking.line_one + 1}]"
