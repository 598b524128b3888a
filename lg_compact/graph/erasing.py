"""Erases a text from a thread: from its checkpoints, its cached summaries and this process's memory.

A summary may say a thing in other words, so what was made from the text goes too, whether or not it quotes it. Those
things go first. The text itself goes last, so that a second run still finds it after an interruption.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_store

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger, Summary
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.engine.drivers import arun, run
from lg_compact.engine.engine import IN_PROCESS, Engine, forget_shared_texts
from lg_compact.graph.checkpoint_history import History
from lg_compact.graph.checkpoint_rows import rows_of
from lg_compact.graph.state import HOOK_KEY, MESSAGES_KEY, compacted_keys, ledger_key
from lg_compact.graph.state_scrubbing import StateScrubber, map_ledgers, without_summaries
from lg_compact.graph.threads import Graph, StoredThread, check_finished, check_stored, load_thread, snapshot_of
from lg_compact.summaries.cache import Cache
from lg_compact.summaries.stores import GraphStore

_SHORTEST_TEXT = 3


@dataclass(frozen=True)
class Erased:
    """What `erase` did. `str()` gives it in words, with anything that is left to do."""

    messages: int
    """How many of the thread's current messages held the text."""
    ledger: int
    """How many summaries, corrections, pins and notes were deleted from its current ledger."""
    cache: int
    """How many of the thread's cached summaries were deleted."""
    search: int
    """How many passages of this process's search tables held the text."""
    other_keys: tuple[str, ...]
    """Keys of the state that still hold the text: in an id, a field's name, or an object that cannot be copied."""
    cache_errors: tuple[str, ...]
    """The error of each summary cache in this process that could not be cleared."""
    dropped_checkpoints: int = 0
    """How many older checkpoints were deleted, because this checkpointer cannot have them rewritten."""

    def __str__(self) -> str:
        lines = [
            f"Erased from {self.messages:,} messages, {self.ledger:,} parts of the ledger, {self.cache:,} cached "
            f"summaries and {self.search:,} search passages."
        ]
        if self.dropped_checkpoints:
            lines.append(
                f"This checkpointer's history cannot be rewritten, so {self.dropped_checkpoints:,} older checkpoints "
                "were dropped. The thread goes on from its latest state."
            )
        if self.other_keys:
            lines.append(
                f"These keys of the state still hold the text, where it cannot safely be replaced: "
                f"{', '.join(self.other_keys)}. To remove it, delete the thread."
            )
        for error in self.cache_errors:
            lines.append(f"A summary cache failed with {error}. Once it works, call clear_cache() for this thread.")
        return "\n".join(lines)


def erase(graph: Graph, config: RunnableConfig, text: str, *, messages_key: str = MESSAGES_KEY) -> Erased:
    """Replace a text by `[erased]` in every checkpoint of a thread, and delete all that was made from it.

    That covers older checkpoints, subgraphs and your own state keys. LangGraph's checkpointers for memory, SQLite and
    Postgres keep their history. Any other loses the thread's older checkpoints. The next call writes the deleted
    summaries again.

    Call it between runs, in a process that has built the agent. If it is interrupted, call it again.

    ```python
    print(erase(agent, {"configurable": {"thread_id": "42"}}, "4111-1111-1111-1111"))
    ```

    Args:
        graph: The compiled graph, with its checkpointer.
        config: Names the thread.
        text: Matched exactly, and as JSON spells it. A document that holds it is removed whole.
        messages_key: The list whose messages are counted, in a graph that compacts several.

    Raises:
        CompactionError: if the text is shorter than three characters, or the thread is empty or in mid-run.
    """
    return run(_erase_flow(graph, config, text, messages_key))


async def aerase(graph: Graph, config: RunnableConfig, text: str, *, messages_key: str = MESSAGES_KEY) -> Erased:
    """The async twin of `erase`."""
    return await arun(_erase_flow(graph, config, text, messages_key))


