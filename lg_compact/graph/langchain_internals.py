"""All that we use of LangChain beyond its stable, public interface. Nothing here may fail at import."""

import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import types
from langchain_core.callbacks import Callbacks
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable

PRIVATE: object = getattr(types, "PrivateStateAttr", None)
"""Marks a state key that stays out of an agent's input and output, and out of its subagents."""


def middleware_being_assembled() -> Sequence[object]:
    """Return the middleware that the calling `create_agent` was given, or () if no such call is on the stack.

    Of two tools with one name it keeps the later, and tells a middleware nothing of its neighbours.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next((frame for frame in frames if frame.f_code is create_agent.__code__), None)
    return caller.f_locals.get("middleware", ()) if caller else ()


def configured(model: Runnable[Any, Any], config: RunnableConfig) -> Runnable[Any, Any]:
    """Return the concrete model that a configurable one selects for this run. Any other is returned as it is."""
    if isinstance(model, DynamicRunnable):
        return model.prepare(config)[0]
    if type(model).__name__ == "_ConfigurableModel":  # what `init_chat_model` gives for `configurable_fields`
        build: Callable[[RunnableConfig], Runnable[Any, Any]] = model._model  # type: ignore[attr-defined]
        return build(config)
    return model


def with_callback_when_built(model: Any, change: Callable[[Callbacks], Callbacks]) -> Runnable[Any, Any] | None:
    """Return a copy of a configurable `init_chat_model` whose models get changed callbacks, or None for any other."""
    if type(model).__name__ != "_ConfigurableModel":
        return None
    changed: Runnable[Any, Any] = object.__new__(type(model))
    fields = vars(changed)
    fields.update(vars(model))
    defaults, operations = fields["_default_config"], fields["_queued_declarative_operations"]
    callbacks = {"callbacks": change(defaults.get("callbacks"))}
    if defaults:
        fields["_default_config"] = defaults | callbacks
    else:  # any default would have it build a model before a run has named one
        fields["_queued_declarative_operations"] = [("model_copy", (), {"update": callbacks}), *operations]
    return changed
