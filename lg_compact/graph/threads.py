"""Reading and writing a stored thread from outside its runs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow, wait_on
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.graph.state import ledger_key

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class StoredThread:
    graph: Graph
    config: RunnableConfig
    messages_key: str
    values: dict[str, Any]
    messages: list[BaseMessage]
    """As stored, with slash commands and their answers."""
    transcript: Transcript
    ledger: Ledger

    def save(self, ledger: Ledger, **other_values: Any) -> Flow[None]:
        """Write a new checkpoint."""
        values = {ledger_key(self.messages_key): ledger.dump(), **other_values}
        yield from update_state(self.graph, self.config, values)


def load_thread(graph: Graph, config: RunnableConfig, messages_key: str) -> Flow[StoredThread]:
    values = yield from state_of(graph, config)
    if not values.get(messages_key):
        raise CompactionError(f"The thread {thread_id_in(config)!r} holds nothing under `{messages_key}`.")
    if ledger_key(messages_key) not in graph.channels:
        raise CompactionError(f"This graph keeps no ledger for `{messages_key}`. Pass the graph that is compacted.")
    messages = convert_to_messages(values[messages_key])
    ledger = Ledger.load(values.get(ledger_key(messages_key)))
    return StoredThread(graph, config, messages_key, values, messages, Transcript.of(messages), ledger)


def state_of(graph: Graph, config: RunnableConfig) -> Flow[dict[str, Any]]:
    if not graph.checkpointer or not thread_id_in(config):
        raise CompactionError(
            'A stored thread needs a checkpointer, and {"configurable": {"thread_id": ...}} as config.'
        )
    snapshot = yield from wait_on(partial(graph.get_state, config), partial(graph.aget_state, config))
    return dict(snapshot.values or {})


def update_state(
    graph: Graph, config: RunnableConfig, values: dict[str, Any], as_node: str | None = None
) -> Flow[None]:
    arguments = (config, values, as_node)
    yield from wait_on(partial(graph.update_state, *arguments), partial(graph.aupdate_state, *arguments))


def thread_id_in(config: RunnableConfig) -> str:
    return str(config.get("configurable", {}).get("thread_id", ""))
