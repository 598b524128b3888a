"""Read a thread from any app's checkpointer, without its graph. Connections opened here cannot write."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, PendingWrite
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import brief
from lg_compact.core.history.cache import TranscriptCache
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.view import view
from lg_compact.graph.langgraph_internals import stores_deltas, with_checkpointer
from lg_compact.graph.state import LEDGER_KEY, DeltaState

_THREADS = (
    "select thread_id, count(*) from checkpoints where checkpoint_ns = '' "
    "group by thread_id order by max(checkpoint_id) desc"
)
_PARENTS = (
    "select checkpoint_ns, checkpoint_id, parent_checkpoint_id from checkpoints where thread_id = {} "
    "order by checkpoint_id"
)
_KEYS = ("messages", LEDGER_KEY)


class ThreadState:
    """A thread at one checkpoint."""

    def __init__(self, values: Mapping[str, Any], transcripts: TranscriptCache) -> None:
        stored = values.get(LEDGER_KEY) or {}
        self.ledger = Ledger.load(stored)
        self.version: int | None = stored.get("version")
        """The format that the ledger was stored in."""
        self._messages = convert_to_messages(values.get("messages", []))
        self._transcripts = transcripts

    @cached_property
    def transcript(self) -> Transcript:
        """The thread's messages, with the refs that its ledger knows them by."""
        return self.ledger.as_known(self._transcripts.read(self._messages))

    @property
    def view(self) -> list[BaseMessage]:
        """The messages that a model would be sent at this checkpoint."""
        return view(self.transcript, self.ledger)


@dataclass(frozen=True)
class Checkpoints:
    """An open checkpointer, with an index of its threads."""

    saver: BaseCheckpointSaver[Any]
    threads: dict[str, int]
    """How many checkpoints each has, the newest thread first."""
    parents: Callable[[str], Sequence[tuple[str, str, str | None]]]
    """A thread's checkpoints, oldest first: the namespace, the id and the parent's id of each."""
    subgraph: str = ""
    """The one that is read. Empty for the graph itself."""

    def subgraphs(self, thread_id: str) -> list[str]:
        """Return the paths of the subgraphs that have checkpoints in this thread."""
        return sorted({_subgraph_of(namespace) for namespace, _, _ in self.parents(thread_id) if namespace})

    def lineages(self, thread_id: str) -> dict[str, list[str]]:
        """Return, by namespace, the newest checkpoint and its ancestors, oldest first. Abandoned branches are left out.

        A subgraph without a checkpointer of its own has a namespace for each visit.
        """
        by_namespace: dict[str, dict[str, str | None]] = defaultdict(dict)
        for namespace, checkpoint_id, parent in self.parents(thread_id):
            if _subgraph_of(namespace) == self.subgraph:
                by_namespace[namespace][checkpoint_id] = parent
        return {namespace: _lineage(parents) for namespace, parents in by_namespace.items()}


def _subgraph_of(namespace: str) -> str:
    """Return a namespace's path of nodes: `team:<task id>|writer:<task id>` gives `team/writer`."""
    return "/".join(level.partition(":")[0] for level in namespace.split("|"))


def _lineage(parents: dict[str, str | None]) -> list[str]:
    """Return the ids of the newest checkpoint and its ancestors, oldest first. They are removed from `parents`."""
    lineage = []
    checkpoint_id = next(reversed(parents), None)
    while checkpoint_id in parents:
        lineage.append(checkpoint_id)
        checkpoint_id = parents.pop(checkpoint_id)
    return lineage[::-1]


def read_thread(saver: BaseCheckpointSaver[Any], thread_id: str, namespace: str = "") -> ThreadState:
    """Read the thread at its newest checkpoint. Raise `CommandError` if it cannot be decoded."""
    config: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}
    with _explaining_read_errors(thread_id):
        state = _reader_graph(saver).get_state(with_checkpointer(config, saver))
        return ThreadState(state.values, TranscriptCache())


def read_history(
    saver: BaseCheckpointSaver[Any], thread_id: str, namespace: str, lineage: list[str]
) -> Iterator[ThreadState]:
    """Yield the thread at each of these checkpoints, up to a deleted one. Raise `CommandError` if one is unreadable.

    For a delta channel, `get_state` would replay all the writes since the last snapshot, at every checkpoint. Going
    forward, each write is applied once.
    """
    reader, transcripts = _reader_graph(saver), TranscriptCache()
    values: dict[str, Any] = {}
    writes: list[PendingWrite] = []
    with _explaining_read_errors(thread_id):
        for checkpoint_id in lineage:
            config: RunnableConfig = {
                "configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
            }
            saved = saver.get_tuple(config)
            if saved is None:  # deleted meanwhile
                return
            for key in _KEYS:
                stored = saved.checkpoint["channel_values"].get(key)
                if stored is None and not stores_deltas(reader.channels[key]):
                    continue
                if stored is None:
                    channel = cast(Any, reader.channels[key]).from_checkpoint(values.get(key))
                    channel.replay_writes([write for write in writes if write[1] == key])
                    values[key] = channel.get()
                elif isinstance(stored, list | dict):
                    values[key] = stored
                else:  # a snapshot, in a form that is LangGraph's own
                    values[key] = reader.get_state(with_checkpointer(config, saver)).values[key]
            writes = saved.pending_writes or []
            yield ThreadState(values, transcripts)


