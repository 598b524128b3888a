"""Owns all that outlives a call: settings, caches, and what has been learned of each model."""

import threading
from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakSet

from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.cutting import json_values, texts
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.settings import Settings
from lg_compact.engine.reporting import Reporter, Stats
from lg_compact.engine.request import thread_id_in
from lg_compact.engine.thread_caches import ThreadCache, ThreadCaches, ThreadName
from lg_compact.providers.backend import Backend, Backends, resolve_model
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
    """What one way in keeps for all of its threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = Backends(settings.window, settings.counter, settings.chars_per_token)
        self.prompt = BUILT_IN.get(settings.summary_prompt) or Prompt(settings.summary_prompt)
        self.threads = ThreadCaches(settings.embeddings)
        self.cache = Cache(open_store(settings.cache), settings.cache_ttl_seconds, settings.background)
        self.background = Background(settings.concurrency)
        self.reporter = Reporter(settings.hooks)
        self.summarizer: Runnable[Any, Any] | None = None
        """A summarizer apart from the agent's model."""
        given = settings.summarizer
        if given != "digest":
            self.summarizer = resolve_model(given) if isinstance(given, str) else given
        self.agent_backends: WeakSet[Backend] = WeakSet()
        """The models that were seen to answer a thread, and so are those that a lone `window` describes."""
        self.backends_with_window = lru_cache(8)(partial(Backends, chars_per_token=settings.chars_per_token))
        """For a summarizer whose window nothing tells."""
        with _lock:
            _engines.add(self)

    @staticmethod
    def all() -> list["Engine"]:
        """Those alive in this process. A compiled graph does not tell which it holds, and `erase` must miss none."""
        with _lock:
            return list(_engines)

    def thread(self, config: RunnableConfig) -> ThreadCache:
        """Return what this process remembers of the run's thread."""
        return self.threads.of(ThreadName(self.scope_of(config), thread_id_in(config)))

    def scope_of(self, config: RunnableConfig) -> str:
        scope = self.settings.cache_scope
        return str(scope if isinstance(scope, str) else scope(config))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for engines that compact alike, as those of an agent that is built anew for each request do."""
        plain = {name: value for name, value in self.settings if isinstance(value, str | int | float | dict)}
        summarizer = self.backends.of(self.summarizer).identity
        return content_hash(repr(plain), repr(self.settings.strategy), summarizer)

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
            self._engine.threads.drop(scope=scope, thread_id=thread)
            forget_shared_texts()
        caches = (IN_PROCESS, self._engine.cache)
        return sum(cache.clear(thread_id=thread, scope=scope, expired_only=expired_only) for cache in caches)
