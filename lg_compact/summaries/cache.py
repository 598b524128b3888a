"""The summary cache, as one call of one thread uses it.

A key is the hash of everything that the summarizer saw, and of which summarizer it was, so no thread can be given
text made from another's. A store that fails costs a warning, never the run.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from lg_compact.core.errors import CompactionError
from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.pause import Pause, rest_after
from lg_compact.summaries.stores import Entry, MemoryStore, Store

_Access = Literal["read", "written"]


class Cache:
    def __init__(self, store: Store | Callable[[], Store], ttl_seconds: float | None) -> None:
        self._store, self.ttl_seconds = store, ttl_seconds
        self.fallback = MemoryStore()
        """Holds what the store would not take."""
        self.pauses: dict[_Access, Pause] = {"read": Pause(), "written": Pause()}
        """While a store that was slow to fail, such as a locked file or an unreachable server, is left alone."""

    @property
    def store(self) -> Store:
        return self._store() if callable(self._store) else self._store

    def is_expired(self, entry: Entry) -> bool:
        """A damaged entry counts as expired, so that it is written again."""
        if not isinstance(entry.text, str) or not isinstance(entry.created, int | float):
            return True
        return self.ttl_seconds is not None and entry.created + self.ttl_seconds < time.time()

    def clear(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        def clear_in(store: Store) -> int:
            entries = store.entries(scope=scope, thread=thread_id)
            if expired_only:
                entries = list(filter(self.is_expired, entries))
            store.delete(entries)
            return len(entries)

        return clear_in(self.fallback) + clear_in(self.store)


class ScopedCache:
    def __init__(self, cache: Cache, scope: str, thread: str, warn: Callable[[WarningEvent], None]) -> None:
        self.scope = scope
        self._cache, self._thread, self._warn = cache, thread, warn
        self._usable = {access for access, pause in cache.pauses.items() if not pause.active}
        # Found now, because a background thread has no run to ask. If there is none, the first use says so.
        self._store: Store | None = None
        with suppress(CompactionError):
            self._store = cache.store

    def get(self, key: str) -> str | None:
        entry = self._cache.fallback.get(self.scope, key)
        if (not entry or self._cache.is_expired(entry)) and "read" in self._usable:
            with self._failure_as_warning("read", "written"):
                entry = (self._store or self._cache.store).get(self.scope, key)
        return entry.text if entry and not self._cache.is_expired(entry) else None

    def put(self, key: str, text: str) -> None:
        entry = Entry(self.scope, key, text, self._thread, time.time())
        if "written" in self._usable:
            with self._failure_as_warning("written"):
                return (self._store or self._cache.store).put(entry, self._cache.ttl_seconds)
        return self._cache.fallback.put(entry)

    @contextmanager
    def _failure_as_warning(self, *lost: _Access) -> Iterator[None]:
        """One failure is enough: this call does not try those kinds of access again."""
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            self._usable -= {*lost}
            for access in lost:
                self._cache.pauses[access].start(rest_after(time.monotonic() - began))
            message = f"Keeping summaries in memory, as the cache cannot be {lost[0]}: {str(error).rstrip('.')}."
            self._warn(warning("cache_failed", message))
