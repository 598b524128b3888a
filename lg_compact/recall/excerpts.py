"""Cutting an excerpt out of an original, around the place where it matches a query."""

import re
from collections import Counter

from lg_compact.recall.passages import Passage
from lg_compact.recall.terms import fold

_STEM = 6
_PIECE = re.compile(r"[^\n]{1,80}(?!\S)|[^\n]{1,80}")


def around_match(text: str, passage: Passage, terms: list[str], width: int) -> range:
    """At most `width` characters around the passage's best match: whole lines, unless the line is longer."""
    if len(text) <= width:
        return range(len(text))
    match = _best_piece(text, passage, terms, width)
    line_start = text.rfind("\n", max(0, match.start - width), match.start) + 1
    line_stop = at if (at := text.find("\n", match.stop, match.stop + width)) >= 0 else len(text)
    core = range(line_start, line_stop) if line_stop - line_start <= width else match
    start = max(0, min(core.start - (width - len(core)) // 2, len(text) - width))
    stop = start + width
    if start > 0:
        start = next((at + 1 for mark in "\n " if (at := text.find(mark, start - 1, core.start)) >= 0), start)
    if stop < len(text):
        stop = next((at for mark in "\n " if (at := text.rfind(mark, core.stop, stop + 1)) >= 0), stop)
    return range(start, stop)


def _best_piece(text: str, passage: Passage, terms: list[str], width: int) -> range:
    """A term that occurs once in the passage says more about the place than one on every line."""
    pieces = list(_PIECE.finditer(text, passage.start, passage.stop))
    words = {word for term in terms for word in term.split()}
    stems = sorted(words | {word[:_STEM] for word in words if word.isalpha()})
    matched = [[stem for stem in stems if stem in folded] for folded in (fold(piece[0]) for piece in pieces)]
    spread = Counter(stem for found in matched for stem in found)
    scores = [sum(len(stem) / spread[stem] ** 2 for stem in found) for found in matched]
    span = pieces[scores.index(max(scores))].span() if pieces else (0, 0)
    return range(*span)[:width]
