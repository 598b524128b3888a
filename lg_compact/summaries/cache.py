"""The summary cache, as one step of one thread uses it.

A key is the hash of everything that the summarizer saw, and of which summarizer it was, so no thread can be given
text made from another's. A store that fails costs a warning, never the run.
"""

import time
from collections.abc import Callable

from lg_compact.core.events import WarningEvent, warning
from lg_compact.summaries.stores import Entry, MemoryStore, Store


class Cache:
    def __init__(self, store: Store, ttl_seconds: float | None) -> None:
        self.store, self.ttl_seconds = store, ttl_seconds
        self.fallback = MemoryStore()
        """Holds what the store would not take."""

    def is_expired(self, entry: Entry) -> bool:
        return self.ttl_seconds is not None and entry.created + self.ttl_seconds < time.time()

    def clear(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        def matches(entry: Entry) -> bool:
            selected = thread_id in (None, entry.thread) and scope in (None, entry.scope)
            return selected and (not expired_only or self.is_expired(entry))

        removed = 0
        for store in (self.fallback, self.store):
            store.delete(entries := list(filter(matches, store.entries())))
            removed += len(entries)
        return removed


class ScopedCache:
    def __init__(self, cache: Cache, scope: str, thread: str, warn: Callable[[WarningEvent], None]) -> None:
        self.scope = scope
        self._cache, self._thread, self._warn = cache, thread, warn
        # A locked file makes each operation wait, so one failure is enough for this step.
        self._readable = self._writable = True

    def get(self, key: str) -> str | None:
        entry = self._cache.fallback.get(self.scope, key)
        if not entry and self._readable:
            try:
                entry = self._cache.store.get(self.scope, key)
            except Exception as error:
                self._readable = False
                self._failed("read", error)
        return entry.text if entry and not self._cache.is_expired(entry) else None

    def put(self, key: str, text: str) -> None:
        entry = Entry(self.scope, key, text, self._thread, time.time())
        if self._writable:
            try:
                return self._cache.store.put(entry)
            except Exception as error:
                self._failed("written", error)
        return self._cache.fallback.put(entry)

    def _failed(self, verb: str, error: Exception) -> None:
        self._writable = False
        self._warn(warning("cache_failed", f"Keeping summaries in memory, as the cache cannot be {verb}: {error}."))
