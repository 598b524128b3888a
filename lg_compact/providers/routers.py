"""Recognises a router: a chat model of the app's own that only passes each call to one of several others."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_compact.providers.description import unwrap


def is_router(model: BaseChatModel) -> bool:
    """Tell whether the model holds several chat models, and answers by calling `invoke` on one.

    A model that calls their `_generate` directly cannot be intercepted there, so it counts as an ordinary model.
    """
    code = getattr(type(model)._generate, "__code__", None)
    if code is None or "invoke" not in code.co_names:
        return False
    return sum(_is_chat_model(each) for value in vars(model).values() for each in _contained_values(value)) > 1


def changed_choices(router: BaseChatModel, change: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the router's fields that hold chat models, with `change` applied to each of those."""

    def changed(value: Any) -> Any:
        """Apply `change` to a chat model, or to each chat model in a mapping, list or tuple."""
        if isinstance(value, Mapping):
            return {key: changed(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(changed, value))
        return change(value) if _is_chat_model(value) else value

    return {
        name: changed(value)
        for name, value in vars(router).items()
        if any(map(_is_chat_model, _contained_values(value)))
    }


def _contained_values(value: object) -> list[object]:
    """Return the values of a mapping, list or tuple, or else the value alone in a list."""
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_chat_model(value: object) -> bool:
    return isinstance(unwrap(value)[0], BaseChatModel)
