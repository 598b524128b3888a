"""Shortening a text in the way that suits it: as a workspace result, as JSON, or as plain text."""

import json
import re
from itertools import groupby
from typing import Any

from lg_compact.core.cutting import workspace
from lg_compact.core.cutting.cuts import MAX_JSON_CHARS, Pointer, cut_json, cut_text, dumps, wrapped

_LOOKS_LIKE_JSON = re.compile(r'\s*[\[{"]')
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


def shorten(text: str, chars: int, pointer: Pointer, *, offsets: bool = False) -> str:
    if len(text) <= chars:
        return text
    if not _LOOKS_LIKE_JSON.match(text):
        return cut_text(text, chars, pointer, offsets=offsets)
    try:
        value = _parse(text)
        is_result = workspace.is_envelope(value)
        shorter = dumps(workspace.distil_to(value, chars, pointer) if is_result else cut_json(value, chars, pointer))
    except json.JSONDecodeError:
        return cut_text(text, chars, pointer, offsets=offsets)
    except (ValueError, RecursionError):
        shorter = dumps(wrapped(text, chars, pointer))
    return min(text, shorter, key=len)


def distilled(text: str, pointer: Pointer) -> str:
    """A workspace result without its bulky fields. Any other text is returned as it is."""
    if workspace.PROTOCOL.partition("/")[0] not in text:
        return text
    try:
        value = _parse(text)
        return min(text, dumps(workspace.distil(value, pointer)), key=len) if workspace.is_envelope(value) else text
    except (ValueError, RecursionError):
        return text


def cleaned(text: str, pointer: Pointer) -> str:
    """Terminal output as the screen showed it: no colour codes or overwritten progress, and repeats counted."""
    if _LOOKS_LIKE_JSON.match(text) and text.rstrip().endswith(("]", "}", '"')):
        return text
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in _TERMINAL_CODE.sub("", text).split("\n")]
    kept: list[str] = []
    for line, run in groupby(lines):
        repeats = sum(1 for _ in run)
        kept += [line, f"[… the same line {repeats - 1:,} more times …]"] if repeats > 3 else [line] * repeats
    return min(text, "\n".join([*kept, pointer.notice("terminal noise removed")]), key=len)


def _parse(text: str) -> Any:
    if len(text) > MAX_JSON_CHARS:
        raise ValueError("too large to parse")
    return json.loads(text, parse_float=_finite)


def _finite(literal: str) -> float:
    if abs(number := float(literal)) == float("inf"):
        raise ValueError("would be written back as Infinity, which is not JSON")
    return number
