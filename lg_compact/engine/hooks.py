"""Ready-made hooks. A hook is any function, sync or async, that takes an event."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from lg_compact.core.events import Event, FinishedEvent, ProgressEvent, StartedEvent, UsageEvent, WarningEvent


@dataclass(frozen=True)
class CallbackHook:
    """A hook that calls a separate function, sync or async, for each kind of event.

    ```python
    CompactionMiddleware(hooks=[CallbackHook(on_end=lambda event: print(event["tokens_saved"]))])
    ```

    Args:
        on_start: Called when a compaction starts.
        on_progress: Called as its chunks are summarized.
        on_end: Called when it has finished.
        on_warning: Called with each warning.
        on_usage: Called with the size of each request.
    """

    on_start: Callable[[StartedEvent], object] | None = None
    on_progress: Callable[[ProgressEvent], object] | None = None
    on_end: Callable[[FinishedEvent], object] | None = None
    on_warning: Callable[[WarningEvent], object] | None = None
    on_usage: Callable[[UsageEvent], object] | None = None

    def __call__(self, event: Event) -> Awaitable[None] | None:
        """Pass the event to the callback for its type, if there is one."""
        callbacks: dict[str, Callable[[Any], Any] | None] = {
            "lg_compact.started": self.on_start,
            "lg_compact.progress": self.on_progress,
            "lg_compact.finished": self.on_end,
            "lg_compact.warning": self.on_warning,
            "lg_compact.usage": self.on_usage,
        }
        callback = callbacks[event["type"]]
        return callback(event) if callback else None


@dataclass(frozen=True)
class LoggingHook:
    """A hook that logs the start, progress and end of each compaction. Warnings are logged with or without it.

    ```python
    CompactionMiddleware(hooks=[LoggingHook("my_app", logging.DEBUG)])
    ```

    Args:
        logger: A logger, or its name.
        level: The level to log at.
    """

    logger: logging.Logger | str = "lg_compact"
    level: int = logging.INFO

    def __call__(self, event: Event) -> None:
        """Log a compaction's start, progress or end, and ignore any other event."""
        logger = logging.getLogger(self.logger) if isinstance(self.logger, str) else self.logger
        line = _LOG_LINES.get(event["type"])
        if line:
            logger.log(self.level, line, event)


_LOG_LINES = {
    "lg_compact.started": "Compacting %(tokens)d tokens with %(strategy)s (%(reason)s)",
    "lg_compact.progress": "Chunk %(done)d of %(total)d (%(cache_hits)d from the cache)",
    "lg_compact.finished": "Compacted %(tokens_before)d tokens to %(tokens_after)d in %(seconds).1f s",
}