@dataclass
class _Findings:
    """Where the text and the thread's scopes were found, gathered from all of its checkpoints."""

    scrubber: StateScrubber
    has_text: bool = False
    in_pin_or_correction: bool = False
    scopes: set[str] = field(default_factory=set)

    def visit(self, values: dict[str, Any]) -> dict[str, Any]:
        """Record what these values hold, and return them unchanged."""
        self.has_text = self.has_text or self.scrubber.state(values) is not values
        return map_ledgers(values, self._visit_ledger)

    def _visit_ledger(self, ledger: StoredLedger) -> StoredLedger:
        """Record a ledger's scope and whether it holds the text, and return it unchanged."""
        self.has_text = self.has_text or self.scrubber.finds_in_ledger(ledger)
        self.in_pin_or_correction |= self.scrubber.finds_in_ledger(ledger, "pins", "corrections")
        if ledger.get("scope") is not None:
            self.scopes.add(ledger["scope"])
        return ledger


def _erase_flow(graph: Graph, config: RunnableConfig, text: str, messages_key: str) -> Flow[Erased]:
    """Run `erase`: find the text, clear the caches, rewrite the checkpoints, and report what was done.

    Raises `CompactionError` if the text is too short, or the thread is empty or in mid-run.
    """
    if len(text.strip()) < _SHORTEST_TEXT:
        raise CompactionError(f"The text to erase must have at least {_SHORTEST_TEXT} characters.")
    check_stored(graph, config)
    config = _without_checkpoint_keys(config)
    thread_id = config["configurable"]["thread_id"]
    rows = rows_of(cast(BaseCheckpointSaver[Any], graph.checkpointer), thread_id)
    history = History(graph, thread_id)
    if not rows:
        yield from history.finish_move()
    thread = yield from load_thread(graph, config, messages_key)
    check_finished(thread.snapshot)

    scrubber = StateScrubber(text, graph.channels)
    findings = _Findings(scrubber)
    yield from rows.rewrite(findings.visit) if rows else history.read(findings.visit)
    caches = _CacheCleaner(thread, findings)
    caches.clear()

    dropped = 0
    if findings.has_text:
        kept = yield from _unaffected_entries(thread, findings)
        if rows:
            yield from rows.rewrite(lambda values: without_summaries(values, kept))
            yield from rows.rewrite(lambda values: scrubber.state(values, kept))
        else:
            dropped = yield from history.keep_latest(
                lambda values: scrubber.state(without_summaries(values, kept), kept)
            )
    if rows:
        yield from rows.flush()
    forget_shared_texts()

    before, after = thread.snapshot.values, (yield from snapshot_of(graph, config)).values
    key = ledger_key(messages_key)
    return Erased(
        messages=sum(scrubber.message(message) is not message for message in thread.messages),
        ledger=_count_parts(before.get(key) or {}) - _count_parts(after.get(key) or {}),
        cache=caches.deleted,
        search=caches.passages,
        other_keys=tuple(name for name, value in after.items() if scrubber.is_left_in(name, value)),
        cache_errors=tuple(caches.errors),
        dropped_checkpoints=dropped,
    )


def _without_checkpoint_keys(config: RunnableConfig) -> RunnableConfig:
    """Return the config without its checkpoint id and namespace, so that it names the thread's latest state."""
    named = {key: value for key, value in config["configurable"].items() if not key.startswith("checkpoint_")}
    return {**config, "configurable": named}


def _unaffected_entries(thread: StoredThread, findings: _Findings) -> Flow[list[dict[str, Any]]]:
    """Return the current summaries and corrections, as stored, that cannot have been made from the text."""
    scrubber, values = findings.scrubber, thread.snapshot.values
    lists = [key for key in {MESSAGES_KEY, *compacted_keys(values)} if values.get(key) and values.get(ledger_key(key))]
    ours = {HOOK_KEY, thread.messages_key, *lists, *map(ledger_key, lists)}
    # A summarizer may be shown pins, corrections, commands and the app's state. No summary records which it saw.
    others = {key: value for key, value in values.items() if key not in ours}
    was_shown = findings.in_pin_or_correction or scrubber.state(others) is not others
    kept: list[dict[str, Any]] = []
    for key in lists:
        listed = yield from load_thread(thread.graph, thread.config, key)
        stored, is_clean = values[ledger_key(key)], _make_is_clean(listed, scrubber)
        kept += filter(is_clean, stored.get("corrections", ()))
        if not was_shown and not scrubber.finds(_command_texts(listed)):
            # The entries after a deleted one may have been told of it through the state.
            kept += takewhile(is_clean, stored.get("summaries", ()))
    return kept


