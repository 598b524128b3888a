"""Runs a flow to its end, for a sync or an async caller.

The async driver advances the flow in a worker thread. So hashing, counting and cache access, all plain blocking calls
in the flow, never hold up the event loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import ContextThreadPoolExecutor

from lg_compact.core.flow import Blocking, Flow, Gather, OutOfTimeError, Traced, wait_on
from lg_compact.engine.workers import in_worker
from lg_compact.summaries.callbacks import callbacks_without_streams

T = TypeVar("T")


def run(flow: Flow[T]) -> T:
    """Run a flow in this thread, and return its result."""
    effect = _advance(flow.send, None)
    while not isinstance(effect, _Done):
        try:
            resume, value = flow.send, _perform(effect)
        except Exception as error:
            resume, value = flow.throw, error
        effect = _advance(resume, value)
    result: T = effect.result
    return result


async def arun(flow: Flow[T]) -> T:
    """Run a flow without blocking the event loop, and return its result."""
    effect = await in_worker(_advance, flow.send, None)
    while not isinstance(effect, _Done):
        try:
            resume, value = flow.send, await _aperform(effect)
        except Exception as error:
            resume, value = flow.throw, error
        # Shielded, so that a summary which has arrived reaches the cache even if the run is cancelled just then.
        effect = await asyncio.shield(in_worker(_advance, resume, value))
    result: T = effect.result
    return result


def result_of(pending: Awaitable[T]) -> Flow[T]:
    """Wait for what a user's async function has returned, under either driver."""

    async def awaited() -> T:
        """Await the pending value, for the async driver."""
        return await pending

    def waited() -> T:
        """Run the pending value to its end on a new event loop, for the sync driver."""
        # In another thread, because this one may already be running a loop, as in a notebook.
        with ContextThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, awaited()).result()

    return wait_on(waited, awaited)


class FlowRunnable(Runnable[Any, T], Generic[T]):
    """A flow as a runnable, such as a graph node, for both sync and async callers."""

    def __init__(self, name: str, make_flow: Callable[[Any, RunnableConfig], Flow[T]]) -> None:
        self.name, self._make_flow = name, make_flow

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> T:
        """Make the flow for this input, and run it in this thread."""
        return run(self._make_flow(input, ensure_config(config)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> T:
        """Make the flow for this input, and run it without blocking the event loop."""
        return await arun(self._make_flow(input, ensure_config(config)))


class _Trace(FlowRunnable[Any]):
    """A `FlowRunnable` that appears in traces as a named run."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run the flow inside a traced run."""
        return self._call_with_config(super().invoke, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run the flow inside a traced run, without blocking the event loop."""
        return await self._acall_with_config(super().ainvoke, input, config)


@dataclass(frozen=True)
class _Done:
    """The return value of a finished flow."""

    result: Any


def _advance(resume: Callable[[Any], Blocking | Gather | Traced], value: object) -> Blocking | Gather | Traced | _Done:
    """Resume a flow, and return the next effect that it yields, or `_Done`."""
    try:
        return resume(value)
    except StopIteration as stop:
        return _Done(stop.value)


def _call_with_timeout(seconds: float, function: Callable[[], T]) -> T:
    """Call a function, and raise `OutOfTimeError` if it takes longer than `seconds`.

    A blocking call cannot be cancelled. It is left to end in a daemon thread, which keeps no process alive.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        """Call the function, and put its result or its error in the future."""
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), name="lg_compact", daemon=True).start()
    if not wait([outcome], min(seconds, threading.TIMEOUT_MAX)).done:
        raise OutOfTimeError
    return outcome.result()


async def _acall_with_timeout(seconds: float | None, function: Callable[[], Awaitable[T]]) -> T:
    """Await a function, and cancel it with `OutOfTimeError` if it takes longer than `seconds`."""
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            return await function()
    except TimeoutError:
        if deadline.expired():
            raise OutOfTimeError from None
        raise


def _perform(effect: Blocking | Gather | Traced) -> Any:
    """Perform an effect that a flow has yielded, and return its result."""
    if isinstance(effect, Blocking):
        return effect.run() if effect.seconds is None else _call_with_timeout(effect.seconds, effect.run)
    if isinstance(effect, Traced):
        return _Trace(effect.name, lambda *_: effect.flow).invoke({}, {"callbacks": callbacks_without_streams()})
    pool = ContextThreadPoolExecutor(effect.limit)
    try:
        futures = [pool.submit(run, flow) for flow in effect.flows]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


async def _aperform(effect: Blocking | Gather | Traced) -> Any:
    """Perform an effect that a flow has yielded, without blocking the event loop, and return its result."""
    if isinstance(effect, Blocking):
        return await _acall_with_timeout(effect.seconds, effect.arun)
    if isinstance(effect, Traced):
        return await _Trace(effect.name, lambda *_: effect.flow).ainvoke({}, {"callbacks": callbacks_without_streams()})
    places = asyncio.Semaphore(effect.limit)

    async def in_turn(flow: Flow[Any]) -> Any:
        """Run one of the gathered flows, once fewer than the limit are running."""
        async with places:
            return await arun(flow)

    tasks = [asyncio.ensure_future(in_turn(flow)) for flow in effect.flows]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
