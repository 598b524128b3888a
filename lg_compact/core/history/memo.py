"""Remembering a measurement of a message by what the message says.

Every call measures the whole view again, and all but its newest messages say what they said before. Keys are hashes
and values must be numbers, so no text is held, and a message that is edited in place simply has another key.
"""

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar

from cachetools import FIFOCache, cached
from langchain_core.messages import BaseMessage

T = TypeVar("T")

# The views of a few dozen busy threads with large windows.
_MOST_MESSAGES = 32_768
# Deeper data is told apart by its text, which is slower but cannot exhaust the stack.
_DEEPEST = 50


def per_message(measure: Callable[[BaseMessage], T]) -> Callable[[BaseMessage], T]:
    return cached(FIFOCache(_MOST_MESSAGES), key=content_key, lock=threading.Lock())(measure)


def content_key(message: BaseMessage) -> int:
    """Equal, within one process, for messages that a model would read alike. Python keeps each string's hash."""
    fields = message.__dict__
    parts = [message.type, message.name, _hashable(message.content, _DEEPEST)]
    for name in ("tool_calls", "invalid_tool_calls", "additional_kwargs"):
        if fields.get(name):
            parts.append(_hashable(fields[name], _DEEPEST))
    return hash(tuple(parts))


def _hashable(value: object, depth: int) -> Hashable:
    if isinstance(value, str | bytes):
        return value
    if depth and isinstance(value, dict):
        return tuple([(key, _hashable(item, depth - 1)) for key, item in value.items()])
    if depth and isinstance(value, list):
        return tuple([_hashable(item, depth - 1) for item in value])
    return repr(value)
