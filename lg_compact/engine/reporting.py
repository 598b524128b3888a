"""Where events go: to the run's stream, the hooks, the log and the statistics."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from inspect import isawaitable

from langchain_core.runnables.config import ContextThreadPoolExecutor

from lg_compact.core.events import Event, Hook, warning
from lg_compact.core.flow import Flow, wait_on

logger = logging.getLogger("lg_compact")

Stream = Callable[[Event], None]


@dataclass(frozen=True)
class Stats:
    """Totals over every thread, since construction or the last reset."""

    compactions: int = 0
    tokens_saved: int = 0
    chunks: int = 0
    cache_hits: int = 0
    digests: int = 0
    summarizer_calls: int = 0
    summarizer_input_tokens: int = 0
    summarizer_output_tokens: int = 0
    seconds: float = 0
    warnings: int = 0


class Reporter:
    def __init__(self, hooks: Sequence[Hook]) -> None:
        self.stats = Stats()
        self._hooks = hooks
        self._lock = threading.Lock()

    def reset(self) -> None:
        with self._lock:
            self.stats = Stats()

    def emit(self, stream: Stream | None, event: Event) -> Flow[None]:
        self._record(stream, event)
        for hook in self._hooks:
            try:
                if isawaitable(pending := hook(event.copy())):
                    yield from wait_on(partial(_wait_for, pending), partial(_awaited, pending))
            except Exception as error:
                self._record(stream, warning("hook_failed", f"A hook raised {error!r} at {event['type']}."))

    def _record(self, stream: Stream | None, event: Event) -> None:
        if event["type"] == "lg_compact.finished":
            self._add({**event, "compactions": 1})
        elif event["type"] == "lg_compact.warning":
            self._add({"warnings": 1})
            logger.warning("%s", event["message"])
        if stream:
            stream(event)

    def _add(self, amounts: dict[str, object]) -> None:
        with self._lock:
            self.stats = Stats(*(getattr(self.stats, f.name) + amounts.get(f.name, 0) for f in fields(Stats)))


async def _awaited(pending: Awaitable[None]) -> None:
    await pending


def _wait_for(pending: Awaitable[None]) -> None:
    # In another thread, because this one may already be running a loop, as in a notebook.
    with ContextThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, _awaited(pending)).result()
