"""Prompt caching for a node that calls its model itself, where only the messages are ours to change."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage


def with_cache_marker(view: Sequence[BaseMessage], marker: Mapping[str, Any], *, newest: bool) -> list[BaseMessage]:
    """The view with Claude's marker on the last user message or result that can take it.

    A marker turns a message's text into a list of blocks. Nodes often read the newest message as a string, so that
    one is marked only if `newest` allows it.
    """
    marked = list(view)
    for index in reversed(range(len(view) if newest else len(view) - 1)):
        message = view[index]
        blocks = [message.content] if isinstance(message.content, str) else message.content
        if not blocks or not isinstance(message, HumanMessage | ToolMessage):
            continue
        last = {"type": "text", "text": blocks[-1]} if isinstance(blocks[-1], str) else blocks[-1]
        if last.get("type") == "text" and last.get("text", "").strip():  # Claude refuses a marker on empty text
            marked[index] = message.model_copy(update={"content": [*blocks[:-1], {**last, **marker}]})
            break
    return marked
