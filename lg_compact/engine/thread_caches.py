"""Holds what this process remembers of each thread. All of it only saves time, so any of it may be dropped."""

import threading
from typing import NamedTuple

from cachetools import TTLCache
from langchain_core.embeddings import Embeddings

from lg_compact.core.history.cache import TranscriptCache
from lg_compact.providers.backend import Backend
from lg_compact.providers.lessons import Lessons
from lg_compact.recall.search import Searcher

# Some fifteen threads of a million tokens, with their search tables. Past it the least recently used go first.
_MAX_BYTES = 300_000_000
_BYTES_PER_LESSONS = 50_000  # most of it the estimator's
_MAX_LESSONS = 2048
# Nothing says when a thread has finished. Embeddings would be paid for again, so those are kept over a night.
_IDLE_SECONDS, _IDLE_SECONDS_WITH_EMBEDDINGS = 3600, 86_400


class ThreadName(NamedTuple):
    """Identifies a thread by scope and id, since tenants may reuse ids. Runs with no id share the id "" in a scope."""

    scope: str
    thread_id: str


class ThreadCache:
    """One thread's message hashes, search table, and lessons about each model."""

    def __init__(self, embeddings: Embeddings | None) -> None:
        self.transcripts = TranscriptCache()
        self.searcher = Searcher(embeddings, self.transcripts)
        self._lessons: TTLCache[tuple[Backend, str], Lessons] = TTLCache(_MAX_LESSONS, _IDLE_SECONDS)
        self._lock = threading.Lock()

    def lessons(self, backend: Backend, conversation: str) -> Lessons:
        """Return what was learned of a model, which starts empty. `conversation` tells apart runs with no thread id."""
        with self._lock:
            lessons = self._lessons.get((backend, conversation)) or Lessons(backend)
            self._lessons[backend, conversation] = lessons  # which starts its time anew
            return lessons

    def size(self) -> int:
        """Return about how many bytes this cache holds, capped so that the store can always hold it."""
        with self._lock:
            lessons = _BYTES_PER_LESSONS * max(1, len(self._lessons))
        return min(_MAX_BYTES, self.transcripts.size + self.searcher.size + lessons)


class ThreadCaches:
    """The caches of recently active threads, bounded by size and idle time."""

    def __init__(self, embeddings: Embeddings | None) -> None:
        self._embeddings = embeddings
        idle = _IDLE_SECONDS if embeddings is None else _IDLE_SECONDS_WITH_EMBEDDINGS
        self._caches: TTLCache[ThreadName, ThreadCache] = TTLCache(_MAX_BYTES, idle, getsizeof=ThreadCache.size)
        self._lock = threading.Lock()

    def of(self, name: ThreadName) -> ThreadCache:
        """Return a thread's cache, creating it if need be, and update its recorded size."""
        with self._lock:
            cache = self._caches.pop(name, None) or ThreadCache(self._embeddings)
            self._caches[name] = cache
            return cache

    def drop(self, *, scope: str | None = None, thread_id: str | None = None) -> list[ThreadCache]:
        """Forget every thread, or those of one scope or id. Returns their caches."""
        with self._lock:
            names = [
                name for name in self._caches if scope in (None, name.scope) and thread_id in (None, name.thread_id)
            ]
            return [cache for name in names if (cache := self._caches.pop(name, None))]
