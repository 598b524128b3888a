"""Taking a text out of a thread: its messages, its ledger, the summary cache and the search tables.

A summary may say a thing in other words, so what is made from the text goes too, whether or not it quotes it.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.config import get_store
from langgraph.types import Overwrite

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, Notes, Summary
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.engine.assembly import cache_for
from lg_compact.engine.drivers import arun, run
from lg_compact.engine.engine import Engine, forget_shared_texts
from lg_compact.engine.request import thread_id_in
from lg_compact.graph.sharing import IN_PROCESS
from lg_compact.graph.state import MESSAGES_KEY, ledger_key
from lg_compact.graph.threads import Graph, StoredThread, load_thread
from lg_compact.recall.scrubbing import Scrubber
from lg_compact.recall.search import Searcher
from lg_compact.summaries.stores import GraphStore, Store

_SHORTEST_TEXT = 3


@dataclass(frozen=True)
class Erased:
    """What `erase` did. `str()` gives it in words, with what is left to do."""

    messages: int
    """Those that held the text."""
    ledger: int
    """Summaries, notes and recalled passages that held it or were made from it."""
    cache: int
    """Cached summaries: all of this thread's, and any other in its scope that held the text."""
    search: int
    """Passages of this process's search tables that held it."""
    other_keys: tuple[str, ...]
    """Keys of the state that still hold it. The application's own are not changed, nor are ids."""
    cache_errors: tuple[str, ...]
    """One for each summary cache of this process that could not be searched, and so may still hold it."""

    def __str__(self) -> str:
        lines = [
            f"Erased from {self.messages:,} messages, {self.ledger:,} parts of the ledger, {self.cache:,} cached "
            f"summaries and {self.search:,} search passages.",
            "The thread's older checkpoints still hold the text. To be rid of them, carry_over() the thread to a new "
            "id, and call the checkpointer's delete_thread() on the old one.",
        ]
        if self.other_keys:
            lines.append(
                f"These keys of the state still hold it too: {', '.join(self.other_keys)}. Those in `keep_state` "
                "are sent to the model."
            )
        for error in self.cache_errors:
            lines.append(f"A summary cache failed with {error}. Once it works, call clear_cache() for this thread.")
        return "\n".join(lines)


def erase(graph: Graph, config: RunnableConfig, text: str, *, messages_key: str = MESSAGES_KEY) -> Erased:
    """Replace a text by `[erased]` in a thread's messages, and delete all that was made from it.

    The next call writes the deleted summaries again. Older checkpoints are not changed: see `Erased`. Call it between
    runs, in a process that has built the agent, since that is how it knows the cache.

    Args:
        graph: The compiled graph, with its checkpointer.
        config: Names the thread.
        text: Matched exactly, and as JSON spells it. A document that holds it is removed whole.
        messages_key: The list of messages, in a graph that compacts several.
    """
    return run(_erase(graph, config, text, messages_key))


async def aerase(graph: Graph, config: RunnableConfig, text: str, *, messages_key: str = MESSAGES_KEY) -> Erased:
    """The async twin of `erase`."""
    return await arun(_erase(graph, config, text, messages_key))


def _erase(graph: Graph, config: RunnableConfig, text: str, messages_key: str) -> Flow[Erased]:
    if len(text.strip()) < _SHORTEST_TEXT:
        raise CompactionError(f"The text to erase must have at least {_SHORTEST_TEXT} characters.")
    thread = yield from load_thread(graph, config, messages_key)
    scrubber = Scrubber(text)
    messages = list(map(scrubber.message, thread.messages))
    changed = sum(new is not old for new, old in zip(messages, thread.messages, strict=True))
    ledger, parts = _without(scrubber, thread, Transcript.of(messages))
    if changed:
        replaces = isinstance(graph.channels[messages_key], LastValue)
        yield from thread.save(ledger, **{messages_key: messages if replaces else Overwrite(messages)})
    elif parts:
        yield from thread.save(ledger)

    cached = passages = 0
    if changed:
        cached += IN_PROCESS.clear(thread_id=thread_id_in(config))
    errors = []
    for engine in Engine.all():
        try:
            cached += _erase_cached(engine, thread, scrubber, is_affected=bool(changed or parts))
        except Exception as error:  # it may be another agent's, and must not leave the text in all the rest
            errors.append(repr(error))
    for searcher in Searcher.all():
        passages += searcher.forget(text)
        searcher.transcripts.clear(thread_id_in(config))
    forget_shared_texts()
    left = {**thread.snapshot.values, messages_key: list(map(dict, messages)), ledger_key(messages_key): None}
    others = tuple(key for key, value in left.items() if scrubber.finds(value))
    return Erased(changed, parts, cached, passages, others, tuple(errors))


def _without(scrubber: Scrubber, thread: StoredThread, transcript: Transcript) -> tuple[Ledger, int]:
    """The ledger for the changed transcript, and how many of its parts were deleted."""
    old = thread.ledger
    spoken = set(thread.transcript.sources)
    commands = [message for index, message in enumerate(thread.messages) if index not in spoken]
    # A summarizer is also shown these, and no summary records which of them it saw.
    was_shown = scrubber.finds([[*map(text_of, commands)], old.pins, [each.text for each in old.corrections]])
    if transcript.fingerprints == thread.transcript.fingerprints and not (was_shown or scrubber.finds(old.dump())):
        return old, 0

    def is_clean(summary: Summary) -> bool:
        if summary.saw is None:  # version 1 does not say what its summarizer saw
            return False
        return bool(summary.find(transcript, transcript.start)) and not scrubber.finds(summary.model_dump())

    # The entries after a deleted one may have been told of it through the state.
    summaries = () if was_shown else tuple(takewhile(is_clean, old.summaries))
    ledger = old.but(
        summaries=summaries,
        corrections=tuple(filter(is_clean, old.corrections)),
        pins=tuple(pin for pin in old.pins if not scrubber.finds(pin)),
        notes=Notes(),
        edits={ref: edit.but(recalled="") for ref, edit in old.edits.items() if ref in transcript.positions},
        last_call=None,
    )
    return ledger, _count_parts(old) - _count_parts(ledger)


def _count_parts(ledger: Ledger) -> int:
    """How many texts the ledger holds."""
    texts = [ledger.notes.text, *(edit.recalled for edit in ledger.edits.values())]
    return len(ledger.summaries) + len(ledger.corrections) + len(ledger.pins) + sum(map(bool, texts))


def _erase_cached(engine: Engine, thread: StoredThread, scrubber: Scrubber, *, is_affected: bool) -> int:
    scopes = set()
    with suppress(KeyError):  # `cache_scope` may ask for what only a run's config has
        scopes.add(cache_for(engine, thread.config, lambda _: None).scope)
    stores: list[Store] = [engine.cache.fallback]
    if engine.settings.cache is not get_store:
        stores.append(engine.cache.store)
    elif thread.graph.store:
        stores.append(GraphStore(thread.graph.store))
    deleted = 0
    for store in stores:
        own = store.entries(thread=thread_id_in(thread.config))
        entries = set(own if is_affected else ())
        for scope in scopes | {entry.scope for entry in own}:
            entries.update(entry for entry in store.entries(scope=scope) if scrubber.finds(entry.text))
        store.delete(list(entries))
        deleted += len(entries)
    return deleted
