"""Reading a thread from anyone's checkpointer, without their graph. Connections opened here cannot write."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import brief
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.view import view
from lg_compact.graph.state import LEDGER_KEY, CompactionState

_THREADS = (
    "select thread_id, count(*) from checkpoints where checkpoint_ns = '' "
    "group by thread_id order by max(checkpoint_id) desc"
)


@dataclass(frozen=True)
class StoredThread:
    transcript: Transcript
    ledger: Ledger

    @property
    def view(self) -> list[BaseMessage]:
        return view(self.transcript, self.ledger)


@dataclass(frozen=True)
class Checkpoints:
    saver: BaseCheckpointSaver[Any]
    threads: dict[str, int]
    """How many checkpoints each has, the newest thread first."""


def read_thread(saver: BaseCheckpointSaver[Any], thread_id: str) -> StoredThread:
    # Delta channels also load a plain value, so this one schema reads threads of either kind.
    graph = StateGraph(CompactionState).add_node("idle", lambda state: None).add_edge(START, "idle")
    try:
        values = graph.compile(saver).get_state({"configurable": {"thread_id": thread_id}}).values
        messages = convert_to_messages(values.get("messages", []))
    except (ValueError, NotImplementedError, TypeError) as error:
        raise CommandError(
            f"Thread {thread_id!r} cannot be read: {brief(error, 80).rstrip('.')}. "
            "It must hold LangChain messages under `messages`, stored by LangGraph's default serializer."
        ) from None
    return StoredThread(Transcript.of(messages), Ledger.load(values.get(LEDGER_KEY)))


@contextmanager
def open_checkpoints(source: str) -> Iterator[Checkpoints]:
    """`source` is a SQLite file or a `postgresql://` URL."""
    # No class that a checkpoint names is imported, beyond LangGraph's own safe list.
    serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    opened = _postgres if source.startswith(("postgres://", "postgresql://")) else _sqlite
    with opened(source, serde) as checkpoints:
        yield checkpoints


@contextmanager
def _sqlite(source: str, serde: JsonPlusSerializer) -> Iterator[Checkpoints]:
    if "://" in source or not (path := Path(source).expanduser()).is_file():
        shown = source.partition("://")[0] + "://…" if "://" in source else source  # a URL may hold a password
        raise CommandError(f"{shown} is not a file. Give the path of a SQLite checkpointer, or a postgresql:// URL.")
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)) as database:
        try:
            threads = dict(database.execute(_THREADS))
        except sqlite3.DatabaseError as error:
            raise CommandError(f"{source} cannot be read as a checkpointer: {error}. Check the path.") from None
        database.set_authorizer(_keep_the_journal_mode)
        yield Checkpoints(SqliteSaver(database, serde=serde), threads)


def _keep_the_journal_mode(action: int, name: str | None, *_: object) -> int:
    """A saver switches to a write-ahead log as it sets up, which would fail on a backup copy that has none."""
    return sqlite3.SQLITE_IGNORE if (action, name) == (sqlite3.SQLITE_PRAGMA, "journal_mode") else sqlite3.SQLITE_OK


@contextmanager
def _postgres(source: str, serde: JsonPlusSerializer) -> Iterator[Checkpoints]:
    try:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError:
        packages = "langgraph-checkpoint-postgres 'psycopg[binary]'"
        raise CommandError(f"Postgres needs its driver. Install it with: pip install {packages}") from None
    try:
        with psycopg.connect(source, connect_timeout=10, prepare_threshold=None) as database:
            database.read_only = True
            threads: dict[str, int] = dict(database.execute(_THREADS).fetchall())
            yield Checkpoints(PostgresSaver(database, serde=serde), threads)  # type: ignore[arg-type]
    except psycopg.errors.UndefinedTable:
        raise CommandError("That database has no LangGraph checkpoints. Check its name and search_path.") from None
    except psycopg.Error as error:
        # A URL that cannot be parsed comes back whole in the error, password and all.
        cause = "the URL is malformed" if source in str(error) else str(error).partition("\n")[0]
        raise CommandError(f"Postgres failed: {cause}. Check the URL, and that the server is running.") from None
