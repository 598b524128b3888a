"""Detects a provider that silently truncates prompts: the size that it reports stays flat while they grow."""

from dataclasses import dataclass

# Two equal reports may be chance.
_FLAT_REPORTS = 3
_FLAT_TOLERANCE = 0.02
_MIN_GROWTH = 0.1
# Ollama's old default is the smallest window in use. A smaller constant comes from a stub.
_MIN_WINDOW = 2000


@dataclass(frozen=True)
class Truncation:
    """A size at which the provider's reports have stopped growing."""

    tokens: int
    reached: bool
    """Whether the reports climbed to it and were never higher. If not, they may be a constant or leave out a cache."""


class TruncationDetector:
    """Watches one thread's reported prompt sizes for signs of truncation."""

    def __init__(self) -> None:
        self._level = self._highest = 0
        self._climbed = False
        self._sizes: list[int] = []
        """Our estimates of the prompts that were reported at that level."""

    def add(self, size: int, reported: int) -> Truncation | None:
        """Record a prompt's size as we estimate it, uncalibrated, and as the provider `reported` it.

        Return a `Truncation` the first time that the reports look flat, and otherwise None.
        """
        if self._sizes and size == self._sizes[-1]:  # the same report again
            return None
        was_flat = self._is_flat
        if abs(reported - self._level) > _FLAT_TOLERANCE * self._level or size < self._sizes[-1]:
            self._climbed = 0 < self._level < reported
            self._level, self._sizes, was_flat = reported, [], False
        self._sizes = [*self._sizes[: _FLAT_REPORTS - 1], size]
        self._highest = max(self._highest, reported)
        if was_flat or not self._is_flat:
            return None
        return Truncation(self._level, self._climbed and self._highest <= (1 + _FLAT_TOLERANCE) * self._level)

    @property
    def _is_flat(self) -> bool:
        """Whether several reports in a row gave about the same size, while our estimates of the prompts grew."""
        if len(self._sizes) < _FLAT_REPORTS or self._level < _MIN_WINDOW:
            return False
        return self._sizes[-1] - self._sizes[0] > _MIN_GROWTH * max(self._level, self._sizes[0])
