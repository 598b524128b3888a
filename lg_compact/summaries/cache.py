"""Caches summaries, so that none is paid for twice.

A key is the hash of everything that the summarizer saw, and of which summarizer it was, so no thread can be given
text made from another's. A store that fails costs a warning, never the run.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import Literal, Self

from lg_compact.core.errors import CompactionError
from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.pause import Pause, rest_after
from lg_compact.summaries.stores import Entry, MemoryStore, Store

_Access = Literal["read", "written"]

# Clearing a thread leaves a dated mark in this scope, so that no worker stores a summary that was begun before it.
_MARKS_SCOPE = "lg_compact:cleared"
_MARK_SECONDS = 86_400


class Cache:
    """A store of summaries for all threads, with their expiry and a fallback in memory.

    `background` says that summaries may still arrive after their run has ended.
    """

    def __init__(self, store: Store | Callable[[], Store], ttl_seconds: float | None, background: bool = False) -> None:
        self._store, self.ttl_seconds, self.background = store, ttl_seconds, background
        self.fallback = MemoryStore()
        """Holds the entries that could not be written to the store."""
        self.pauses: dict[_Access, Pause] = {"read": Pause(), "written": Pause()}
        """Cooldowns for a store that was slow to fail, such as a locked file or an unreachable server."""

    @property
    def store(self) -> Store:
        """The store. With `cache=get_store` that is the running graph's, and outside a run this raises."""
        return self._store() if callable(self._store) else self._store

    def with_store(self, store: Store) -> Self:
        """Return a copy of this cache that uses `store`, for code outside a run, where `get_store` would fail."""
        bound = copy(self)
        bound._store = store
        return bound

    def is_expired(self, entry: Entry) -> bool:
        """Return whether an entry is too old to use. A damaged one counts as expired, so that it is written again."""
        if not isinstance(entry.text, str) or not isinstance(entry.created, int | float):
            return True
        return self.ttl_seconds is not None and entry.created + self.ttl_seconds < time.time()

    def entries(self, *, thread_id: str, scope: str | None = None) -> list[Entry]:
        """Return the entries that were written for a thread, from both the store and the fallback."""
        return [
            entry for store in (self.fallback, self.store) for entry in store.entries(scope=scope, thread=thread_id)
        ]

    def clear(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        """Delete all entries, or only those of one thread or scope, or only the expired ones. Return how many.

        With `background`, clearing a thread also stores a mark that keeps summaries under way from being saved.
        """

        def clear_in(store: Store) -> int:
            """Delete the selected entries from one store, and return how many."""
            if self.background and thread_id is not None and not expired_only:
                store.put(Entry(_MARKS_SCOPE, _mark_key(scope, thread_id), "", "", time.time()), _MARK_SECONDS)
            entries = store.entries(scope=scope, thread=thread_id)
            if expired_only:
                entries = list(filter(self.is_expired, entries))
            store.delete(entries)
            return sum(entry.scope != _MARKS_SCOPE for entry in entries)

        return clear_in(self.fallback) + clear_in(self.store)


class ScopedCache:
    """The cache as one call of one thread uses it. No method raises when the store fails."""

    def __init__(self, cache: Cache, scope: str, thread: str, warn: Callable[[WarningEvent], None]) -> None:
        self.scope = scope
        self._cache, self._thread, self._warn = cache, thread, warn
        self._began = time.time()
        self._usable = {access for access, pause in cache.pauses.items() if not pause.active}
        # Found now, because a background thread has no run to ask. If there is none, the first use says so.
        self._store: Store | None = None
        with suppress(CompactionError):
            self._store = cache.store

    def get(self, key: str) -> str | None:
        """Return the text under this key, or None if it is missing or has expired. Warn if the store fails."""
        entry = self._cache.fallback.get(self.scope, key)
        if (not entry or self._cache.is_expired(entry)) and "read" in self._usable:
            with self._failure_as_warning("read", "written"):
                entry = (self._store or self._cache.store).get(self.scope, key)
        return entry.text if entry and not self._cache.is_expired(entry) else None

    def put(self, key: str, text: str) -> None:
        """Store a text, unless the thread's entries have been cleared since this call began.

        If the store fails, warn and keep the text in memory.
        """
        entry = Entry(self.scope, key, text, self._thread, time.time())
        if "written" in self._usable:
            with self._failure_as_warning("written"):
                return self._put_unless_cleared(self._store or self._cache.store, entry)
        return self._put_unless_cleared(self._cache.fallback, entry)

    def _put_unless_cleared(self, store: Store, entry: Entry) -> None:
        """Write an entry to one store, unless its thread has been cleared since this call began."""
        if not self._was_cleared(store):
            store.put(entry, self._cache.ttl_seconds)
            if self._was_cleared(store):  # between the two steps above
                store.delete([entry])

    def _was_cleared(self, store: Store) -> bool:
        """Return whether the store has a mark that this thread was cleared after this call began."""
        if not self._cache.background:
            return False
        marks = (store.get(_MARKS_SCOPE, _mark_key(scope, self._thread)) for scope in (self.scope, None))
        return any(mark and mark.created >= self._began for mark in marks)

    @contextmanager
    def _failure_as_warning(self, *lost: _Access) -> Iterator[None]:
        """Turn a store's failure into a warning, and keep this call from trying those kinds of access again.

        If it was slow to fail, later calls skip them too for a while.
        """
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            self._usable -= {*lost}
            for access in lost:
                self._cache.pauses[access].start(rest_after(time.monotonic() - began))
            message = f"Keeping summaries in memory, as the cache cannot be {lost[0]}: {str(error).rstrip('.')}."
            self._warn(warning("cache_failed", message))


def _mark_key(scope: str | None, thread: str) -> str:
    """Return the key of the mark that says when a thread was cleared, in one scope or, with None, in all."""
    return content_hash(repr(scope), thread)
