"""Rewrites a thread's rows in LangGraph's own checkpointers: in memory, SQLite and Postgres.

Their public interface cannot change a stored write or blob, so this module knows their tables. Each row is replaced
by one statement and is valid on its own. The thread therefore stays readable wherever a rewrite is interrupted.
"""

import asyncio
import json
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from lg_compact.core.flow import Flow, wait_on

Change = Callable[[dict[str, Any]], dict[str, Any]]
"""Takes channel values by name, or a checkpoint's metadata. Returns a changed copy, or the same dict."""

_Row = Sequence[Any]
_NO_VALUE = "empty"


class Rows(Protocol):
    """One thread's rows in a checkpointer whose storage is known."""

    def rewrite(self, change: Change) -> Flow[int]:
        """Apply `change` to all that the thread stores, in every namespace. Return how many rows it changed."""

    def flush(self) -> Flow[None]:
        """Remove the rows' old versions from the database's files, as far as that is quick."""


def rows_of(saver: BaseCheckpointSaver[Any], thread_id: Any) -> Rows | None:
    """Return the thread's rows, or None for a checkpointer whose storage is unknown."""
    if isinstance(saver, InMemorySaver):
        return _MemoryRows(saver, thread_id)
    # By name, because the Postgres package is optional and slow to import.
    for base in type(saver).__mro__:
        if base.__module__.startswith("langgraph.checkpoint.") and base.__name__ in _DATABASES:
            return _SqlRows(saver, str(thread_id), _DATABASES[base.__name__])
    return None


def _changed_value(serde: SerializerProtocol, change: Change, channel: str, kind: str, data: bytes) -> _Row | None:
    """Apply `change` to one serialized channel value. Returns the new columns, or None if it is unchanged."""
    if kind == _NO_VALUE:
        return None
    old = {channel: serde.loads_typed((kind, data))}
    new = change(old)
    return None if new is old else (channel, *serde.dumps_typed(new[channel]))


def _changed_checkpoint(change: Change, checkpoint: dict[str, Any], metadata: dict[str, Any]) -> _Row | None:
    """Apply `change` to a checkpoint's values and metadata. Returns both, or None if neither changed."""
    old = checkpoint.get("channel_values", {})
    values, new_metadata = change(old), change(metadata)
    if values is old and new_metadata is metadata:
        return None
    return {**checkpoint, "channel_values": values}, new_metadata


def _changed_sqlite_checkpoint(
    serde: SerializerProtocol, change: Change, kind: str, data: bytes, meta: bytes
) -> _Row | None:
    """Apply `change` to a row of SQLite's `checkpoints`. Returns the new columns, or None if it is unchanged."""
    changed = _changed_checkpoint(change, serde.loads_typed((kind, data)), json.loads(meta or "{}"))
    if changed is None:
        return None
    checkpoint, metadata = changed
    return *serde.dumps_typed(checkpoint), json.dumps(metadata).encode()


def _changed_postgres_checkpoint(serde: SerializerProtocol, change: Change, *columns: dict[str, Any]) -> _Row | None:
    """Apply `change` to a row of Postgres's `checkpoints`. Returns the new columns, or None if it is unchanged."""
    changed = _changed_checkpoint(change, *columns)
    return changed and [json.dumps(column) for column in changed]


class _MemoryRows:
    """A thread's entries in an `InMemorySaver`."""

    def __init__(self, saver: InMemorySaver, thread_id: Any) -> None:
        self._saver, self._thread_id = saver, thread_id

    def rewrite(self, change: Change) -> Flow[int]:
        """Apply `change` to the thread's blobs, writes and metadata. Return how many entries it changed."""
        yield from ()
        saver, count = self._saver, 0

        def changed(channel: str, stored: tuple[str, bytes]) -> Any:
            """Return one serialized value with `change` applied, and count it if it differs."""
            nonlocal count
            row = _changed_value(saver.serde, change, channel, *stored)
            count += row is not None
            return stored if row is None else tuple(row[1:])

        for key, blob in self._thread_items(saver.blobs):
            saver.blobs[key] = changed(key[2], blob)
        for _, writes in self._thread_items(saver.writes):
            for key, (task, channel, value, path) in list(writes.items()):
                writes[key] = (task, channel, changed(channel, value), path)
        for _, entries in self._thread_items(getattr(saver, "transcript_entries", {})):  # of a `TranscriptChannel`
            for position, (message_id, message) in list(entries.items()):
                entries[position] = (message_id, changed("", message))
        for checkpoints in saver.storage.get(self._thread_id, {}).values():
            for key, (checkpoint, metadata, parent) in list(checkpoints.items()):
                checkpoints[key] = (checkpoint, changed("", metadata), parent)
        return count

    def flush(self) -> Flow[None]:
        """Do nothing, since memory keeps no old versions of a row."""
        yield from ()

    def _thread_items(self, table: dict[Any, Any]) -> list[tuple[Any, Any]]:
        """Return the items of a table that belong to this thread."""
        return [(key, value) for key, value in list(table.items()) if key[0] == self._thread_id]


@dataclass(frozen=True)
class _Table:
    """A checkpointer's table, and how to rewrite one of its rows."""

    name: str
    keys: tuple[str, ...]
    """The primary key's columns after `thread_id`."""
    columns: tuple[str, ...]
    changed: Callable[..., _Row | None]
    """Takes the serializer, a `Change` and these columns. Returns their new values, or None."""


@dataclass(frozen=True)
class _Database:
    """The tables and SQL dialect of one checkpointer class."""

    tables: tuple[_Table, ...]
    placeholder: str
    execute: Callable[[Any, str, _Row], Flow[list[_Row]]]
    before_rewrite: tuple[str, ...] = ()
    flush: tuple[str, ...] = ()


