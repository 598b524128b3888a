"""Choose an excerpt of an original: around the place where it matches a query, or from its end."""

import re
from collections import Counter
from collections.abc import Iterator

from lg_compact.recall.exact import lowered, spellings, unquoted
from lg_compact.recall.passages import Passage
from lg_compact.recall.terms import fold, terms_of

# A word's first letters stand in for its stem, so that "painting" finds the line with "painted".
_STEM_CHARS = 5
# A line that occurs this often in one output is progress or clean-up.
_MIN_NOISE_REPEATS = 3
# An excerpt gives up at most this much to end with a line. A tool call is one line, however long.
_MAX_TRIMMED_CHARS = 160
_LETTER = re.compile(r"[^\W\d_]")
_PIECE = re.compile(r"[^\n]{1,80}(?!\S)|[^\n]{1,80}")


def around_match(text: str, passage: Passage, query: str, width: int) -> range:
    """Choose at most `width` characters around the passage's best match: whole lines, unless they are long."""
    if len(text) <= width:
        return range(len(text))
    match = (_exact_match(text, passage, query) or _best_piece(text, passage, query))[:width]
    core = _whole_lines(text, match, width)
    # What follows a match mostly says more than what precedes it: a function's body, or an error's cause.
    start = max(0, min(core.start - (width - len(core)) // 3, len(text) - width))
    stop = start + width
    if start > 0:
        breaks = (text.find(mark, start - 1, min(core.start, start + _MAX_TRIMMED_CHARS)) for mark in "\n ")
        start = next((at + 1 for at in breaks if at >= 0), start)
    if stop < len(text):
        breaks = (text.rfind(mark, max(core.stop, stop - _MAX_TRIMMED_CHARS), stop + 1) for mark in "\n ")
        stop = next((at for at in breaks if at >= 0), stop)
    return range(start, stop)


def last_lines(text: str, width: int) -> Iterator[range]:
    """Yield the ranges of a text's last lines within `width` characters, last first, skipping much-repeated lines.

    If the very last line is too long, its end is yielded.
    """
    lines = text.splitlines(keepends=True)
    counts = Counter(lines)
    stop = len(text)
    for line in reversed(lines):
        start = stop - len(line)
        if counts[line] < _MIN_NOISE_REPEATS or not _LETTER.search(line):
            if len(line) > width:
                if stop == len(text):
                    yield range(stop - width, stop)
                return
            width -= len(line)
            yield range(start, stop)
        stop = start


def _whole_lines(text: str, match: range, width: int) -> range:
    """Widen a match to its whole lines, unless they are wider than `width`."""
    start = text.rfind("\n", max(0, match.start - width), match.start) + 1
    stop = text.find("\n", match.stop, match.stop + width)
    lines = range(start, len(text) if stop < 0 else stop)
    return lines if len(lines) <= width else match


def _exact_match(text: str, passage: Passage, query: str) -> range:
    """Return where the query occurs in the passage as written, in any case. The range is empty if it does not."""
    for spelling in spellings(unquoted(query)):
        at = lowered(text[passage.start : passage.stop + len(spelling) - 1]).find(spelling)
        if at >= 0:
            return range(passage.start + at, passage.start + at + len(spelling))
    return range(0)


def _best_piece(text: str, passage: Passage, query: str) -> range:
    """Return the range of the passage's line or phrase with the most query terms. Rare terms count most."""
    pieces = list(_PIECE.finditer(text, passage.start, passage.stop))
    if not pieces:
        return range(0)
    words = {word for term in terms_of(query) for word in term.split()}
    stems = sorted(words | {word[:_STEM_CHARS] for word in words if word.isalpha()})
    matched = [[stem for stem in stems if stem in folded] for folded in (fold(piece[0]) for piece in pieces)]
    spread = Counter(stem for found in matched for stem in found)
    scores = [sum(len(stem) / spread[stem] ** 2 for stem in found) for found in matched]
    return range(*pieces[scores.index(max(scores))].span())
