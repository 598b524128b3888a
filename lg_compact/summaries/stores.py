"""Stores cached summaries: in memory, in a SQLite file, or in a LangGraph store.

A scope keeps tenants apart. Each entry notes the thread that paid for it, so that it can go with that thread.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from cachetools import LRUCache
from langgraph.config import get_store
from langgraph.store.base import NOT_PROVIDED, BaseStore, Item, PutOp
from sqlite_utils import Database

from lg_compact.core.errors import CompactionError
from lg_compact.core.settings import Settings

VERSION = 1

_MEMORY_CHARS = 20_000_000
_LOCK_WAIT_SECONDS = 5


class CacheVersionError(CompactionError):
    """The cache was written by a later release."""

    def __init__(self, version: object) -> None:
        super().__init__(
            f"it has format version {version!r} and this release of lg_compact reads version {VERSION}, "
            "so it is left as it is until you upgrade"
        )


@dataclass(frozen=True)
class Entry:
    """One cached text, with the thread that paid for it and the Unix time at which it was stored."""

    scope: str
    key: str
    text: str
    thread: str
    created: float


class Store(Protocol):
    """What the cache needs of a place to keep entries. Every method may block, and may raise."""

    def get(self, scope: str, key: str) -> Entry | None:
        """Return the entry, or None if there is none."""

    def put(self, entry: Entry, ttl_seconds: float | None = None) -> None:
        """Add or replace an entry. A store that can expire entries by itself may drop it after `ttl_seconds`."""

    def entries(self, *, scope: str | None = None, thread: str | None = None) -> list[Entry]:
        """Return all entries, or those of one scope or thread."""

    def delete(self, entries: list[Entry]) -> None:
        """Delete these entries, if they are still there."""


def open_store(setting: object) -> Store | Callable[[], Store]:
    """Return the store that the `cache` setting names, or a function that finds it during a run.

    None gives a new store in memory. Raises `SettingsError` for a value of any other kind.
    """
    if setting is None:
        return MemoryStore()
    if isinstance(setting, BaseStore):
        return GraphStore(setting)
    if setting is get_store:
        return _store_of_this_run
    if isinstance(setting, str | PathLike) and str(setting) not in ("", ":memory:"):
        return SqliteStore(Path(setting).expanduser())
    raise Settings.error("cache", setting)


def _store_of_this_run() -> Store:
    """Return the running graph's store. Raise `CompactionError` outside a graph, or in one that has no store."""
    with suppress(KeyError, RuntimeError):  # outside a graph
        store = get_store()
        if store is not None:
            return GraphStore(store)
    raise CompactionError("`cache=get_store` works only inside a running graph that has a store")


class MemoryStore:
    """Keeps entries in this process, up to a total size. The least recently used go first."""

    def __init__(self) -> None:
        self._entries: LRUCache[tuple[str, str], Entry] = LRUCache(_MEMORY_CHARS, getsizeof=_entry_chars)
        self._lock = threading.Lock()

    def get(self, scope: str, key: str) -> Entry | None:
        with self._lock:
            return self._entries.get((scope, key))

    def put(self, entry: Entry, ttl_seconds: float | None = None) -> None:
        """Add or replace an entry, evicting others to make room. One that is too large for the store is dropped."""
        with self._lock:
            self._entries.pop((entry.scope, entry.key), None)
            if _entry_chars(entry) <= self._entries.maxsize:
                self._entries[entry.scope, entry.key] = entry

    def entries(self, *, scope: str | None = None, thread: str | None = None) -> list[Entry]:
        with self._lock:
            return [e for e in self._entries.values() if scope in (None, e.scope) and thread in (None, e.thread)]

    def delete(self, entries: list[Entry]) -> None:
        with self._lock:
            for entry in entries:
                self._entries.pop((entry.scope, entry.key), None)


def _entry_chars(entry: Entry) -> int:
    return len(entry.key) + len(entry.text)


