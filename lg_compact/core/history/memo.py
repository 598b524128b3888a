"""Memoizes measurements of messages by their content.

Every call measures the whole view again, and all but its newest messages say what they said before. Keys are hashes
and values should be measurements, so that no text is held. A message that is edited in place simply has another key.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from langchain_core.messages import BaseMessage

T = TypeVar("T")

# The views of a few dozen busy threads with large windows.
_MAX_MESSAGES = 32_768
# No real message goes deeper, and one that does must not exhaust the stack.
_MAX_DEPTH = 50


def per_message(measure: Callable[[BaseMessage], T]) -> Callable[[BaseMessage], T]:
    """Decorate a function of a message, so that it runs once for each distinct content."""

    # The cache is asked for a slot and not for the value, since it would keep the message as part of its key.
    @lru_cache(_MAX_MESSAGES)
    def slot_for(key: int) -> list[T]:
        """Return the cached list that holds the result for this content key. It is empty at first."""
        return []

    def memoized(message: BaseMessage) -> T:
        """Return the measurement of a message, computing it only for content that is new."""
        slot = slot_for(content_key(message))
        if not slot:
            slot.append(measure(message))
        return slot[0]

    return memoized


def content_key(message: BaseMessage) -> int:
    """Return a hash that is equal, within one process, for messages that a model would read alike.

    It is quick because Python keeps each string's hash.
    """
    fields = message.__dict__
    parts = [fields["type"], fields["name"], _hashable(fields["content"], _MAX_DEPTH)]
    for call in fields.get("tool_calls", ()):
        parts += (call["id"], call["name"], _hashable(call["args"], _MAX_DEPTH))
    if fields["additional_kwargs"] or fields.get("invalid_tool_calls"):
        parts.append(_hashable([fields["additional_kwargs"], fields.get("invalid_tool_calls")], _MAX_DEPTH))
    return hash(tuple(parts))


def _hashable(value: object, depth: int) -> Hashable:
    """Turn nested lists and dicts into tuples, down to `depth` levels."""
    if isinstance(value, (str, bytes)):
        return value
    if not depth:
        return None
    if isinstance(value, dict):
        return tuple([(key, _hashable(item, depth - 1)) for key, item in value.items()])
    if isinstance(value, list):
        return tuple([_hashable(item, depth - 1) for item in value])
    return repr(value)
