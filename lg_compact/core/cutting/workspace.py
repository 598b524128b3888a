"""Shorten tool results in the `agentic-workspace/v1` format.

Detail is given up in this order: the fields that the result itself calls bulky; other prose in `data`; the call
that resumes an approval, which goes whole or not at all; and only then long lists of ids and paths.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

from lg_compact.core.cutting.cuts import Pointer, largest_fitting
from lg_compact.core.cutting.json_values import cut_json
from lg_compact.core.cutting.texts import cut_by_kind
from lg_compact.core.history.messages import to_json

PROTOCOL = "agentic-workspace/v1"

Envelope = dict[str, Any]

_RESUME = ("data", "approval", "resume")
_ALWAYS_KEPT = ("protocol", "ok", "operation", "summary", "retention", "artifacts", "error", "status")
_EVIDENCE_KEY = re.compile(
    r"(?:^|_|(?<=[a-z0-9])(?=[A-Z]))(?i:ids?|status|paths?|ur[il]s?|hash(?:es)?|sha\d*|signal)$|^next"
)
_ID = re.compile(r"\b(?:tx|run|job|todo|item|research|source|plan|approval)_[\w-]*\d[\w-]*")
_BARE_NAME = re.compile(r"\S{1,300}")
_MAX_IDS = 20


def may_be_envelope(text: str) -> bool:
    """Check cheaply, without parsing, for the format's name. JSON may escape the slash before its version."""
    return PROTOCOL.partition("/")[0] in text


def is_envelope(value: object) -> TypeGuard[Envelope]:
    """Return whether a parsed value is a workspace result."""
    return (
        isinstance(value, dict)
        and value.get("protocol") == PROTOCOL
        and isinstance(value.get("operation"), str)
        and isinstance(value.get("summary"), str)
    )


def distil(envelope: Envelope, pointer: Pointer) -> Envelope:
    """Return the result without its bulky fields."""
    return _Distiller(envelope, pointer).without_bulk(0)


def distil_to(envelope: Envelope, chars: int, pointer: Pointer) -> Any:
    """Return as much of the result as fits in `chars` of JSON."""
    distiller = _Distiller(envelope, pointer)
    for stage in (distiller.without_bulk, distiller.without_prose):
        fitting = largest_fitting(stage, chars)
        if fitting:
            return fitting
    bare = distiller.without_prose(0, resume=False)
    if len(to_json(bare)) <= chars:
        return bare
    payload = bare.pop("data", None)
    room = chars - len(to_json({**bare, "data": 0}))
    if room > 0:
        shortened = {**bare, "data": cut_json(payload, room, Pointer())}
        if len(to_json(shortened)) <= chars:
            return shortened
    return cut_json(bare, chars, pointer)


class _Distiller:
    """Builds ever shorter forms of one workspace result."""

    def __init__(self, envelope: Envelope, pointer: Pointer) -> None:
        self._envelope, self._pointer = envelope, pointer
        self._size = len(to_json(envelope))
        self._bulky = set(_bulky_paths(envelope))

    def without_bulk(self, level: int) -> Envelope:
        return self._reduced(self._bulky.__contains__, level, resume=True)

    def without_prose(self, level: int, *, resume: bool = True) -> Envelope:
        return self._reduced(lambda path: len(path) == 1, level, resume=resume)

    def _reduced(self, selects: Callable[[tuple[str, ...]], bool], level: int, *, resume: bool) -> Envelope:
        def walk(value: Any, path: tuple[str, ...], reducing: bool) -> Any:
            if path == _RESUME:
                return value if resume else self._pointer.notice("the call to send again is left out whole")
            if len(path) == 1 and path[0] in _ALWAYS_KEPT:
                return value
            reducing = reducing or selects(path)
            if isinstance(value, dict):
                return {key: walk(item, (*path, key), reducing) for key, item in value.items()}
            if isinstance(value, list):
                return [walk(item, path, reducing) for item in value]
            if isinstance(value, str) and reducing and not any(map(_EVIDENCE_KEY.search, path)):
                return _excerpt(value, level)
            return value

        reduced: Envelope = walk(self._envelope, (), False)
        left_out = self._size - len(to_json(reduced))
        if left_out > 0:
            reduced["omitted"] = self._pointer.notice(f"{left_out:,} characters left out")
        return reduced


def _bulky_paths(envelope: Envelope) -> Iterator[tuple[str, ...]]:
    retention = envelope.get("retention")
    paths = retention.get("omit_when_summarizing") if isinstance(retention, dict) else None
    for path in paths if isinstance(paths, list) else ():
        if isinstance(path, str):
            yield tuple(path.removeprefix("$.").split("."))


def _excerpt(text: str, chars: int) -> str:
    """Cut a text, and append the ids that were cut. A single word stays whole, as it may be a path or a URL."""
    if len(text) <= chars or _BARE_NAME.fullmatch(text):
        return text
    excerpt = cut_by_kind(text, chars, Pointer()).strip()
    ids = [found for found in dict.fromkeys(_ID.findall(text[:100_000])) if found not in excerpt]
    return min(text, " ".join([excerpt, *ids[:_MAX_IDS]]), key=len)
