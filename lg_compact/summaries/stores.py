"""Where cached summaries live: in memory, in a SQLite file, or in a LangGraph store.

A scope keeps tenants apart. Each entry notes the thread that paid for it, so that it can go with that thread.
"""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from langgraph.store.base import BaseStore
from sqlite_utils import Database

from lg_compact.core.errors import CompactionError
from lg_compact.core.settings import Settings

VERSION = 1

_MEMORY_CHARS = 20_000_000
_LOCK_WAIT_SECONDS = 5


class CacheVersionError(CompactionError):
    def __init__(self, version: object) -> None:
        super().__init__(
            f"it has format version {version!r} and this release of lg_compact reads version {VERSION}, "
            "so it is left as it is until you upgrade"
        )


@dataclass(frozen=True)
class Entry:
    scope: str
    key: str
    text: str
    thread: str
    created: float


class Store(Protocol):
    def get(self, scope: str, key: str) -> Entry | None: ...

    def put(self, entry: Entry) -> None: ...

    def entries(self) -> list[Entry]: ...

    def delete(self, entries: list[Entry]) -> None: ...


def open_store(setting: object) -> Store:
    if setting is None:
        return MemoryStore()
    if isinstance(setting, BaseStore):
        return GraphStore(setting)
    if isinstance(setting, str | PathLike) and str(setting) not in ("", ":memory:"):
        return SqliteStore(Path(setting).expanduser())
    raise Settings.error("cache", setting)


class MemoryStore:
    """Forgets the least recently used entries first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, str], Entry] = OrderedDict()
        self._chars = 0
        self._lock = threading.RLock()

    def get(self, scope: str, key: str) -> Entry | None:
        with self._lock:
            if entry := self._entries.get((scope, key)):
                self._entries.move_to_end((scope, key))
            return entry

    def put(self, entry: Entry) -> None:
        with self._lock:
            self.delete([entry])
            self._entries[entry.scope, entry.key] = entry
            self._chars += len(entry.key) + len(entry.text)
            while self._chars > _MEMORY_CHARS:
                self.delete([next(iter(self._entries.values()))])

    def entries(self) -> list[Entry]:
        with self._lock:
            return list(self._entries.values())

    def delete(self, entries: list[Entry]) -> None:
        with self._lock:
            for entry in entries:
                if old := self._entries.pop((entry.scope, entry.key), None):
                    self._chars -= len(old.key) + len(old.text)


class SqliteStore:
    """Opens the file for each operation, so any thread or process may share it, a checkpointer included."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, scope: str, key: str) -> Entry | None:
        return next(iter(self._select("scope = ? and key = ?", scope, key)), None)

    def put(self, entry: Entry) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as db:
            if not db.table("lg_compact_summaries").exists():
                db.table("lg_compact_format").create({"version": int}, pk="version", if_not_exists=True)
                db.table("lg_compact_format").insert({"version": VERSION}, ignore=True)
                db.table("lg_compact_summaries").create(Entry.__annotations__, pk=("scope", "key"), if_not_exists=True)
            db.table("lg_compact_summaries").insert(asdict(entry), replace=True)

    def entries(self) -> list[Entry]:
        return self._select(None)

    def delete(self, entries: list[Entry]) -> None:
        if entries:
            with self._open() as db, db.conn:
                keys = [(entry.scope, entry.key) for entry in entries]
                db.conn.executemany("delete from lg_compact_summaries where scope = ? and key = ?", keys)

    def _select(self, where: str | None, *values: str) -> list[Entry]:
        if not self._path.exists():
            return []
        with self._open() as db:
            return [Entry(**row) for row in db.table("lg_compact_summaries").rows_where(where, values)]

    @contextmanager
    def _open(self) -> Iterator[Database]:
        with closing(sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS)) as connection:
            db = Database(connection, execute_plugins=False)
            for row in db.table("lg_compact_format").rows:
                if row["version"] != VERSION:
                    raise CacheVersionError(row["version"])
            yield db


class GraphStore:
    _PAGE = 500

    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def get(self, scope: str, key: str) -> Entry | None:
        item = self._store.get(self._namespace(scope), key)
        if item and item.value.get("version") != VERSION:
            raise CacheVersionError(item.value.get("version"))
        return Entry(**item.value["entry"]) if item else None

    def put(self, entry: Entry) -> None:
        value = {"version": VERSION, "entry": asdict(entry)}
        self._store.put(self._namespace(entry.scope), entry.key, value, index=False)

    def entries(self) -> list[Entry]:
        found: list[Entry] = []
        ours = {"version": VERSION}
        while page := self._store.search(("lg_compact", "cache"), filter=ours, limit=self._PAGE, offset=len(found)):
            found += [Entry(**item.value["entry"]) for item in page]
        return found

    def delete(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._store.delete(self._namespace(entry.scope), entry.key)

    @staticmethod
    def _namespace(scope: str) -> tuple[str, ...]:
        # A label may not be empty or hold a period.
        return ("lg_compact", "cache", "scope-" + quote(scope, safe="").replace(".", "%2E"))
