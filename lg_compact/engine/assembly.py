"""Equipping a `Step` with the real counter, summarizer and cache for one request."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable

from lg_compact.core.context import Context
from lg_compact.core.errors import ContextFitError, UnknownWindowError
from lg_compact.core.events import WarningEvent
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.budget import Budget, reply_reserve
from lg_compact.core.tokens.scale import Scale
from lg_compact.engine.drivers import run
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.models.backend import Backend
from lg_compact.summaries.attachments import AttachmentMemory
from lg_compact.summaries.cache import ScopedCache
from lg_compact.summaries.summarizer import AgentCall, ModelSummarizer

_SAFE_SHARE_OF_AN_ESTIMATE = 0.96
_LEAST_ROOM = 64


def assemble(
    engine: Engine,
    request: Request,
    backend: Backend,
    transcript: Transcript,
    *,
    overhead: int,
    ceiling: int | None,
    warn: Callable[[WarningEvent], None],
) -> Context:
    settings = engine.settings
    scale = Scale(backend.counter, request.system, request.tools, overhead)
    scope = settings.cache_scope if isinstance(settings.cache_scope, str) else settings.cache_scope(request.config)
    thread = request.config.get("configurable", {}).get("thread_id", "")
    cache = ScopedCache(engine.cache, str(scope), str(thread), warn)

    def summarizer_on(model: Runnable[Any, Any], its: Backend, call: AgentCall | None = None) -> ModelSummarizer:
        health = engine.health[its.identity]
        return ModelSummarizer(model, its, engine.prompt, cache, health, engine.background, run, call)

    candidates = []
    if engine.summarizer:
        candidates.append(summarizer_on(engine.summarizer, _summarizer_backend(engine, engine.summarizer, backend)))
    if request.model and settings.summarizer != "digest":
        reproducible = settings.warm_prefix and not settings.background and not overhead
        call = AgentCall(scale, partial(_bound, request, backend)) if reproducible else None
        candidates.append(summarizer_on(request.model, backend, call if request.bind_settings is not None else None))

    def viewer() -> ModelSummarizer | None:
        return next((candidate for candidate in candidates if candidate.backend.sees_images), None)

    return Context(
        transcript=transcript,
        originals=request.originals or request.messages,
        settings=settings,
        budget=_budget(engine, backend, scale, transcript, ceiling),
        scale=scale,
        summarizer=candidates[0] if candidates else None,
        archive=cache,
        describer=AttachmentMemory(settings.attachment_memory, cache, viewer, warn),
        emit=partial(engine.reporter.emit, request.stream),
        binds_reasoning=backend.binds_reasoning,
        keeps_ledger=thread not in ("", None),
    )


def _budget(engine: Engine, backend: Backend, scale: Scale, transcript: Transcript, ceiling: int | None) -> Budget:
    settings, window = engine.settings, backend.window()
    reserve = reply_reserve(settings, window.tokens, backend.reply_tokens)
    if window.input_only and settings.reply_tokens is None:
        reserve = 0
    limit = int((window.tokens - reserve) * (1 if backend.counter.exact else _SAFE_SHARE_OF_AN_ESTIMATE))
    limit = min(limit, ceiling or limit)
    fixed = scale.fixed(transcript.messages[: transcript.start])
    if fixed + _LEAST_ROOM > limit:
        raise ContextFitError(
            f"The system prompt and {len(scale.tools)} tool schemas take {fixed:,} tokens, and a window of "
            f"{window.tokens:,} with {reserve:,} reserved for the reply allows a prompt of {limit:,}. "
            "Shorten the system prompt, bind fewer tools or use a larger window."
        )
    return Budget.of(settings, window.tokens, limit, fixed)


def _summarizer_backend(engine: Engine, summarizer: Runnable[Any, Any], agent: Backend) -> Backend:
    if not engine.settings.summarizer_window and engine.backends.of(summarizer) is agent:
        return agent
    backend = engine.summarizer_backends.of(summarizer)
    try:
        backend.window()
    except UnknownWindowError:
        # Nothing tells. Take it for as large as the agent's: a refusal only splits the chunk.
        return engine.backends.of(summarizer)
    return backend


def _bound(request: Request, backend: Backend, tokens: int) -> Runnable[Any, Any]:
    model: Any = request.model
    settings = request.bind_settings or {}
    # Switching thinking off would void an explicit cache, which is the whole point of this request.
    if "cache_control" not in settings:
        model = backend.for_summary(model, tokens)
    bound: Runnable[Any, Any] = model.bind_tools(request.tools, **settings) if request.tools else model.bind(**settings)
    return bound