class SqliteStore:
    """Keeps entries in a SQLite file. It is opened for each operation, so processes and a checkpointer may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, scope: str, key: str) -> Entry | None:
        return next(iter(self._select("scope = ? and key = ?", scope, key)), None)

    def put(self, entry: Entry, ttl_seconds: float | None = None) -> None:
        """Add or replace an entry, creating the file and its tables if need be. `ttl_seconds` is ignored."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as db, db.conn:
            db.execute("begin immediate")  # SQLite does not wait for a lock on behalf of a reader that turns writer
            if not db.table("lg_compact_summaries").exists():
                db.table("lg_compact_format").create({"version": int}, pk="version", if_not_exists=True)
                db.table("lg_compact_format").insert({"version": VERSION}, ignore=True)
                db.table("lg_compact_summaries").create(Entry.__annotations__, pk=("scope", "key"), if_not_exists=True)
            db.table("lg_compact_summaries").insert(asdict(entry), replace=True)

    def entries(self, *, scope: str | None = None, thread: str | None = None) -> list[Entry]:
        return self._select("scope = coalesce(?, scope) and thread = coalesce(?, thread)", scope, thread)

    def delete(self, entries: list[Entry]) -> None:
        if entries:
            with self._open() as db, db.conn:
                db.execute("pragma secure_delete = on")  # or the text stays in the file's free pages
                keys = [(entry.scope, entry.key) for entry in entries]
                db.conn.executemany("delete from lg_compact_summaries where scope = ? and key = ?", keys)

    def _select(self, where: str, *values: str | None) -> list[Entry]:
        """Return the entries that match a SQL condition. A file that does not exist has none, and is not created."""
        if not self._path.exists():
            return []
        with self._open() as db:
            return [Entry(**row) for row in db.table("lg_compact_summaries").rows_where(where, values)]

    @contextmanager
    def _open(self) -> Iterator[Database]:
        """Open the database for one operation. Raise `CacheVersionError` if it has another format version."""
        with closing(sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS)) as connection:
            db = Database(connection, execute_plugins=False)
            for row in db.table("lg_compact_format").rows:
                if row["version"] != VERSION:
                    raise CacheVersionError(row["version"])
            yield db


class GraphStore:
    """Keeps entries in a LangGraph store. Each value is flat, since every store can filter on a top-level key."""

    _ROOT = ("lg_compact", "cache")
    _PAGE = 500

    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def get(self, scope: str, key: str) -> Entry | None:
        item = self._store.get(self._namespace(scope), key, refresh_ttl=False)
        return self._parse_item(item) if item else None

    def put(self, entry: Entry, ttl_seconds: float | None = None) -> None:
        """Add or replace an entry. Raise `CacheVersionError` rather than overwrite one of another format version."""
        self.get(entry.scope, entry.key)  # raises, rather than write over a newer release's entry
        # Postgres refuses a NUL in JSON.
        value = {"version": VERSION, **asdict(entry), "text": entry.text.replace("\0", "\ufffd")}
        minutes = ttl_seconds / 60 if ttl_seconds and self._store.supports_ttl else NOT_PROVIDED
        self._store.put(self._namespace(entry.scope), entry.key, value, index=False, ttl=minutes)

    def entries(self, *, scope: str | None = None, thread: str | None = None) -> list[Entry]:
        namespace = self._ROOT if scope is None else self._namespace(scope)
        wanted = {"version": VERSION} | ({} if thread is None else {"thread": thread})
        search = partial(self._store.search, namespace, filter=wanted, limit=self._PAGE, refresh_ttl=False)
        found: list[Entry] = []
        page = search(offset=0)
        while page:
            found += map(self._parse_item, page)
            page = search(offset=len(found))
        # Some stores match a namespace as a prefix of text, where one tenant's name may begin with another's.
        return [entry for entry in dict.fromkeys(found) if scope in (None, entry.scope)]

    def delete(self, entries: list[Entry]) -> None:
        if entries:
            self._store.batch([PutOp(self._namespace(entry.scope), entry.key, None) for entry in entries])

    def _namespace(self, scope: str) -> tuple[str, ...]:
        """Return the store namespace that holds a scope's entries."""
        # A label may not be empty or hold a period.
        return (*self._ROOT, "scope-" + quote(scope, safe="").replace(".", "%2E"))

    @staticmethod
    def _parse_item(item: Item) -> Entry:
        """Convert a stored item to an entry. Raise `CacheVersionError` if it has another format version."""
        fields = dict(item.value)
        version = fields.pop("version", None)
        if version != VERSION:
            raise CacheVersionError(version)
        return Entry(**fields)
