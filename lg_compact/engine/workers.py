"""Runs blocking work for async callers, in threads of our own.

The event loop's default pool is small, and LangChain runs every sync tool in it. Work that is put there waits for
other conversations' tools to finish.
"""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A thread is started only when none is idle. Most of the work is waiting for a cache or a counting endpoint.
_MAX_THREADS = 128


def _reset_pool() -> None:
    """Create the module's pool of worker threads, at import and again in a forked child."""
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="lg_compact_worker")


_pool: ThreadPoolExecutor
_reset_pool()
if hasattr(os, "register_at_fork"):  # a forked child inherits the pool, but none of its threads
    os.register_at_fork(after_in_child=_reset_pool)


async def in_worker(function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """Call a function in a worker thread, with the caller's context variables, as `asyncio.to_thread` does."""
    call = partial(function, *arguments, **keywords)
    return await asyncio.get_running_loop().run_in_executor(_pool, copy_context().run, call)
