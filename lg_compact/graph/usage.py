"""Reads a stored thread's meter and bill, without a model call and without adding a message."""

from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig

from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.tokens.bill import Bill
from lg_compact.core.usage import Usage
from lg_compact.engine.drivers import arun, run
from lg_compact.graph.state import MESSAGES_KEY, ledger_key
from lg_compact.graph.threads import Graph, check_holds_ledger, snapshot_of


@dataclass(frozen=True)
class ThreadUsage:
    """How full a thread's window is, and what the thread has cost."""

    meter: Usage | None
    """The size of the last request. None before the first call, and from `erase` until the next."""
    bill: Bill
    """Every call so far, the summarizer's included."""


def read_usage(graph: Graph, config: RunnableConfig, *, messages_key: str = MESSAGES_KEY) -> ThreadUsage:
    """Return the meter and the bill of a stored thread, such as for a page that has been reloaded.

    ```python
    usage = read_usage(agent, {"configurable": {"thread_id": "42"}})
    print(f"{usage.meter.share:.0%} full" if usage.meter else "New", usage.bill)
    ```

    Args:
        graph: The compiled graph, with its checkpointer.
        config: Names the thread, which may be new, running or interrupted.
        messages_key: The list of messages, in a graph that compacts several.

    Raises:
        CompactionError: if the graph has no checkpointer, or keeps no ledger in its state.
    """
    return run(_read_usage_flow(graph, config, messages_key))


async def aread_usage(graph: Graph, config: RunnableConfig, *, messages_key: str = MESSAGES_KEY) -> ThreadUsage:
    """The async twin of `read_usage`."""
    return await arun(_read_usage_flow(graph, config, messages_key))


def _read_usage_flow(graph: Graph, config: RunnableConfig, messages_key: str) -> Flow[ThreadUsage]:
    """Load a stored thread's ledger, and return its last request's size and its bill.

    Raises `CompactionError` if the graph has no checkpointer, or its ledger is unreadable or has no key in the state.
    """
    snapshot = yield from snapshot_of(graph, config)
    check_holds_ledger(graph, snapshot, messages_key)
    ledger = Ledger.load(snapshot.values.get(ledger_key(messages_key)))
    return ThreadUsage(ledger.last_call.usage if ledger.last_call else None, ledger.bill)
