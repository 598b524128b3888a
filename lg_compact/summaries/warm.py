"""Reproduce the agent's own call, so that a summary request can share its cached prefix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable


@dataclass(frozen=True)
class Outgoing:
    """A model and the messages to send it, exactly as the agent would make the call."""

    model: Runnable[Any, Any]
    """With the agent's tools and settings bound to it."""
    messages: list[BaseMessage]
    """From the system prompt on."""


BuildCall = Callable[[Sequence[BaseMessage]], Outgoing]
"""Returns the call that the agent would make for a view, without making it."""
