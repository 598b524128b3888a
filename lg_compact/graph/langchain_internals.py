"""All that we use of LangChain beyond its stable, public interface. Nothing here may fail at import."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import types
from langchain_core.callbacks import Callbacks
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable

PRIVATE: object = getattr(types, "PrivateStateAttr", None)
"""Marks a state key that stays out of an agent's input and output, and out of its subagents."""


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