def _make_is_clean(thread: StoredThread, scrubber: StateScrubber) -> Callable[[dict[str, Any]], bool]:
    """Return a test of whether an entry, and every message that its writer saw, is free of the text."""
    transcript = Transcript.of(list(map(scrubber.message, thread.messages)))

    def is_clean(stored: dict[str, Any]) -> bool:
        """Tell whether a stored summary neither holds the text nor was made from a message that does.

        One from ledger version 1, which did not record what its writer saw, never counts as clean.
        """
        summary = Summary.model_validate(stored)
        if summary.saw is None:  # version 1 does not say what its summarizer saw
            return False
        return bool(summary.find(transcript, transcript.start)) and not scrubber.finds(stored)

    return is_clean


def _command_texts(thread: StoredThread) -> list[str]:
    """Return the text of the thread's slash commands and their answers."""
    spoken = set(thread.transcript.sources)
    return [text_of(message) for index, message in enumerate(thread.messages) if index not in spoken]


def _count_parts(ledger: StoredLedger) -> int:
    """Count a ledger's summaries, corrections, pins and notes."""
    entries = sum(len(ledger.get(key, ())) for key in ("summaries", "corrections", "pins"))
    return entries + bool(ledger.get("notes", {}).get("text"))


class _CacheCleaner:
    """Clears one thread from every engine of the process, because a graph does not tell which is its own."""

    def __init__(self, thread: StoredThread, findings: _Findings) -> None:
        self._thread, self._findings = thread, findings
        self._thread_id = str(thread.config["configurable"]["thread_id"])
        self.deleted = self.passages = 0
        self.errors: list[str] = []

    def clear(self) -> None:
        """Clear the thread from each engine's caches if it holds the text, and collect their errors."""
        for engine in Engine.all():
            try:
                for scope in self._scopes_in(engine):
                    if self._findings.has_text:
                        self._forget(engine, scope)
                    self._delete(IN_PROCESS, scope)
                    self._delete(self._cache_of(engine), scope)
            except Exception as error:  # it may be another agent's, and must not leave the text in all the rest
                self.errors.append(repr(error))

    def _scopes_in(self, engine: Engine) -> set[str]:
        """Return the scopes that the thread's ledgers name, or else the one that this engine would give it.

        If `cache_scope` raises `KeyError` there are none, unless the engine has cached this thread: then it is raised.
        """
        try:
            return self._findings.scopes or {engine.scope_of(self._config_of_last_run())}
        except KeyError:
            if self._cache_of(engine).entries(thread_id=self._thread_id):
                raise
            return set()

    def _forget(self, engine: Engine, scope: str) -> None:
        """Drop the thread's in-process caches, and count the search passages that held the text.

        The cache that the scope's runs with no thread id share is dropped too.
        """
        for remembered in engine.forget(scope=scope, thread_id=self._thread_id):
            self.passages += remembered.searcher.count_passages_with(self._findings.scrubber.text)
        engine.forget(scope=scope, thread_id="")  # `Compactor.recall` may have been given the thread without its id

    def _delete(self, cache: Cache, scope: str) -> None:
        """Delete the thread's cached summaries, if the thread or any of them holds the text."""
        texts = [entry.text for entry in cache.entries(thread_id=self._thread_id, scope=scope)]
        if self._findings.has_text or self._findings.scrubber.finds(texts):
            self.deleted += cache.clear(thread_id=self._thread_id, scope=scope)

    def _cache_of(self, engine: Engine) -> Cache:
        """Return the engine's cache, bound to the graph's store if that is where it lives."""
        if engine.settings.cache is not get_store:
            return engine.cache
        store = self._thread.graph.store
        return engine.cache.with_store(GraphStore(store) if store else engine.cache.fallback)

    def _config_of_last_run(self) -> RunnableConfig:
        """Return the caller's config, completed from the checkpoint's metadata, since `cache_scope` may need more."""
        config, recorded = self._thread.config, dict(self._thread.snapshot.metadata or {})
        metadata = recorded | config.get("metadata", {})
        return {**config, "configurable": recorded | config["configurable"], "metadata": metadata}
