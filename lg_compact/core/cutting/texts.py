"""Cutting a text by what it is: a table, a diff, a log, source code, or else prose, which keeps its head and tail."""

import re
import threading
from array import array
from collections.abc import Sequence
from itertools import accumulate

from cachetools import LRUCache, cached

from lg_compact.core.cutting import logs, source, tables
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.cutting.lines import END_SHARE, LONGEST_LINE, Ranking, cut_lines

TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")

# Reading more would hold up a step for many seconds.
_MOST_CHARS = 20_000_000
_MOST_LINES = 300_000
_LEAST_LINES = 8
_SAMPLE_LINES = 200
_DEFINITIONS_PER_REPORT = 4


def cut_by_kind(text: str, chars: int, pointer: Pointer, *, offsets: bool = False, ends: float = END_SHARE) -> str:
    """`ends` is the least share of the room that the start has, and the end too."""
    if len(text) <= chars:
        return text
    reading = _read(text) if len(text) <= _MOST_CHARS else None
    if reading is None:
        return cut_text(text, chars, pointer, offsets=offsets)
    return min(text, cut_lines(text, *reading, chars, pointer, offsets=offsets, ends=ends), key=len)


# A text is cut many times while its size is searched for. The key holds on to no text.
@cached(LRUCache(128), key=lambda text: (len(text), hash(text)), lock=threading.Lock())
def _read(text: str) -> tuple[Sequence[int], Ranking] | None:
    """Where each line starts, and which to keep."""
    rows = tables.printed_rows(text)
    ranking = tables.rank_printed_rows(rows) if rows else None
    if ranking is not None:
        return array("q", accumulate(map(len, rows), initial=0)), ranking
    if not _LEAST_LINES <= text.count("\n") <= _MOST_LINES:
        return None
    whole = text.removesuffix("\n").split("\n")
    ranking = _ranking([line.rstrip("\r") for line in whole])
    if ranking is None:
        return None
    starts = array("q", accumulate((len(line) + 1 for line in whole), initial=0))
    starts[-1] = len(text)
    return starts, ranking


def _ranking(whole: Sequence[str]) -> Ranking | None:
    lines = [TERMINAL_CODE.sub("", line[:LONGEST_LINE]).rstrip() for line in whole]
    written = list(filter(None, lines))
    if not written:
        return None
    sample = written[:: max(1, len(written) // _SAMPLE_LINES)]
    ranking = tables.rank_table(whole) or source.rank_diff(lines)
    if ranking is not None:
        return ranking
    if logs.is_log(lines, sample):
        return logs.rank_log(lines)
    ranking = tables.rank_json_lines(whole) or source.rank_source(lines, sample)
    # A failed test quotes source code, and source code may have a line that reads like a failure.
    reports = logs.count_reports(lines)
    if ranking is not None and len(ranking.best) >= _DEFINITIONS_PER_REPORT * reports:
        return ranking
    return logs.rank_log(lines) if reports or logs.is_repetitive(lines) else logs.rank_alarms(lines)


def forget() -> None:
    _read.cache_clear()
