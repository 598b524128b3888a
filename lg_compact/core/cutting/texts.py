"""Cut a text by what it is: a page, a list of records, a table, a log, or else prose, which keeps its head and tail."""

import re
import threading
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from cachetools import LRUCache, cached

from lg_compact.core.cutting import logs, records, source, tables
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.cutting.lines import END_SHARE, MAX_LINE_CHARS, Ranking, cut_lines
from lg_compact.core.cutting.wrapping import BASE64, Content, unwrap

TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")

# Reading more would hold up a step for many seconds.
_MAX_CHARS = 20_000_000
_MAX_LINES = 300_000
_MIN_LINES = 8
_SAMPLE_LINES = 200
_HEADS_PER_REPORT = 4
_MIN_ROOM = 120  # for the content, beside the notice of what was unwrapped
_PIECE_OF_A_PARAGRAPH = re.compile(r".{1,300}(?:\n|\Z)|.{1,300} |.{1,300}|\n")
_CACHED_CHARS = 2 * _MAX_CHARS
_MIN_CACHED_CHARS = _CACHED_CHARS // 1024


class _Analysis(NamedTuple):
    """What is found out about a text once, for cuts of any size."""

    content: Content | None
    """The text without its wrapping. None if it has none, so that the cache does not hold the text itself."""
    starts: Sequence[int]
    """The offset of each line, and then the length of the text."""
    ranking: Ranking | None


def cut_by_kind(
    text: str, chars: int, pointer: Pointer, *, offsets: bool = False, ends: float = END_SHARE, is_field: bool = False
) -> str:
    """Cut a text to `chars`. `ends` is the least share of the room that the start has, and the end too.

    `is_field` says that the text is a string inside JSON.
    """
    if len(text) <= chars or len(text) > _MAX_CHARS:
        return cut_text(text, chars, pointer, offsets=offsets)
    content, starts, ranking = _analyze(text, is_field)
    shown, notice = text, ""
    if content:
        shown = content.text
        # Base64 leaves a mark of its own, which needs a notice only to give the ref.
        if pointer.ref or content.removed != BASE64:
            notice = pointer.notice(f"{content.removed} left out") + "\n"
        if chars - len(notice) < min(len(shown), _MIN_ROOM):
            return cut_text(text, chars, pointer, offsets=offsets)
        chars, pointer = chars - len(notice), replace(pointer, anchors=content.anchors)
    if ranking is None or len(shown) <= chars:
        return notice + cut_text(shown, chars, pointer, offsets=offsets)
    return notice + min(shown, cut_lines(shown, starts, ranking, chars, pointer, offsets=offsets, ends=ends), key=len)


def _cache_weight(analysis: _Analysis) -> int:
    """Return the characters that an analysis counts for in the cache. The minimum limits the number of entries."""
    held = len(analysis.content.text) if analysis.content else 0
    chars = analysis.starts[-1] if analysis.starts else held
    return min(max(chars, _MIN_CACHED_CHARS), _CACHED_CHARS)


# A text is cut many times while its size is searched for.
@cached(
    LRUCache(_CACHED_CHARS, _cache_weight),
    key=lambda text, is_field: (len(text), hash(text), is_field),
    lock=threading.Lock(),
)
def _analyze(text: str, is_field: bool) -> _Analysis:
    """Remove a text's wrapping, split it into lines and rank them."""
    content = unwrap(text, is_field=is_field)
    pieces, ranking = _rank_page(content) if content.blocks else _rank_text(content.text)
    if ranking and content.text.count("\n") != text.count("\n"):
        ranking = replace(ranking, line_one=None)
    starts = array("q", accumulate(map(len, pieces), initial=0) if ranking else ())
    return _Analysis(replace(content, blocks=[]) if content.removed else None, starts, ranking)


def _rank_page(content: Content) -> tuple[list[str], Ranking]:
    """Split a page's text into pieces that are short enough to be shown whole, and rank them."""
    pieces = [
        replace(block, text=piece)
        for block in content.blocks
        for piece in _PIECE_OF_A_PARAGRAPH.findall(block.text + "\n")
    ]
    pieces[-1].text = pieces[-1].text.removesuffix("\n")
    return [piece.text for piece in pieces], records.rank_page(pieces)


def _rank_text(text: str) -> tuple[list[str], Ranking | None]:
    """Split a text into its lines, or into its records where many share a line, and rank them.

    The ranking is None for prose or an unknown format, and for too few or too many lines.
    """
    for split, rank in ((tables.split_printed_rows, tables.rank_printed_rows), (records.split_xml, records.rank_xml)):
        pieces = split(text)
        ranking = rank(pieces) if _MIN_LINES <= len(pieces) <= _MAX_LINES else None
        if ranking:
            return pieces, ranking
    if not _MIN_LINES <= text.count("\n") <= _MAX_LINES:
        return [], None
    pieces = re.findall(r".*\n|.+", text)
    return pieces, _rank_lines([line.rstrip("\r\n") for line in pieces])


def _rank_lines(whole: Sequence[str]) -> Ranking | None:
    """Detect the format of these lines and rank them. Return None for prose and for anything unknown."""
    lines = [TERMINAL_CODE.sub("", line[:MAX_LINE_CHARS]).rstrip() for line in whole]
    written = list(filter(None, lines))
    if not written:
        return None
    sample = written[:: max(1, len(written) // _SAMPLE_LINES)]
    search = records.rank_grep_output(lines)
    # The bars of git's graph, and the commas of matching lines, may be as regular as a table's.
    ranking = records.rank_commits(lines) or (None if search else tables.rank_table(whole))
    ranking = ranking or records.rank_accessibility_tree(lines)
    if ranking:
        return ranking
    if logs.is_log(lines, sample):
        return logs.rank_log(lines)
    ranking = search or tables.rank_json_lines(whole) or source.rank_source(lines, sample)
    # A failed test quotes source code, and source code may have a line that reads like a failure.
    reports = logs.count_failure_reports(lines)
    if ranking and len(ranking.heads) + len(ranking.best) >= _HEADS_PER_REPORT * reports:
        return ranking
    return logs.rank_log(lines) if reports or logs.is_repetitive(lines) else logs.rank_alarms(lines)


def forget() -> None:
    """Empty the cache of analyses, some of which hold text."""
    _analyze.cache_clear()
