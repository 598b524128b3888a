"""Collects the warnings that a user should be given only once."""

import threading

from lg_compact.core.events import WarningEvent, warning


class Notices:
    """A queue of warnings that holds at most one for each topic, however often that comes up."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._topics: set[str] = set()
        self._waiting: list[WarningEvent] = []

    def __contains__(self, topic: str) -> bool:
        return topic in self._topics

    def add(self, topic: str, text: str, code: str = "model_notice") -> None:
        """Queue a warning, unless its topic has come up before."""
        with self._lock:
            if topic not in self._topics:
                self._topics.add(topic)
                self._waiting.append(warning(code, text))

    def take(self) -> list[WarningEvent]:
        """Return the queued warnings, and empty the queue."""
        with self._lock:
            taken, self._waiting = self._waiting, []
        return taken
