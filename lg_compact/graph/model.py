"""Provides `with_compaction`, for any code that calls a chat model."""

from functools import partial
from typing import Any, TypeVar, Unpack, cast, overload

from langchain_core.callbacks import BaseCallbackManager, Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from lg_compact.core.errors import SettingsError
from lg_compact.core.flow import Flow
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.core.view import holds_memory
from lg_compact.engine.engine import Engine
from lg_compact.engine.exchange import Exchange
from lg_compact.engine.intercept import Answer, Handler, Marker, ModelCall, Transmit, install
from lg_compact.engine.request import Request
from lg_compact.graph.langchain_internals import with_callback_when_built
from lg_compact.graph.langgraph_internals import graph_path
from lg_compact.graph.scope import Scope
from lg_compact.graph.state import MESSAGES_KEY, current_stream, messages_in_state, values_to_keep
from lg_compact.providers.backend import resolve_model
from lg_compact.providers.client_internals import as_converse
from lg_compact.providers.copies import changed_copy
from lg_compact.providers.routers import changed_choices, is_router

M = TypeVar("M", bound=Runnable[Any, Any])


@overload
def with_compaction(
    model: str, *, settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]
) -> BaseChatModel: ...


@overload
def with_compaction(model: M, *, settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]) -> M: ...


def with_compaction(
    model: str | Runnable[Any, Any], *, settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]
) -> Runnable[Any, Any]:
    """Return a copy of a chat model that keeps each of its requests inside its window.

    The copy works wherever the model does, with `bind_tools`, structured output, streaming and async. It keeps its
    ledger in the `cache`, which is this process's memory unless you give one. Add `context_tools()` for `recall`.

    ```python
    agent = create_react_agent(with_compaction(model), [*tools, *context_tools()])
    ```

    Args:
        model: A chat model or its name. It may have tools, retries or fallbacks bound, or be configurable.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Raises:
        SettingsError: if a setting is unknown or out of range, or `model` is no chat model.
    """
    engine = Engine(Settings.of(keywords, settings))
    original = resolve_model(model) if isinstance(model, str) else model
    if not engine.settings.enabled:
        return original
    install()
    return _mark_models(original, Marker(_Compaction(engine, original).handler_inside))


class _Compaction:
    """Handles the calls of one model from `with_compaction`."""

    def __init__(self, engine: Engine, original: Runnable[Any, Any]) -> None:
        self._engine = engine
        self._original = original  # the copy shares its client, which some models close when they are freed

    def handler_inside(self, outer: Handler | None) -> Handler:
        """Return the handler for a call: the enclosing `Scope`, whose ledger is in the graph's state, or our own."""
        return partial(outer, engine=self._engine) if isinstance(outer, Scope) else self._answer

    def _answer(self, call: ModelCall, transmit: Transmit) -> Flow[Answer]:
        """Compact a call that no `Scope` encloses, with its ledger kept in the cache.

        A view that a `Compactor` has already made is sent as it is.
        """
        if holds_memory(call.conversation):  # a `Compactor` has made this view
            return Answer((yield from transmit(call)))
        known = Request(
            ledger_name=graph_path(call.config),
            state=values_to_keep(self._engine.settings, call.config),
            stored=messages_in_state(call.config, MESSAGES_KEY),
            stream=current_stream(self._engine.settings),
        )
        return (yield from Exchange(self._engine, call, known).answer(transmit))


def _mark_models(runnable: Any, marker: Marker) -> Runnable[Any, Any]:
    """Return a copy in which each chat model carries the marker. Raises `SettingsError` for any other runnable."""
    # First, because older releases build such a model as soon as `isinstance` looks at it.
    configurable = with_callback_when_built(runnable, partial(_with_marker, marker=marker))
    if configurable is not None:
        return configurable
    if isinstance(runnable, BaseChatModel) and is_router(runnable):
        return changed_copy(runnable, changed_choices(runnable, partial(_mark_models, marker=marker)))
    if isinstance(runnable, BaseChatModel):
        model = as_converse(runnable)  # a `ChatBedrock` would hand its calls to one without callbacks
        return cast(BaseChatModel, changed_copy(model, {"callbacks": _with_marker(model.callbacks, marker)}))
    if isinstance(runnable, RunnableBindingBase):
        return runnable.model_copy(update={"bound": _mark_models(runnable.bound, marker)})
    if isinstance(runnable, RunnableWithFallbacks):
        first, *others = (_mark_models(each, marker) for each in runnable.runnables)
        return runnable.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(runnable, DynamicRunnable):
        choices = {"default": _mark_models(runnable.default, marker)}
        alternatives = vars(runnable).get("alternatives")
        if alternatives:
            marked = {key: partial(_mark_alternative, choice, marker) for key, choice in alternatives.items()}
            return runnable.model_copy(update={**choices, "alternatives": marked})
        return runnable.model_copy(update=choices)
    raise SettingsError(
        f"with_compaction needs a chat model, not a {type(runnable).__name__}. "
        "Wrap the model first, and then build the chain or call with_structured_output on it."
    )


def _mark_alternative(choice: Any, marker: Marker) -> Runnable[Any, Any]:
    """Build one of a configurable model's alternatives, and mark it."""
    return _mark_models(choice if isinstance(choice, Runnable) else choice(), marker)


def _with_marker(callbacks: Callbacks, marker: Marker) -> Callbacks:
    """Return the callbacks with this marker in place of any earlier one, so a model wrapped twice compacts once."""
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callback for callback in callbacks or () if not isinstance(callback, Marker)), marker]
    manager = callbacks.copy()
    manager.handlers = cast(list[Any], _with_marker(manager.handlers, marker))
    return manager
