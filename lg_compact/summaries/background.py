"""Write summaries in background threads, before a compaction needs them. The results go only to the cache.

The threads are daemons with a context of their own: they inherit no run's callbacks, so no token reaches a stream,
and they never keep a process from exiting.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context

from cachetools import TTLCache

from lg_compact.core.flow import Flow, wait_on

logger = logging.getLogger("lg_compact")

_REMEMBERED_FAILURES = 1000
# Until then it is left to the compaction that needs it, rather than tried again at every step.
_FAILURE_SECONDS = 600


class Background:
    """Runs at most `limit` jobs at a time, each under a key."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._running: dict[str, Future[None]] = {}
        self._failed: TTLCache[str, None] = TTLCache(_REMEMBERED_FAILURES, _FAILURE_SECONDS)
        self._lock = threading.Lock()

    def start(self, key: str, work: Callable[[], object]) -> bool:
        """Start a job, unless it has lately failed or the limit is reached. Return whether it is now running."""
        with self._lock:
            if key in self._running or key in self._failed or len(self._running) >= self._limit:
                return key in self._running
            self._running[key] = Future()
            self._running[key].set_running_or_notify_cancel()
        threading.Thread(target=Context().run, args=(self._run, key, work), name="lg_compact", daemon=True).start()
        return True

    def is_running(self, key: str) -> bool:
        return key in self._running

    def wait(self, key: str) -> Flow[None]:
        """Wait for a job to end. No timeout is needed, since each of its requests has one."""
        future = self._running.get(key)
        if future:
            yield from wait_on(future.result, lambda: asyncio.wrap_future(future))

    def _run(self, key: str, work: Callable[[], object]) -> None:
        """Run a job in this thread, record its failure if it raises, and wake whoever waits for it."""
        try:
            work()
        except Exception as error:
            # The compaction that needs this summary asks again, and tells the run if that fails too.
            logger.warning("A background summary failed: %s", error)
            with self._lock:
                self._failed[key] = None
        finally:
            with self._lock:
                self._running.pop(key).set_result(None)
