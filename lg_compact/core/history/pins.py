"""Marks messages that must stay in view word for word."""

from collections.abc import Collection
from typing import TypeVar

from langchain_core.messages import BaseMessage

from lg_compact.core.history.transcript import PIN, Transcript

Message = TypeVar("Message", bound=BaseMessage)


def pin(message: Message) -> Message:
    """Return a copy of the message whose text stays in every view, word for word.

    ```python
    agent.invoke({"messages": [pin(HumanMessage("Never push to main."))]}, config)
    ```
    """
    # Metadata, because no text can forge it and no provider is sent it.
    return message.model_copy(update={"response_metadata": {**message.response_metadata, PIN: True}})


def is_pinned(message: BaseMessage) -> bool:
    return PIN in message.response_metadata


def is_protected(transcript: Transcript, position: int, exempt_tools: Collection[str]) -> bool:
    """Tell whether a message must not be cut: it is pinned, or is the result of an exempt tool."""
    exempt = bool(exempt_tools) and transcript.tool_at(position) in exempt_tools
    return exempt or is_pinned(transcript.messages[position])
