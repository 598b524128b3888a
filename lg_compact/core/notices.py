"""Things to tell the user once."""

import threading


class Notices:
    """Each topic is told once, however often it comes up."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._topics: set[str] = set()
        self._waiting: list[str] = []

    def add(self, topic: str, text: str) -> None:
        with self._lock:
            if topic not in self._topics:
                self._topics.add(topic)
                self._waiting.append(text)

    def take(self) -> list[str]:
        with self._lock:
            taken, self._waiting = self._waiting, []
        return taken
