"""Reproducing the agent's own call, so that a summary request can share its cached prefix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from lg_compact.core.flow import Flow


@dataclass(frozen=True)
class Outgoing:
    """A call that is ready to make."""

    model: Runnable[Any, Any]
    """With the agent's tools and settings bound to it."""
    messages: list[BaseMessage]
    """From the system prompt on."""


Rehearse = Callable[[Sequence[BaseMessage]], Flow[Outgoing | None]]
"""Gives what the agent would send for this view, without sending it. None if that cannot be told."""


def rehearse_plainly(bind: Callable[[], Runnable[Any, Any]], system: Sequence[BaseMessage]) -> Rehearse:
    """For an agent that binds its model, puts its system prompt first, and does nothing else."""

    def rehearse(view: Sequence[BaseMessage]) -> Flow[Outgoing | None]:
        yield from ()  # a flow, though it waits for nothing
        return Outgoing(bind(), [*system, *view])

    return rehearse
