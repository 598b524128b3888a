"""Reads and writes a stored thread from outside its runs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow, wait_on
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.engine.request import thread_id_in
from lg_compact.graph.state import ledger_key

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class StoredThread:
    """A thread's latest state, with one of its lists of messages and that list's ledger."""

    graph: Graph
    config: RunnableConfig
    messages_key: str
    snapshot: StateSnapshot
    messages: list[BaseMessage]
    """As stored, with slash commands and their answers."""
    transcript: Transcript
    ledger: Ledger

    def save(self, ledger: Ledger) -> Flow[None]:
        """Write a new checkpoint with this ledger. Raises `CompactionError` if the thread is in mid-run."""
        values = {ledger_key(self.messages_key): ledger.dump()}
        yield from write_state(self.graph, self.config, values, like=self.snapshot)


def load_thread(graph: Graph, config: RunnableConfig, messages_key: str) -> Flow[StoredThread]:
    """Load the thread that `config` names. Raise `CompactionError` if it is missing, empty or has a bad ledger."""
    snapshot = yield from snapshot_of(graph, config)
    values = snapshot.values or {}
    if not values.get(messages_key):
        raise CompactionError(f"The thread {thread_id_in(config)!r} holds nothing under `{messages_key}`.")
    messages = convert_to_messages(values[messages_key])
    ledger = Ledger.load(values.get(ledger_key(messages_key)))
    return StoredThread(
        graph, config, messages_key, snapshot, messages, ledger.as_known(Transcript.of(messages)), ledger
    )


def check_stored(graph: Graph, config: RunnableConfig) -> None:
    """Raise `CompactionError` unless the graph stores threads and the config names one."""
    if not graph.checkpointer or not thread_id_in(config):
        raise CompactionError("A stored thread needs a checkpointer, and a config with its `thread_id`.")


def check_holds_ledger(graph: Graph, snapshot: StateSnapshot, messages_key: str) -> None:
    """Raise `CompactionError` if the graph's state has no key for the ledger of these messages."""
    key = ledger_key(messages_key)
    if key not in graph.channels and key not in snapshot.values:
        raise CompactionError(
            f"This graph's state has no `{key}` key, so its checkpoints hold neither memory nor usage. Give it one "
            "with CompactionMiddleware or add_compaction, or collect the events with a hook."
        )


def check_finished(snapshot: StateSnapshot) -> None:
    """Raise `CompactionError` if the thread is running, or is waiting to be resumed."""
    if snapshot.next:
        raise CompactionError(
            f"The thread {thread_id_in(snapshot.config)!r} is in the middle of a run, before "
            f"{', '.join(snapshot.next)}. Resume it first, or end it with "
            "graph.update_state(config, None, as_node=END)."
        )


def snapshot_of(graph: Graph, config: RunnableConfig) -> Flow[StateSnapshot]:
    """Return the graph's state at the checkpoint that `config` names.

    Raises `CompactionError` if the graph has no checkpointer, or the config no thread id.
    """
    check_stored(graph, config)
    return (yield from wait_on(partial(graph.get_state, config), partial(graph.aget_state, config)))


def write_state(graph: Graph, config: RunnableConfig, values: dict[str, Any], like: StateSnapshot) -> Flow[None]:
    """Write `values` to the thread as a checkpoint with no node left to run.

    LangGraph takes an update as the output of a node, here the one that ran last in `like`. Raises
    `CompactionError` if `like` is in mid-run.
    """
    check_finished(like)  # a new checkpoint would drop what the run waits for, and repeat its finished tools
    node = yield from _last_node(graph, like)
    written = yield from _update_state(graph, config, values, node)
    snapshot = yield from snapshot_of(graph, written)
    if snapshot.next:
        yield from _update_state(graph, written, None, END)


def _last_node(graph: Graph, snapshot: StateSnapshot) -> Flow[str]:
    """Return the node that ran last, or any if no checkpoint tells. It is never `START`, which drops private keys."""
    while snapshot.parent_config:
        snapshot = yield from snapshot_of(graph, snapshot.parent_config)
        ran = [name for name in snapshot.next if name != START]
        if ran:
            return ran[0]
    return next(name for name in graph.nodes if name != START)


def _update_state(graph: Graph, config: RunnableConfig, values: object, node: str) -> Flow[RunnableConfig]:
    """Write `values` to the thread as the output of `node`, and return the new checkpoint's config."""
    arguments = (config, values, node)
    return (yield from wait_on(partial(graph.update_state, *arguments), partial(graph.aupdate_state, *arguments)))
