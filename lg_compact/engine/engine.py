"""Owns all that outlives a call: settings, caches, and what has been learned of each model."""

import threading
from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import Any
from weakref import WeakSet

from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.cutting import json_values, texts
from lg_compact.core.errors import CompactionError
from lg_compact.core.events import Event, Origin
from lg_compact.core.flow import Flow
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.notices import Notices
from lg_compact.core.settings import Settings
from lg_compact.engine.reporting import Reporter, Stats
from lg_compact.engine.request import Request, thread_id_in
from lg_compact.engine.thread_caches import ThreadCache, ThreadCaches, ThreadName
from lg_compact.providers.backend import Backend, Backends, resolve_model
from lg_compact.providers.lessons import Lessons
from lg_compact.recall import documents
from lg_compact.summaries.background import Background
from lg_compact.summaries.cache import Cache
from lg_compact.summaries.prompts import BUILT_IN, Prompt
from lg_compact.summaries.stores import MemoryStore, open_store

IN_PROCESS = Cache(MemoryStore(), ttl_seconds=None)
"""Holds the ledgers that no state keeps, for every engine that has no `cache` setting."""

_engines: "WeakSet[Engine]" = WeakSet()
_lock = threading.Lock()


class Engine:
    """The settings and caches that one entry point shares between all of its threads."""

    def __init__(self, settings: Settings, *, serves_tools: bool = False) -> None:
        self.settings = settings
        self.serves_tools = serves_tools
        """Whether it only serves `context_tools`, which know no scopes."""
        self.backends = Backends(settings.window, settings.counter, settings.chars_per_token)
        self.prompt = BUILT_IN.get(settings.summary_prompt) or Prompt(settings.summary_prompt)
        self.threads = ThreadCaches(settings.embeddings)
        self.cache = Cache(open_store(settings.cache), settings.cache_ttl_seconds, settings.background)
        self.background = Background(settings.concurrency)
        self.reporter = Reporter(settings.hooks)
        self.notices = Notices()
        self.summarizer: Runnable[Any, Any] | None = None
        """A summarizer apart from the agent's model."""
        given = settings.summarizer
        if given != "digest":
            self.summarizer = resolve_model(given) if isinstance(given, str) else given
        self.agent_backends: WeakSet[Backend] = WeakSet()
        """The models that were seen to answer a thread, and so are those that a lone `window` describes."""
        self.backends_with_window = lru_cache(8)(partial(Backends, chars_per_token=settings.chars_per_token))
        """Makes backends with an assumed window. Used when the summarizer's window is unknown."""
        with _lock:
            _engines.add(self)

    @staticmethod
    def all() -> list["Engine"]:
        """Return every live engine of this process. `erase` needs them all, since a graph does not expose its own."""
        with _lock:
            return list(_engines)

    def thread(self, config: RunnableConfig) -> ThreadCache:
        """Return the in-process cache of the run's thread: its message hashes, search table and lessons."""
        return self.threads.of(ThreadName(self.scope_of(config), thread_id_in(config)))

    def lessons(self, request: Request, backend: Backend) -> Lessons:
        """Return what the request's thread has learned about a model."""
        return self.thread(request.config).lessons(backend, request.thread_key)

    def emit(self, request: Request, event: Event) -> Flow[None]:
        """Report an event of this request's thread."""
        origin = Origin(thread_id=request.thread_id, scope=self.scope_of(request.config))
        return self.reporter.emit(request.stream, origin, event)

    def warn_once(self, request: Request, topic: str, code: str, message: str) -> Flow[None]:
        """Emit a warning about the app's set-up, once for each topic over all threads."""
        self.notices.add(topic, message, code)
        for event in self.notices.take():
            yield from self.emit(request, event)

    def forget(self, *, scope: str | None, thread_id: str | None) -> list[ThreadCache]:
        """Drop the in-process caches of a thread or a scope, here and in `context_tools`, and return them.

        None matches any. The tools know no scopes, so theirs are dropped by `thread_id` alone.
        """
        dropped = self.threads.drop(scope=scope, thread_id=thread_id)
        for tools in filter(attrgetter("serves_tools"), Engine.all()):
            dropped += tools.threads.drop(thread_id=thread_id)
        return dropped

    def scope_of(self, config: RunnableConfig) -> str:
        """Return the run's cache scope, which separates tenants."""
        scope = self.settings.cache_scope
        return str(scope if isinstance(scope, str) else scope(config))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the settings and the summarizer, so that an agent built anew per request finds its ledgers."""
        plain = {name: value for name, value in self.settings if isinstance(value, str | int | float | dict)}
        summarizer = self.backends.of(self.summarizer).identity
        return content_hash(repr(plain), repr(self.settings.strategy), summarizer)

    @cached_property
    def summarizer_backends(self) -> Backends:
        """The backends of summarizers. A `window` or `counter` applies to them only if it is a table by model."""
        settings = self.settings
        window = settings.window if isinstance(settings.window, Mapping) else None
        counter = settings.counter if isinstance(settings.counter, Mapping) else None
        return Backends(settings.summarizer_window or window, counter, settings.chars_per_token)


def forget_shared_texts() -> None:
    """Empty the process-wide parsing caches, which hold parts of messages from any thread."""
    for forget in (documents.forget, json_values.forget, texts.forget):
        forget()


class EngineOwner:
    """The base class that gives each public entry point its statistics and `clear_cache`."""

    _engine: Engine

    @property
    def stats(self) -> Stats:
        """Totals over every thread, since construction or `reset_stats`."""
        return self._engine.reporter.stats

    def reset_stats(self) -> None:
        """Set the totals in `stats` back to zero."""
        self._engine.reporter.reset()

    def clear_cache(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        """Delete cached summaries, and free what this process holds of their threads. It blocks.

        Args:
            thread_id: Delete only this thread's.
            scope: Delete only this tenant's. Where `cache_scope` is a string, that is the default.
            expired_only: Delete only those that are older than `cache_ttl_seconds`.

        Returns:
            How many were deleted.

        Raises:
            CompactionError: if several scopes have a thread of this id, and `scope` does not say which is meant.
        """
        thread = None if thread_id is None else str(thread_id)
        scope = self._scope_to_clear(thread) if scope is None else scope
        if not expired_only:
            self._engine.forget(scope=scope, thread_id=thread)
            forget_shared_texts()
        caches = (IN_PROCESS, self._engine.cache)
        return sum(cache.clear(thread_id=thread, scope=scope, expired_only=expired_only) for cache in caches)

    def _scope_to_clear(self, thread_id: str | None) -> str | None:
        """Return the scope that `clear_cache` means when it is given none, or None for all.

        Raises `CompactionError` if several scopes have a thread of this id.
        """
        engine = self._engine
        if isinstance(engine.settings.cache_scope, str):
            return engine.settings.cache_scope
        if thread_id is None:
            return None
        scopes = {entry.scope for entry in engine.cache.entries(thread_id=thread_id)}
        if len(scopes) > 1:
            raise CompactionError(f"{len(scopes)} scopes have a thread {thread_id!r}. Say which with scope=...")
        return next(iter(scopes), None)
