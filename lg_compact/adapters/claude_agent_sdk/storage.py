"""Choose where a session's journal is kept when no `cache` is given.

The CLI's transcript holds only the cut form of a capped result. So the original must last as long as that transcript,
and no longer: it goes in the session's own folder, which the SDK's `delete_session` removes.
"""

import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache

from lg_compact.engine.engine import Engine
from lg_compact.summaries.cache import Cache
from lg_compact.summaries.stores import SqliteStore

_FILE_NAME = "lg-compact.sqlite"
_MAX_SESSIONS = 10_000


class SessionCaches:
    """The cache of each session: a file beside its transcript, or else the engine's own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._files: LRUCache[str, Cache] = LRUCache(_MAX_SESSIONS)
        self._lock = threading.Lock()

    def for_session(self, session_id: str) -> Cache:
        """Return the session's cache on disk, or the engine's cache if it has none."""
        with self._lock:
            return self._files.get(session_id) or self._engine.cache

    def on_disk(self, session_id: str | None = None) -> list[Cache]:
        """Return the caches on disk that this process has opened: all, or one session's."""
        with self._lock:
            return [cache for session, cache in self._files.items() if session_id in (None, session)]

    def move_beside_transcript(self, session_id: str, transcript_path: str) -> None:
        """Move a session's entries to disk once the CLI has written its transcript, which it may never do.

        It does nothing if `cache` is set or they have been moved. If the file cannot be written, they stay in memory.
        """
        transcript = Path(transcript_path)
        with self._lock, suppress(OSError, sqlite3.Error):  # then they stay in memory
            if self._engine.settings.cache is None and session_id not in self._files and transcript.is_file():
                self._files[session_id] = self._move_to_file(session_id, transcript.with_suffix("") / _FILE_NAME)

    def _move_to_file(self, session_id: str, path: Path) -> Cache:
        """Move a session's entries from memory to a private SQLite file, and return the cache over that file."""
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(0o600)
        store, memory = SqliteStore(path), self._engine.cache.store
        entries = memory.entries(thread=session_id)
        for entry in entries:
            store.put(entry)
        memory.delete(entries)
        return Cache(store, self._engine.settings.cache_ttl_seconds)