def _reader_graph(saver: BaseCheckpointSaver[Any]) -> Pregel[Any, Any, Any, Any]:
    """Return a graph whose only use is to load the messages and the ledger from a checkpoint."""
    # Delta channels also load a plain value, so this one schema reads threads of either kind.
    return StateGraph(DeltaState).add_node("idle", lambda state: None).add_edge(START, "idle").compile(saver)


@contextmanager
def _explaining_read_errors(thread_id: str) -> Iterator[None]:
    """Turn a failure to decode a thread's checkpoint into a `CommandError`."""
    try:
        yield
    except (ValueError, NotImplementedError, TypeError) as error:
        raise CommandError(
            f"Thread {thread_id!r} cannot be read: {brief(error, 80).rstrip('.')}. "
            "It must hold LangChain messages under `messages`, stored by LangGraph's default serializer."
        ) from None


@contextmanager
def open_checkpoints(source: str) -> Iterator[Checkpoints]:
    """Open a SQLite file or a `postgresql://` URL for reading, or raise `CommandError`."""
    # No class that a checkpoint names is imported, beyond LangGraph's own safe list.
    try:
        serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    except TypeError:
        raise CommandError("Reading a checkpointer safely needs langgraph-checkpoint 4.0.1 or later.") from None
    opened = _open_postgres if source.startswith(("postgres://", "postgresql://")) else _open_sqlite
    with opened(source, serde) as checkpoints:
        yield checkpoints


@contextmanager
def _open_sqlite(source: str, serde: JsonPlusSerializer) -> Iterator[Checkpoints]:
    """Open a SQLite checkpointer read-only, or raise `CommandError`."""
    path = Path(source).expanduser()
    if "://" in source or not path.is_file():
        shown = source.partition("://")[0] + "://…" if "://" in source else source  # a URL may hold a password
        raise CommandError(f"{shown} is not a file. Give the path of a SQLite checkpointer, or a postgresql:// URL.")
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)) as database:
        try:
            threads = dict(database.execute(_THREADS))
        except sqlite3.DatabaseError as error:
            raise CommandError(f"{source} cannot be read as a checkpointer: {error}. Check the path.") from None
        database.set_authorizer(_keep_the_journal_mode)

        def read_parent_rows(thread_id: str) -> list[Any]:
            """Return a row of (namespace, id, parent id) for each of the thread's checkpoints, oldest first."""
            return database.execute(_PARENTS.format("?"), [thread_id]).fetchall()

        yield Checkpoints(SqliteSaver(database, serde=serde), threads, read_parent_rows)


def _keep_the_journal_mode(action: int, name: str | None, *_: object) -> int:
    """Tell SQLite, as its authorizer, to ignore `PRAGMA journal_mode` and allow everything else.

    The saver switches to a write-ahead log, which would fail on a read-only copy that has none.
    """
    return sqlite3.SQLITE_IGNORE if (action, name) == (sqlite3.SQLITE_PRAGMA, "journal_mode") else sqlite3.SQLITE_OK


@contextmanager
def _open_postgres(source: str, serde: JsonPlusSerializer) -> Iterator[Checkpoints]:
    """Open a Postgres checkpointer read-only, or raise `CommandError`."""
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

            def read_parent_rows(thread_id: str) -> list[Any]:
                """Return a row of (namespace, id, parent id) for each of the thread's checkpoints, oldest first."""
                return database.execute(_PARENTS.format("%s"), [thread_id]).fetchall()

            yield Checkpoints(PostgresSaver(database, serde=serde), threads, read_parent_rows)  # type: ignore[arg-type]
    except psycopg.errors.UndefinedTable:
        raise CommandError("That database has no LangGraph checkpoints. Check its name and search_path.") from None
    except psycopg.Error as error:
        # A URL that cannot be parsed comes back whole in the error, password and all.
        cause = "the URL is malformed" if source in str(error) else str(error).partition("\n")[0]
        raise CommandError(f"Postgres failed: {cause}. Check the URL, and that the server is running.") from None
