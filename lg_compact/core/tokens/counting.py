"""Defines the interface of a token counter."""

from collections.abc import Sequence
from typing import Any, Protocol

from langchain_core.messages import BaseMessage

ToolSchema = dict[str, Any]
"""A tool in OpenAI's function format, or a provider's built-in tool as it was given."""


class Counter(Protocol):
    """Sizes whole requests for one model. It may block, and parallel calls of one thread share it."""

    @property
    def name(self) -> str:
        """How it counts, for the user: `llama.cpp tokenizer`, `estimate`."""

    @property
    def exact(self) -> bool:
        """Whether the latest count was exact, and not an estimate."""

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        """Count the prompt tokens of this request."""

    def observe(
        self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int, *, certain: bool = False
    ) -> None:
        """Learn from the provider's own count of a request. The same report may come more than once.

        A reply's usage can be many things, so an outlier counts only once the next bears it out. A count
        from a refusal or a counting endpoint is `certain`.
        """
