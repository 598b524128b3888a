"""Lets logic that waits be written once, for both sync and async callers.

A flow is a generator that yields whatever has a sync and an async form, and receives its result or its
exception. The drivers in `engine.drivers` serve it.
"""

from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")


class OutOfTimeError(Exception):
    """A flow's wait has timed out. It is not a `TimeoutError`, which would be retried as a network fault."""


@dataclass(frozen=True)
class Blocking:
    """A blocking function and its async equivalent. The driver calls one of them."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]
    seconds: float | None = None
    """How long to wait for it."""


@dataclass(frozen=True)
class Gather:
    """Flows that may run side by side. The result lists theirs in order."""

    flows: "Sequence[Flow[Any]]"
    limit: int


@dataclass(frozen=True)
class Traced:
    """A flow that shows as a named run in LangChain tracing."""

    name: str
    flow: "Flow[Any]"


Flow: TypeAlias = Generator[Blocking | Gather | Traced, Any, T]


def wait_on(run: Callable[[], T], arun: Callable[[], Awaitable[T]], *, seconds: float | None = None) -> Flow[T]:
    """Have the driver call `run` or await `arun`, and return the result. Raises `OutOfTimeError` after `seconds`."""
    return cast(T, (yield Blocking(run, arun, seconds)))


def gather(flows: Sequence[Flow[T]], limit: int) -> Flow[list[T]]:
    """Run flows concurrently, at most `limit` at a time, and return their results in order."""
    if len(flows) > 1 and limit > 1:
        return cast(list[T], (yield Gather(flows, limit)))
    results = []
    for flow in flows:
        results.append((yield from flow))
    return results


def traced(name: str, flow: Flow[T]) -> Flow[T]:
    """Run a flow as a named run in LangChain tracing."""
    return cast(T, (yield Traced(name, flow)))
