"""Builds a call's `Context` from the real counter, summarizer and cache."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.context import Context
from lg_compact.core.errors import UnknownWindowError
from lg_compact.core.events import WarningEvent
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.budget import Budget
from lg_compact.core.tokens.trigger import BudgetInputs, choose_trigger
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.limits import Limits, limits_of
from lg_compact.engine.request import thread_id_in
from lg_compact.providers.backend import Backend
from lg_compact.providers.lessons import Lessons
from lg_compact.summaries.attachments import AttachmentMemory
from lg_compact.summaries.cache import ScopedCache
from lg_compact.summaries.summarizer import AgentCall, ModelSummarizer


def build_context(call: Call) -> Context:
    """Build the core's `Context` from what is known of the call now: its limits, budget, summarizer and cache.

    It may block on the provider, and raises `ContextFitError` if the system prompt and tools leave no room. Nothing in
    it may refer back to the call: the cycle would hold the transcript until the garbage collector runs.
    """
    engine, request, settings = call.engine, call.request, call.engine.settings
    limits = limits_of(settings, request, call.transcript, call.lessons, call.adjustments)
    budget_beside = _budget_by_task(call, limits)
    cache = cache_for(engine, request.config, call.warnings.append)

    def summarizer_on(model: Runnable[Any, Any], backend: Backend, agent: AgentCall | None = None) -> ModelSummarizer:
        """Return a summarizer that uses this model. With `agent`, it can ask on top of the agent's own prompt."""
        lessons = engine.lessons(request, backend)
        return ModelSummarizer(model, lessons, engine.prompt, cache, settings, call.warnings.append, agent)

    candidates = []
    if engine.summarizer:
        backend = _summarizer_backend(engine, engine.summarizer, call.lessons)
        candidates.append(summarizer_on(engine.summarizer, backend))
    if request.model and settings.summarizer != "digest":
        agent = None
        if request.build_call and settings.warm_prefix:
            agent = AgentCall(limits.sizer, request.build_call)
        candidates.append(summarizer_on(request.model, call.backend, agent))

    def viewer() -> ModelSummarizer | None:
        """Return the first summarizer whose model takes images, or None."""
        return next((candidate for candidate in candidates if candidate.lessons.backend.sees_images), None)

    return Context(
        transcript=call.transcript,
        originals=request.originals,
        settings=_without_concurrency(settings) if candidates and candidates[0].backend.shares_window else settings,
        budget=budget_beside(call.ledger.task_tokens),
        budget_beside=budget_beside,
        sizer=limits.sizer,
        summarizer=candidates[0] if candidates else None,
        archive=cache,
        describer=AttachmentMemory(settings.attachment_memory, cache, viewer, call.warnings.append),
        emit=partial(engine.emit, request),
        state=_state_to_show(call),
        recall_tool=request.recall_tool or request.declared_recall_tool,
        binds_reasoning=call.backend.binds_reasoning,
        # The adapters can send only what their own framework's messages hold.
        can_show_pictures=request.originals is None and not call.backend.refuses_images,
        keeps_ledger=bool(request.thread_id or call.cached),
    )


def warm_prompt(call: Call) -> list[BaseMessage]:
    """Return the view that the model has just read, or [] if no summary can be asked for on top of it."""
    summarizer = call.context.summarizer
    can_continue = call.is_warm and isinstance(summarizer, ModelSummarizer) and summarizer.can_continue_prompts
    return call.last_view() if can_continue else []


def cache_for(engine: Engine, config: RunnableConfig, warn: Callable[[WarningEvent], None]) -> ScopedCache:
    """Return the summary cache, restricted to this run's scope and thread."""
    return ScopedCache(engine.cache, engine.scope_of(config), thread_id_in(config), warn)


def _without_concurrency(settings: Settings) -> Settings:
    """Return the settings with `concurrency=1`, since parallel summaries would overfill a shared window."""
    return settings.model_copy(update={"concurrency": 1})


def _state_to_show(call: Call) -> Mapping[str, Any]:
    """Return the state values that memory may show.

    An app that redacts its messages has not redacted its state, so it gets only the keys that it names.
    """
    is_named = "keep_state" in call.engine.settings.model_fields_set
    return {} if call.transcript.is_redacted and not is_named else call.request.state


def _budget_by_task(call: Call, limits: Limits) -> Callable[[int], Budget]:
    """Return a function that chooses the trigger and divides the window, given the size of the user's task."""
    settings, prices, has_recall = call.engine.settings, call.backend.prices, bool(call.request.recall_tool)
    growth, compacts_at_end_of_turn = call.growth, call.compacts_at_end_of_turn
    is_guessed = not call.lessons.window().is_known and "trigger" not in settings.model_fields_set

    def budget(task: int) -> Budget:
        """Choose the trigger and divide the window, for a task of this many tokens."""
        inputs = BudgetInputs(limits.window, limits.prompt, limits.fixed, task, growth, compacts_at_end_of_turn)
        trigger = choose_trigger(settings, inputs, prices)
        if is_guessed:
            trigger = replace(trigger, reason="a guess, like the window, which nothing states")
        return Budget.of(settings, inputs, trigger, has_recall=has_recall)

    return budget


def _summarizer_backend(engine: Engine, summarizer: Runnable[Any, Any], agent: Lessons) -> Backend:
    """Return the summarizer's backend. If its window is unknown, assume the agent's."""
    if not engine.settings.summarizer_window and engine.backends.of(summarizer) is agent.backend:
        return agent.backend
    backend = engine.summarizer_backends.of(summarizer)
    try:
        backend.window()
    except UnknownWindowError:
        # Assuming the agent's window is safe, since a refusal only splits the chunk.
        return engine.backends_with_window(agent.window().tokens).of(summarizer)
    return backend
