"""Reads and corrects a stored thread's memory, and starts another thread from it."""

from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.corrections import STATE, corrected
from lg_compact.core.view import log_of, memory_of
from lg_compact.engine.drivers import arun, run
from lg_compact.engine.request import thread_id_in
from lg_compact.graph.state import MESSAGES_KEY
from lg_compact.graph.threads import Graph, check_holds_ledger, load_thread, snapshot_of, write_state


@dataclass(frozen=True)
class Memory:
    """The block that replaces a thread's hidden messages in its view, as `read_memory` returns it."""

    summaries: dict[str, str]
    """The log, oldest first, by the ref of the messages that each entry stands for. Corrections are among them."""
    state: str
    """How things stood at the last compaction, if the summarizer said."""
    text: str
    """The whole block, as the model is sent it."""


def read_memory(graph: Graph, config: RunnableConfig, *, messages_key: str = MESSAGES_KEY) -> Memory:
    """Return the summaries and the memory block of a stored thread.

    ```python
    print(read_memory(agent, {"configurable": {"thread_id": "42"}}).text)
    ```

    Args:
        graph: The compiled graph, with its checkpointer.
        config: Names the thread.
        messages_key: The list of messages, in a graph that compacts several.

    Raises:
        CompactionError: if the graph has no checkpointer or keeps no ledger in its state, or the thread is empty.
    """
    return run(_read_memory_flow(graph, config, messages_key))


async def aread_memory(graph: Graph, config: RunnableConfig, *, messages_key: str = MESSAGES_KEY) -> Memory:
    """The async twin of `read_memory`."""
    return await arun(_read_memory_flow(graph, config, messages_key))


def correct_memory(
    graph: Graph, config: RunnableConfig, ref: str, text: str, *, messages_key: str = MESSAGES_KEY
) -> Memory:
    """Replace one summary, and return the memory as it then is.

    ```python
    ref = next(iter(read_memory(agent, config).summaries))
    correct_memory(agent, config, ref, "The order was cancelled, not refunded.")
    ```

    Args:
        graph: The compiled graph, with its checkpointer.
        config: Names the thread.
        ref: A key of `Memory.summaries`. The text then stays word for word through every later compaction, until it
            is corrected again or its messages change. With `"state"` it replaces the state, which the summarizer
            goes on from.
        text: What the model should read instead.
        messages_key: The list of messages, in a graph that compacts several.

    Raises:
        CompactionError: if the thread has no such summary, or the corrections would crowd its window.
    """
    return run(_correct_memory_flow(graph, config, ref, text, messages_key))


async def acorrect_memory(
    graph: Graph, config: RunnableConfig, ref: str, text: str, *, messages_key: str = MESSAGES_KEY
) -> Memory:
    """The async twin of `correct_memory`."""
    return await arun(_correct_memory_flow(graph, config, ref, text, messages_key))


def carry_over(graph: Graph, old: RunnableConfig, new: RunnableConfig) -> None:
    """Start the thread `new` where `old` stands: with its memory and corrections, and with no new summary.

    The originals go along, so that `recall` finds them. Older checkpoints do not, and `old` is left as it is.

    ```python
    carry_over(agent, {"configurable": {"thread_id": "42"}}, {"configurable": {"thread_id": "43"}})
    ```

    Args:
        graph: The compiled graph, with its checkpointer.
        old: Names the thread to copy.
        new: Names the thread to start.

    Raises:
        CompactionError: if `old` is empty or in mid-run, or `new` is not empty.
    """
    run(_carry_over_flow(graph, old, new))


async def acarry_over(graph: Graph, old: RunnableConfig, new: RunnableConfig) -> None:
    """The async twin of `carry_over`."""
    await arun(_carry_over_flow(graph, old, new))


def _read_memory_flow(graph: Graph, config: RunnableConfig, messages_key: str) -> Flow[Memory]:
    """Load a stored thread, and return its memory. Raises `CompactionError` if it is empty or keeps no ledger."""
    thread = yield from load_thread(graph, config, messages_key)
    check_holds_ledger(graph, thread.snapshot, messages_key)
    return _build_memory(thread.transcript, thread.ledger)


def _correct_memory_flow(graph: Graph, config: RunnableConfig, ref: str, text: str, messages_key: str) -> Flow[Memory]:
    """Replace the summary `ref` of a stored thread with `text`, save the ledger, and return the new memory.

    Raises `CompactionError` if there is no such summary, the text would crowd the window, or a run is under way.
    """
    thread = yield from load_thread(graph, config, messages_key)
    check_holds_ledger(graph, thread.snapshot, messages_key)
    known = [*_build_memory(thread.transcript, thread.ledger).summaries]
    if not known:
        raise CompactionError(f"The thread {thread_id_in(config)!r} has no summary yet.")
    if ref not in (*known, STATE):
        raise CompactionError(f"This thread has no summary {ref!r}. It has {', '.join(known)} and {STATE}.")
    ledger = corrected(thread.transcript, thread.ledger, ref, text)
    yield from thread.save(ledger)
    return _build_memory(thread.transcript, ledger)


def _carry_over_flow(graph: Graph, old: RunnableConfig, new: RunnableConfig) -> Flow[None]:
    """Copy the latest state of the thread `old` to the empty thread `new`.

    Raises `CompactionError` if `old` is empty or in mid-run, or `new` is not empty.
    """
    source = yield from snapshot_of(graph, old)
    target = yield from snapshot_of(graph, new)
    if not source.metadata:
        raise CompactionError(f"The thread {thread_id_in(old)!r} is empty.")
    if target.metadata:
        raise CompactionError(f"The thread {thread_id_in(new)!r} has begun already. Name a new one.")
    yield from write_state(graph, new, source.values, like=source)


def _build_memory(transcript: Transcript, ledger: Ledger) -> Memory:
    """Return the summaries, the state and the rendered block that a ledger gives for this transcript."""
    placed = ledger.placed(transcript)
    summaries = {transcript.span_ref(span): summary.text for span, summary in log_of(transcript, ledger, placed)}
    state = next((summary.state for _, summary in reversed(placed) if summary.state), "")
    return Memory(summaries, state, memory_of(transcript, ledger, placed))
