"""Ignores an outlying token count unless the next one confirms it.

A gateway may add a retry's tokens to a reply's, or leave out what it served from a cache. So a report that is far
from what was expected waits for the next one, and counts only if that is off in the same way.
"""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# A report is ordinary within any of these: of the counter's own deviations, of the request's size, and in tokens.
_DEVIATIONS = 3
_SHARE = 0.05
_TOKENS = 32
# Two outliers are alike if they agree to within this factor, as ratios or as differences.
_ALIKE = 1.5


class _Error(NamedTuple):
    """How far a report is from its prediction."""

    ratio: float
    difference: float


class OutlierFilter(Generic[T]):
    """Holds back a usage report that is far from its prediction until the next report arrives."""

    def __init__(self) -> None:
        self._waiting: tuple[T, _Error] | None = None

    def accept(self, report: T, tokens: int, expected: float, deviation: float = 0, *, certain: bool) -> list[T]:
        """Return the reports to learn from now: none, this one, or the held-back one and this one.

        `tokens` is the reported size, and `expected` and `deviation` are the prediction. A `certain` report is never
        held back.
        """
        waiting, self._waiting = self._waiting, None
        error = _Error(tokens / max(1, expected), tokens - expected)
        if certain or abs(error.difference) <= max(_DEVIATIONS * deviation, _SHARE * expected, _TOKENS):
            return [report]
        if waiting and _are_similar_errors(waiting[1], error):
            return [waiting[0], report]
        self._waiting = (report, error)
        return []


def _are_similar_errors(first: _Error, second: _Error) -> bool:
    """Tell whether two reports miss their predictions in the same direction, and by a similar ratio or amount."""
    if first.difference * second.difference < 0:
        return False
    return any(1 / _ALIKE <= a / b <= _ALIKE for a, b in zip(first, second, strict=True))
