"""Telling one odd usage report from news.

A gateway may add a retry's tokens to a reply's, or leave out what it served from a cache. So a report that is far
from what was expected waits for the next one, and counts only if that is off in the same way.
"""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# A report is ordinary within any of these: of the counter's own deviations, of the request's size, and in tokens.
_DEVIATIONS = 3
_SHARE = 0.05
_TOKENS = 32
# Two surprises are alike if they agree to within this factor, as ratios or as differences.
_ALIKE = 1.5


class _Surprise(NamedTuple):
    ratio: float
    difference: float


class Surprises(Generic[T]):
    def __init__(self) -> None:
        self._waiting: tuple[T, _Surprise] | None = None

    def believed(self, report: T, tokens: int, expected: float, deviation: float = 0, *, certain: bool) -> list[T]:
        """The reports to learn from now: none, this one, or the one that waited and this one."""
        waiting, self._waiting = self._waiting, None
        surprise = _Surprise(tokens / max(1, expected), tokens - expected)
        if certain or abs(surprise.difference) <= max(_DEVIATIONS * deviation, _SHARE * expected, _TOKENS):
            return [report]
        if waiting and _are_alike(waiting[1], surprise):
            return [waiting[0], report]
        self._waiting = (report, surprise)
        return []


def _are_alike(first: _Surprise, second: _Surprise) -> bool:
    if first.difference * second.difference < 0:
        return False
    return any(1 / _ALIKE <= a / b <= _ALIKE for a, b in zip(first, second, strict=True))
