"""Resolves the model that a run uses, where that is not known until it runs."""

import inspect
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.runtime import get_runtime

from lg_compact.core.errors import SettingsError
from lg_compact.core.flow import Flow
from lg_compact.engine.drivers import result_of
from lg_compact.graph.langchain_internals import configured
from lg_compact.providers.backend import resolve_model

Model = str | BaseChatModel | Runnable[Any, Any]
ModelFunction = Callable[..., Model | Awaitable[Model]]
"""Takes `(state, runtime)` or `(state, config)`, as a node does."""

_MAX_NAMES = 32


class ModelChoice:
    """A model, a configurable model, or a function that picks one."""

    def __init__(self, given: Model | ModelFunction | None) -> None:
        self._given = resolve_model(given) if isinstance(given, str) else given
        self._by_name = lru_cache(_MAX_NAMES)(resolve_model)  # a client takes tens of milliseconds to build
        self._takes_config = False
        if callable(given) and not isinstance(given, Runnable):
            self._takes_config = _second_parameter(given) == "config"

    def in_config(self, config: RunnableConfig) -> Runnable[Any, Any] | None:
        """Return the model for this config, or None if none was given. Raises `SettingsError` if it needs a state."""
        if self._given is None:
            return None
        if not isinstance(self._given, Runnable):
            raise SettingsError(
                "A function that chooses the model needs a graph's state. Use `compactor.node` or `add_compaction`, "
                "or give this Compactor the model itself."
            )
        return configured(self._given, config)

    def in_state(self, state: object, config: RunnableConfig) -> Flow[Runnable[Any, Any] | None]:
        """Return the model for this state and config, calling the app's function if it gave one.

        Returns None if no model was given. Raises `SettingsError` if the function returns neither a model nor a name.
        """
        if self._given is None or isinstance(self._given, Runnable):
            return self.in_config(config)
        chosen = self._given(state, config if self._takes_config else get_runtime())
        if inspect.isawaitable(chosen):
            chosen = yield from result_of(chosen)
        if isinstance(chosen, str):
            return self._by_name(chosen)
        if not isinstance(chosen, Runnable):
            raise SettingsError(f"The function given as `model` must return a chat model or its name, not {chosen!r}.")
        return configured(chosen, config)


def _second_parameter(function: ModelFunction) -> str:
    """Return the name of the function's second parameter. Raises `SettingsError` unless it takes two arguments."""
    signature = inspect.signature(function)
    try:
        signature.bind("state", "runtime")
    except TypeError:
        raise SettingsError(
            f"A function given as `model` must take (state, runtime) or (state, config), not {signature}."
        ) from None
    return list(signature.parameters)[:2][-1]