class _SqlRows:
    """A thread's rows in a SQL database. They are read one at a time, because they may not fit in memory together."""

    def __init__(self, saver: BaseCheckpointSaver[Any], thread_id: str, database: _Database) -> None:
        self._saver, self._thread_id, self._database = saver, thread_id, database

    def rewrite(self, change: Change) -> Flow[int]:
        """Apply `change` to each of the thread's rows in each table. Return how many it changed."""
        for statement in self._database.before_rewrite:
            yield from self._execute(statement)
        count = 0
        for table in self._database.tables:
            listing = f"select {', '.join(table.keys)} from {table.name} where thread_id = ?"
            for key in (yield from self._execute(listing, self._thread_id)):
                count += yield from self._rewrite_row(table, (self._thread_id, *key), change)
        return count

    def flush(self) -> Flow[None]:
        """Run the statements that clear old versions of rows from the database's files."""
        for statement in self._database.flush:
            yield from self._execute(statement)

    def _rewrite_row(self, table: _Table, key: _Row, change: Change) -> Flow[bool]:
        """Read the row with this primary key, and write it back if `change` alters it. Return whether it did."""
        where = " and ".join(f"{column} = ?" for column in ("thread_id", *table.keys))
        rows = yield from self._execute(f"select {', '.join(table.columns)} from {table.name} where {where}", *key)
        values = table.changed(self._saver.serde, change, *rows[0]) if rows else None
        if values:
            assignments = ", ".join(f"{column} = ?" for column in table.columns)
            yield from self._execute(f"update {table.name} set {assignments} where {where}", *values, *key)
        return bool(values)

    def _execute(self, statement: str, *values: Any) -> Flow[list[_Row]]:
        """Run a statement whose placeholders are `?` on the checkpointer's connection, and return its rows."""
        return self._database.execute(self._saver, statement.replace("?", self._database.placeholder), values)


def _execute_on_sqlite(saver: Any, statement: str, values: _Row) -> Flow[list[_Row]]:
    """Run a statement on a `SqliteSaver`'s connection, and return its rows."""
    yield from ()
    with saver.cursor() as cursor:
        return list(cursor.execute(statement, values))


def _execute_on_async_sqlite(saver: Any, statement: str, values: _Row) -> Flow[list[_Row]]:
    """Run a statement on an `AsyncSqliteSaver`'s connection, and return its rows."""

    async def execute() -> list[_Row]:
        """Run and commit the statement under the checkpointer's lock."""
        async with saver.lock:
            rows = await saver.conn.execute_fetchall(statement, values)
            await saver.conn.commit()
        return list(rows)

    return _run_on_saver_loop(saver, execute)


def _execute_on_postgres(saver: Any, statement: str, values: _Row) -> Flow[list[_Row]]:
    """Run a statement on a `PostgresSaver`'s connection, and return the rows of a `select`."""
    yield from ()
    reads = statement.startswith("select")
    with saver._cursor(pipeline=not reads) as cursor:
        cursor.execute(statement, values)
        return [tuple(row.values()) for row in cursor.fetchall()] if reads else []


def _execute_on_async_postgres(saver: Any, statement: str, values: _Row) -> Flow[list[_Row]]:
    """Run a statement on an `AsyncPostgresSaver`'s connection, and return the rows of a `select`."""

    async def execute() -> list[_Row]:
        """Run the statement on one of the checkpointer's cursors."""
        reads = statement.startswith("select")
        async with saver._cursor(pipeline=not reads) as cursor:
            await cursor.execute(statement, values)
            return [tuple(row.values()) for row in await cursor.fetchall()] if reads else []

    return _run_on_saver_loop(saver, execute)


def _run_on_saver_loop(saver: Any, execute: Callable[[], Coroutine[Any, Any, list[_Row]]]) -> Flow[list[_Row]]:
    """Await `execute`, or for a sync caller, run it on the async checkpointer's event loop and wait."""
    return wait_on(lambda: asyncio.run_coroutine_threadsafe(execute(), saver.loop).result(), execute)


_CHECKPOINT_KEYS = ("checkpoint_ns", "checkpoint_id")
_WRITE_KEYS = (*_CHECKPOINT_KEYS, "task_id", "idx")
_SQLITE_TABLES = (
    _Table("writes", _WRITE_KEYS, ("channel", "type", "value"), _changed_value),
    _Table("checkpoints", _CHECKPOINT_KEYS, ("type", "checkpoint", "metadata"), _changed_sqlite_checkpoint),
)
_POSTGRES_TABLES = (
    _Table("checkpoint_writes", _WRITE_KEYS, ("channel", "type", "blob"), _changed_value),
    _Table("checkpoint_blobs", ("checkpoint_ns", "channel", "version"), ("channel", "type", "blob"), _changed_value),
    _Table("checkpoints", _CHECKPOINT_KEYS, ("checkpoint", "metadata"), _changed_postgres_checkpoint),
)
# Without these, the old rows stay in the file's free pages and in its write-ahead log.
_sqlite = partial(
    _Database,
    _SQLITE_TABLES,
    "?",
    before_rewrite=("pragma secure_delete = on",),
    flush=("pragma wal_checkpoint(truncate)",),
)
_DATABASES = {
    "SqliteSaver": _sqlite(_execute_on_sqlite),
    "AsyncSqliteSaver": _sqlite(_execute_on_async_sqlite),
    "PostgresSaver": _Database(_POSTGRES_TABLES, "%s", _execute_on_postgres),
    "AsyncPostgresSaver": _Database(_POSTGRES_TABLES, "%s", _execute_on_async_postgres),
}
