"""Read the JSON strings in a line, such as a file in a tool call's arguments, as the text that they stand for."""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache

_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"?')
_BREAK_OR_LINE = re.compile(r"\\[nr]|((?:[^\\\n]++|\\[^nr\n])++)")
_ESCAPE = re.compile(r'\\(?:u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}|["\\/bft])')


def escaped_lines(line: str) -> Iterator[tuple[int, str]]:
    """Split a line at its escaped line breaks, and yield each piece with its offset, still escaped."""
    # A string of several lines starts and ends a line at its quotation marks.
    opened = _STRING.sub(lambda string: f"\n{string[1]}\n" if "\\n" in string[1] else string[0], line)
    for piece in _BREAK_OR_LINE.finditer(opened):
        if piece[1]:
            yield piece.start(), piece[1]


def unescape(piece: str) -> str:
    """Replace each escape in one of the `escaped_lines` with its character."""
    return _ESCAPE.sub(lambda escape: _decode_escape(escape[0]), piece)


def escaped_offsets(piece: str) -> Sequence[int]:
    """Return the offset in `piece` of each character of `unescape(piece)`, and then the length of `piece`."""
    offsets = array("q")
    resume = 0
    for escape in _ESCAPE.finditer(piece):
        offsets.extend(range(resume, escape.start() + 1))
        resume = escape.end()
    offsets.extend(range(resume, len(piece) + 1))
    return offsets


@lru_cache(maxsize=4096)
def _decode_escape(escape: str) -> str:
    return str(json.loads(f'"{escape}"'))
