"""Choose how to shorten a text: as a workspace result, as JSON, or by its lines."""

import json
import re
from itertools import groupby
from typing import Any

from lg_compact.core.cutting import workspace
from lg_compact.core.cutting.cuts import MAX_JSON_CHARS, Pointer, excerpt_object
from lg_compact.core.cutting.json_values import cut_json
from lg_compact.core.cutting.lines import END_SHARE
from lg_compact.core.cutting.texts import TERMINAL_CODE, cut_by_kind
from lg_compact.core.history.messages import to_json

_LOOKS_LIKE_JSON = re.compile(r'\s*[\[{"]')


def shorten(text: str, chars: int, pointer: Pointer, *, offsets: bool = False, ends: float = END_SHARE) -> str:
    """Cut any text to `chars`, in the way that suits its format. JSON stays valid, and a notice is never cut.

    With `offsets`, notices say where to read on. `ends` is the least share of the room for the start of a text that is
    cut by lines, and for its end too.
    """
    if len(text) <= chars:
        return text
    if not _LOOKS_LIKE_JSON.match(text):
        return cut_by_kind(text, chars, pointer, offsets=offsets, ends=ends)
    try:
        value = _parse_json(text)
        if workspace.is_envelope(value):
            shorter = to_json(workspace.distil_to(value, chars, pointer))
        else:
            shorter = to_json(cut_json(value, chars, pointer, text if offsets else ""))
    except json.JSONDecodeError:
        return cut_by_kind(text, chars, pointer, offsets=offsets, ends=ends)
    except (ValueError, RecursionError):
        shorter = to_json(excerpt_object(text, chars, pointer))
    return min(text, shorter, key=len)


def distilled(text: str, pointer: Pointer) -> str:
    """Return a workspace result without its bulky fields. Any other text is returned as it is."""
    if not workspace.may_be_envelope(text):
        return text
    try:
        value = _parse_json(text)
        if not workspace.is_envelope(value):
            return text
        return min(text, to_json(workspace.distil(value, pointer)), key=len)
    except (ValueError, RecursionError):
        return text


def without_terminal_noise(text: str, pointer: Pointer) -> str:
    """Remove colour codes and overwritten progress from terminal output, and count its repeated lines.

    A notice is appended. JSON, and a text that would get no shorter, are returned as they are.
    """
    if _LOOKS_LIKE_JSON.match(text) and text.rstrip().endswith(("]", "}", '"')):
        return text
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in TERMINAL_CODE.sub("", text).split("\n")]
    kept: list[str] = []
    for line, run in groupby(lines):
        repeats = sum(1 for _ in run)
        if repeats > 3:
            kept += [line, f"[… the same line {repeats - 1:,} more times …]"]
        else:
            kept += [line] * repeats
    return min(text, "\n".join([*kept, pointer.notice("terminal noise removed")]), key=len)


def _parse_json(text: str) -> Any:
    """Parse JSON. Raise `ValueError` if it is too large, or holds a number that could not be written back."""
    if len(text) > MAX_JSON_CHARS:
        raise ValueError("too large to parse")
    return json.loads(text, parse_float=_parse_finite_float)


def _parse_finite_float(literal: str) -> float:
    number = float(literal)
    if abs(number) == float("inf"):
        raise ValueError("would be written back as Infinity, which is not JSON")
    return number
