"""Sends events to the run's stream, the hooks, the log and the statistics."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from inspect import isawaitable
from typing import cast

from lg_compact.core.events import Event, Hook, Origin, warning
from lg_compact.core.flow import Flow
from lg_compact.core.tokens.bill import Bill
from lg_compact.engine.drivers import result_of

logger = logging.getLogger("lg_compact")

Stream = Callable[[Event], None]


@dataclass(frozen=True)
class Stats:
    """Totals over every thread, since construction or `reset_stats`. Read them from an entry point's `stats`."""

    compactions: int = 0
    tokens_saved: int = 0
    """By how much compactions shrank the view. Each saves that much at every later call: see `bill`."""
    chunks: int = 0
    cache_hits: int = 0
    digests: int = 0
    summarizer_calls: int = 0
    summarizer_input_tokens: int = 0
    summarizer_output_tokens: int = 0
    seconds: float = 0
    warnings: int = 0
    bill: Bill = field(default_factory=Bill)
    """The agent's calls and the summarizer's, in tokens and money, with and without compaction."""


class Reporter:
    """Delivers one engine's events, and keeps its statistics."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self.stats = Stats()
        self._hooks = hooks
        self._lock = threading.Lock()

    def reset(self) -> None:
        """Set the statistics back to zero."""
        with self._lock:
            self.stats = Stats()

    def add_bill(self, bill: Bill) -> None:
        """Add a bill to the statistics."""
        self._add_to_stats({"bill": bill})

    def emit(self, stream: Stream | None, origin: Origin, event: Event) -> Flow[None]:
        """Send an event to the stream, the hooks, the log and the statistics.

        It waits for async hooks. A hook's error is not raised, but reported as a `hook_failed` warning.
        """
        event = cast(Event, event | origin)
        self._record(stream, event)
        for hook in self._hooks:
            try:
                pending = hook(event.copy())
                if isawaitable(pending):
                    yield from result_of(pending)
            except Exception as error:
                failure = warning("hook_failed", f"A hook raised {error!r} at {event['type']}.")
                self._record(stream, cast(Event, failure | origin))

    def _record(self, stream: Stream | None, event: Event) -> None:
        """Count an event, log it if it is a warning, and write it to the stream."""
        if event["type"] == "lg_compact.finished":
            self._add_to_stats({**event, "compactions": 1})
        elif event["type"] == "lg_compact.warning":
            self._add_to_stats({"warnings": 1})
            logger.warning("%s", event["message"])
        if stream:
            stream(event)

    def _add_to_stats(self, amounts: dict[str, object]) -> None:
        """Add each amount to the statistic of the same name, and ignore other keys."""
        with self._lock:
            sums = {name: total + amounts[name] for name, total in vars(self.stats).items() if name in amounts}
            self.stats = replace(self.stats, **sums)
