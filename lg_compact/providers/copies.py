"""Copies a user's model safely. A copy shares its client, which Gemini's older models close when they are freed."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)


def changed_copy(model: M, changes: Mapping[str, Any]) -> M:
    """Return a copy with these fields changed, which will not close the shared client."""
    copy = model.model_copy(update=changes)
    object.__setattr__(copy, "__class__", _non_closing_class(type(model)))
    return copy


@lru_cache(64)
def _non_closing_class(real: type[Any]) -> type[Any]:
    """Return a subclass of the same name whose `__del__` does nothing, or the class itself if it has no `__del__`."""
    if not hasattr(real, "__del__"):
        return real
    return type(real.__name__, (real,), {"__module__": real.__module__, "__del__": lambda self: None})
