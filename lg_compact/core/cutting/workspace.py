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

_RESUME_PATH = ("data", "approval", "resume")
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
    """Return the result with a notice in place of each text that it marks as bulky. Ids in those texts stay."""
    return _Distiller(envelope, pointer).without_bulk(0)


def distil_to(envelope: Envelope, chars: int, pointer: Pointer) -> Any:
    """Cut a workspace result to `chars` of JSON: first its bulky texts, then all its prose, then its data."""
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
        """Return the result with each text that it marks as bulky cut to `level` characters."""
        return self._with_texts_cut(self._bulky.__contains__, level, resume=True)

    def without_prose(self, level: int, *, resume: bool = True) -> Envelope:
        """Return the result with all prose cut to `level` characters. `resume` keeps an approval's resume call."""
        return self._with_texts_cut(lambda path: len(path) == 1, level, resume=resume)

    def _with_texts_cut(self, selects: Callable[[tuple[str, ...]], bool], level: int, *, resume: bool) -> Envelope:
        """Cut each text under the paths that `selects` accepts to `level` characters, except ids and the like.

        An `omitted` field says how much is gone. Without `resume`, a notice replaces an approval's resume call.
        """

        def reduce_value(value: Any, path: tuple[str, ...], reducing: bool) -> Any:
            """Cut the texts in a value. `reducing` says that a field above it was selected."""
            if path == _RESUME_PATH:
                return value if resume else self._pointer.notice("the call to send again is left out whole")
            if len(path) == 1 and path[0] in _ALWAYS_KEPT:
                return value
            reducing = reducing or selects(path)
            if isinstance(value, dict):
                return {key: reduce_value(item, (*path, key), reducing) for key, item in value.items()}
            if isinstance(value, list):
                return [reduce_value(item, path, reducing) for item in value]
            if isinstance(value, str) and reducing and not any(map(_EVIDENCE_KEY.search, path)):
                return _excerpt_with_ids(value, level)
            return value

        reduced: Envelope = reduce_value(self._envelope, (), False)
        left_out = self._size - len(to_json(reduced))
        if left_out > 0:
            reduced["omitted"] = self._pointer.notice(f"{left_out:,} characters left out")
        return reduced


def _bulky_paths(envelope: Envelope) -> Iterator[tuple[str, ...]]:
    """Yield the paths that a result lists in `retention.omit_when_summarizing`, each as a tuple of keys."""
    retention = envelope.get("retention")
    paths = retention.get("omit_when_summarizing") if isinstance(retention, dict) else None
    for path in paths if isinstance(paths, list) else ():
        if isinstance(path, str):
            yield tuple(path.removeprefix("$.").split("."))


def _excerpt_with_ids(text: str, chars: int) -> str:
    """Cut a text, and append the ids that were cut. A single word stays whole, as it may be a path or a URL."""
    if len(text) <= chars or _BARE_NAME.fullmatch(text):
        return text
    excerpt = cut_by_kind(text, chars, Pointer()).strip()
    ids = [found for found in dict.fromkeys(_ID.findall(text[:100_000])) if found not in excerpt]
    return min(text, " ".join([excerpt, *ids[:_MAX_IDS]]), key=len)
