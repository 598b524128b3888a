"""Cooldown timers and expiring values."""

import time
from typing import Generic, TypeVar

T = TypeVar("T")

# A cooldown ten times as long as the failure took keeps the waiting under a tenth of a run.
_REST_FACTOR = 10
# A failure this quick costs next to nothing, so the thing is simply tried again when it is next needed.
_QUICK_FAILURE_SECONDS = 1
_LONGEST_REST_SECONDS = 3600


def rest_after(waited: float) -> float:
    """Return the cooldown in seconds for something that took `waited` seconds to fail."""
    if waited <= _QUICK_FAILURE_SECONDS:
        return 0
    return min(_REST_FACTOR * waited, _LONGEST_REST_SECONDS)


class Pause:
    """A cooldown timer, with the reason that it was started."""

    def __init__(self) -> None:
        self.reason = ""
        self._until = 0.0

    @property
    def active(self) -> bool:
        """Whether the cooldown is still running."""
        return time.monotonic() < self._until

    def start(self, seconds: float, reason: str = "") -> None:
        """Start the cooldown, or restart it, to end in `seconds`."""
        self.reason = reason
        self._until = time.monotonic() + seconds


class Expiring(Generic[T]):
    """A value that reads as None once its lifetime has passed."""

    def __init__(self) -> None:
        self._held: tuple[T | None, float] = (None, 0.0)

    def get(self) -> T | None:
        """Return the value, or None if it has expired or was never set."""
        value, until = self._held
        return value if time.monotonic() < until else None

    def set(self, value: T, seconds: float) -> None:
        """Hold a value for `seconds`."""
        self._held = (value, time.monotonic() + seconds)

    def clear(self) -> None:
        self._held = (None, 0.0)
