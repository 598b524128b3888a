"""The owner of all that outlives a call: settings, caches, and what has been learned of each model."""

import threading
from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakSet

from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.cutting import json_values, texts
from lg_compact.core.history.cache import TranscriptCache
from lg_compact.core.settings import Settings
from lg_compact.engine.reporting import Reporter, Stats
from lg_compact.engine.request import Request
from lg_compact.providers.backend import Backend, Backends, resolve_model
from lg_compact.providers.lessons import Lessons, LessonStore
from lg_compact.recall import documents
from lg_compact.recall.search import Searcher
from lg_compact.summaries.background import Background
from lg_compact.summaries.cache import Cache
from lg_compact.summaries.prompts import BUILT_IN, Prompt
from lg_compact.summaries.stores import open_store

_engines: "WeakSet[Engine]" = WeakSet()
_lock = threading.Lock()


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = Backends(settings.window, settings.counter, settings.chars_per_token)
        self.prompt = BUILT_IN.get(settings.summary_prompt) or Prompt(settings.summary_prompt)
        self.transcripts = TranscriptCache()
        self.cache = Cache(open_store(settings.cache), settings.cache_ttl_seconds, settings.background)
        self.background = Background(settings.concurrency)
        self.searcher = Searcher(settings.embeddings, self.transcripts)
        self.reporter = Reporter(settings.hooks)
        self.summarizer: Runnable[Any, Any] | None = None
        """A summarizer apart from the agent's model."""
        given = settings.summarizer
        if given != "digest":
            self.summarizer = resolve_model(given) if isinstance(given, str) else given
        self.lesson_store = LessonStore()
        self.backends_with_window = lru_cache(8)(partial(Backends, chars_per_token=settings.chars_per_token))
        """For a summarizer whose window nothing tells."""
        with _lock:
            _engines.add(self)

    @staticmethod
    def all() -> list["Engine"]:
        """Those alive in this process. A compiled graph does not tell which it holds, and `erase` must miss none."""
        with _lock:
            return list(_engines)

    def lessons(self, backend: Backend, request: Request) -> Lessons:
        return self.lesson_store.of(backend, request.thread_key, self.scope_of(request.config))

    def scope_of(self, config: RunnableConfig) -> str:
        scope = self.settings.cache_scope
        return str(scope if isinstance(scope, str) else scope(config))

    @cached_property
    def summarizer_backends(self) -> Backends:
        """A lone `window` or `counter` describes the agent's model; only tables speak of others too."""
        settings = self.settings
        window = settings.window if isinstance(settings.window, Mapping) else None
        counter = settings.counter if isinstance(settings.counter, Mapping) else None
        return Backends(settings.summarizer_window or window, counter, settings.chars_per_token)


def forget_shared_texts() -> None:
    """Empty the few bounded caches of the process that hold parts of messages, to spare parsing them again."""
    for forget in (documents.forget, json_values.forget, texts.forget):
        forget()


class EngineOwner:
    """What every public object that holds an engine offers."""

    _engine: Engine

    @property
    def stats(self) -> Stats:
        """Totals over every thread, since construction or `reset_stats`."""
        return self._engine.reporter.stats

    def reset_stats(self) -> None:
        self._engine.reporter.reset()

    def clear_cache(self, *, thread_id: str | None = None, scope: str | None = None, expired_only: bool = False) -> int:
        """Delete cached summaries: all, or those of one thread or scope. Returns how many. It blocks.

        What this process holds of those threads' messages, and has learned from them, is freed too.
        """
        thread = None if thread_id is None else str(thread_id)
        if not expired_only:
            self._engine.transcripts.clear(thread)
            self._engine.lesson_store.clear(thread)
            self._engine.searcher.clear()
            forget_shared_texts()
        return self._engine.cache.clear(thread_id=thread, scope=scope, expired_only=expired_only)
