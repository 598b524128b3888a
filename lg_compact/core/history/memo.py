"""Remembering what was derived from a message, for as long as that message lives."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from langchain_core.messages import BaseMessage

T = TypeVar("T")


def per_message(derive: Callable[[BaseMessage], T]) -> Callable[[BaseMessage], T]:
    """Every step reads the whole view again, and all but its newest messages are the same objects as before."""
    known: dict[int, tuple[object, T]] = {}

    @wraps(derive)
    def remembered(message: BaseMessage) -> T:
        if (entry := known.get(id(message))) is None:
            weakref.finalize(message, known.pop, id(message), None)
        if entry is None or entry[0] is not message.content:
            entry = known[id(message)] = (message.content, derive(message))
        return entry[1]

    return remembered
