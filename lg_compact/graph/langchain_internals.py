"""All that we use of LangChain beyond its stable, public interface. Nothing here may fail at import."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import types
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable

PRIVATE: object = getattr(types, "PrivateStateAttr", None)
"""Marks a state key that stays out of an agent's input and output, and out of its subagents."""


def calls_the_model(handler: Callable[..., Any]) -> bool:
    """Whether a middleware's handler is the agent's own, with no other middleware before the model."""
    return getattr(handler, "__name__", "") in ("_execute_model_sync", "_execute_model_async")


def configured(model: Runnable[Any, Any], config: RunnableConfig) -> Runnable[Any, Any]:
    """The model that a configurable one stands for in this run. Any other is returned as it is."""
    if isinstance(model, DynamicRunnable):
        return model.prepare(config)[0]
    if type(model).__name__ == "_ConfigurableModel":  # what `init_chat_model` gives for `configurable_fields`
        build: Callable[[RunnableConfig], Runnable[Any, Any]] = model._model  # type: ignore[attr-defined]
        return build(config)
    return model
