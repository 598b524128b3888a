"""Find the lines of originals that match a regular expression, as `grep -iE` would, in bounded time."""

import math
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from lg_compact.core.history.transcript import Transcript
from lg_compact.recall.escapes import escaped_lines, escaped_offsets, unescape
from lg_compact.recall.originals import searchable

MAX_SECONDS = 2

_MAX_PATTERN_CHARS = 500
_MAX_LINE_CHARS = 300  # of a longer line, such as JSON, each match is shown with this much around it
_LINE = re.compile(r"[^\r\n]+")
_FLAGS = regex.IGNORECASE
# `regex` writes out a repeat's minimum count as it compiles, and its timeout does not cover that.
_MAX_WRITTEN_OUT = 10_000
_REPEAT = re.compile(r"(\)?)(?:\{(\d+)|\+)")
_RECURSION = re.compile(r"\(\?(?:R|[+-]?\d|&|P[>&])|\\g<")  # it can take a gigabyte within the time limit


class Line(NamedTuple):
    """A matching line, or the part of a long one around a match."""

    position: int
    offset: int
    text: str


@dataclass
class Matches:
    """What a search has found."""

    lines: list[Line] = field(default_factory=list)
    """The matching lines on the page that was asked for."""
    total: int = 0
    positions: set[int] = field(default_factory=set)
    """The position of every message with a match."""
    note: str = ""
    """What the model must know to read the result, such as that the search was stopped."""


def find_lines(
    transcript: Transcript, pattern: str, positions: Iterable[int], wanted: range, skip_tools: Collection[str]
) -> Matches:
    """Count the matching lines of the messages at `positions`, and keep those whose number is in `wanted`.

    Case is ignored, and each line of the pattern is an alternative. One that cannot be run is searched for as plain
    text, and a search stops after `MAX_SECONDS`. The result's `note` tells of either.
    """
    matches = Matches()
    pattern = "|".join(filter(None, pattern[:_MAX_PATTERN_CHARS].splitlines()))
    try:
        compiled = _compile(pattern)
    except (regex.error, ValueError, RecursionError) as error:
        compiled = regex.compile(regex.escape(pattern), _FLAGS)
        reason = re.sub(r"[<>]", "", str(error))[:80]
        matches.note = f"The pattern cannot be run ({reason}), so it was searched for as plain text.\n"
    deadline = time.monotonic() + MAX_SECONDS
    try:
        for position in positions:
            for line in _matching_lines(compiled, transcript, position, skip_tools, deadline):
                if matches.total in wanted:
                    matches.lines.append(line)
                matches.total += 1
                matches.positions.add(position)
    except (TimeoutError, MemoryError):
        matches.note += "The search took too long and was stopped. Simplify the pattern, or give a ref.\n"
    return matches


def _compile(pattern: str) -> regex.Pattern[str]:
    """Compile a model's pattern. Raise `ValueError` for one that could use up time or memory despite the timeout."""
    repeats = [(bool(group), int(count or 1) + 1) for group, count in _REPEAT.findall("".join(pattern.split()))]
    of_groups = math.prod(count for is_group, count in repeats if is_group)
    of_characters = max((count for is_group, count in repeats if not is_group), default=1)
    if of_groups * of_characters > _MAX_WRITTEN_OUT:
        raise ValueError("its repeat counts are too large")
    if _RECURSION.search(pattern):
        raise ValueError("recursion is not supported")
    return regex.compile(pattern, _FLAGS)


def _matching_lines(
    pattern: regex.Pattern[str], transcript: Transcript, position: int, skip_tools: Collection[str], deadline: float
) -> Iterator[Line]:
    """Yield the lines of one message that match, or the parts of long ones. Raise `TimeoutError` at `deadline`."""
    for offset, text in searchable(transcript, position, skip_tools):
        for line in _LINE.finditer(text):
            for part in _parts_to_show(pattern, line[0], deadline):
                yield Line(position, offset + line.start() + part.start, line[0][part.start : part.stop])


def _parts_to_show(pattern: regex.Pattern[str], line: str, deadline: float) -> Iterator[range]:
    """Yield the ranges of a line to show as matches. It is tried with its JSON escapes decoded, then as written."""
    parts = _unescaped_parts(pattern, line, deadline) if "\\" in line and '"' in line else iter(())
    first = next(parts, None)
    if first is None:
        yield from _matching_parts(pattern, line, deadline)
    elif len(line) <= _MAX_LINE_CHARS:
        yield range(len(line))
    else:
        yield first
        yield from parts


def _unescaped_parts(pattern: regex.Pattern[str], line: str, deadline: float) -> Iterator[range]:
    """Yield the parts of a line that match once its JSON escapes are decoded."""
    for start, piece in escaped_lines(line):
        offsets: Sequence[int] = ()
        for part in _matching_parts(pattern, unescape(piece), deadline):
            offsets = offsets or escaped_offsets(piece)
            yield range(start + offsets[part.start], start + offsets[part.stop])


def _matching_parts(pattern: regex.Pattern[str], line: str, deadline: float) -> Iterator[range]:
    """Yield the whole of a short line that matches, or the parts of a long one around its matches.

    Raises `TimeoutError` at `deadline`.
    """
    done = 0
    while done < len(line):
        seconds = deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        match = pattern.search(line, done, timeout=seconds)
        if match is None:
            return
        start = max(done, min(match.start() - _MAX_LINE_CHARS // 3, len(line) - _MAX_LINE_CHARS))
        done = min(len(line), start + _MAX_LINE_CHARS)
        yield range(start, done)
