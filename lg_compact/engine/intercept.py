"""Intercepts calls to chat models, so that compaction works on the request that a model is really given.

LangChain has no public hook that can change the messages of any model's call. So this module wraps `invoke`, `stream`
and their async twins on `BaseChatModel`, the first time that it is needed. A call goes straight through unless it is
made inside `intercepting`, or its model carries a `Marker`.
"""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from importlib.metadata import version
from typing import Any, Literal, Self

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_messages
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow, wait_on
from lg_compact.core.history.rewritten import without_leading_system
from lg_compact.engine.drivers import arun, run
from lg_compact.providers.routers import is_router

OWN_CALL_TAG = "lg_compact"
"""The tag of our own calls, such as summaries, which are never intercepted."""


@dataclass(frozen=True)
class ModelCall:
    """The arguments of one call to a chat model."""

    model: BaseChatModel
    messages: list[BaseMessage]
    config: RunnableConfig
    options: Mapping[str, Any]
    """The keyword arguments, bound ones included: tools, `stop` and the provider's settings."""

    @cached_property
    def conversation(self) -> Sequence[BaseMessage]:
        """The messages after the system prompt."""
        return without_leading_system(self.messages)

    @property
    def system(self) -> Sequence[BaseMessage]:
        """The leading system messages."""
        return self.messages[: len(self.messages) - len(self.conversation)]


Transmit = Callable[[ModelCall], Flow[AIMessage]]
"""Makes a call. It returns the reply, or the first chunk of a streamed one."""


@dataclass(frozen=True)
class Answer:
    """What a handler gives back to the model's caller."""

    message: AIMessage
    """What `Transmit` returned last, or a message in the model's place."""
    finish: Callable[[AIMessage], Flow[None]] | None = None
    """Takes the whole reply once a stream has ended."""


Handler = Callable[[ModelCall, Transmit], Flow[Answer]]


class Marker(BaseCallbackHandler):
    """Sends every call of a model to a handler. It is a callback only because those survive each copy and binding."""

    ignore_llm = ignore_chat_model = True

    def __init__(self, handler: Callable[[Handler | None], Handler]) -> None:
        self.handler = handler
        """Gives the handler of a call, from the one that is active where the call is made."""

    def __deepcopy__(self, memo: object) -> Self:
        """Return this same marker, so that a deep copy of a model keeps its handler."""
        return self


# "handling" while a call is being handled, so that a model which calls another one is intercepted once.
_active: ContextVar[Handler | Literal["handling"] | None] = ContextVar("lg_compact_handler", default=None)
_install_lock = threading.Lock()
_originals: dict[str, Callable[..., Any]] = {}


@contextmanager
def intercepting(handler: Handler) -> Iterator[None]:
    """Send the model calls that are made in this block, and in its tasks and LangChain's threads, to `handler`.

    The first use patches `BaseChatModel` for the whole process, and for good. See `install`, which may raise.
    """
    install()
    with _using_value(_active, handler):
        yield


def active_handler() -> Handler | None:
    """Return the handler of the innermost `intercepting` block, or None outside one or while a call is handled."""
    handler = _active.get()
    return None if handler == "handling" else handler


def install() -> None:
    """Wrap the methods of `BaseChatModel` for the whole process, once and for good.

    Raises:
        CompactionError: if this release of langchain-core calls models in a way that is not known here.
    """
    with _install_lock:
        if _originals:
            return
        names = [name for name in _WRAPPERS if not name.startswith("_") or hasattr(BaseChatModel, name)]
        _check_methods(names)
        for name in names:
            _originals[name] = original = getattr(BaseChatModel, name)
            setattr(BaseChatModel, name, wraps(original)(_WRAPPERS[name](original)))


def _check_methods(names: list[str]) -> None:
    """Raise `CompactionError` if a method that is wrapped or used here is missing or has another signature."""
    unknown = [name for name in names if _leading_parameters(name)[1:] != ["input", "config"]]
    if not hasattr(BaseChatModel, "_convert_input"):
        unknown.append("_convert_input")
    if unknown:
        raise CompactionError(
            f"langchain-core {version('langchain-core')} has changed BaseChatModel.{unknown[0]}, so lg_compact cannot "
            "compact a model's calls. Upgrade lg_compact, or pin an earlier langchain-core."
        )


def _leading_parameters(method: str) -> list[str]:
    """Return the names of the first three parameters of a `BaseChatModel` method, or [] if it is missing."""
    function = getattr(BaseChatModel, method, None)
    return list(inspect.signature(function).parameters)[:3] if function else []


@contextmanager
def _using_value(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """Set a context variable for the duration of the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _handler_for(model: BaseChatModel, config: RunnableConfig | None) -> Handler | None:
    """Return the handler that intercepts this call, or None if it goes straight through.

    A model's `Marker` comes before the active handler. Our own calls, nested ones and a router's go through.
    """
    active = _active.get()
    if active == "handling" or (config and OWN_CALL_TAG in (config.get("tags") or ())):
        return None
    callbacks: Any = getattr(model.callbacks, "handlers", model.callbacks) or ()
    marker = next((callback for callback in callbacks if isinstance(callback, Marker)), None)
    handler = marker.handler(active) if marker else active
    # A router must choose by the whole thread, so the call is compacted at the model that it chooses.
    return None if handler is None or is_router(model) else handler


def _to_model_call(
    model: BaseChatModel, input: Any, config: RunnableConfig | None, options: dict[str, Any]
) -> ModelCall:
    """Normalize the arguments of `invoke` or `stream` to a `ModelCall`."""
    # A prompt value would validate every message again.
    messages = _ensure_messages(input) if isinstance(input, list) else model._convert_input(input).to_messages()
    return ModelCall(model, messages, ensure_config(config), options)


def _ensure_messages(items: list[Any]) -> list[BaseMessage]:
    """Return the list itself if it holds only messages, and otherwise convert its items to messages."""
    are_messages = all(issubclass(kind, BaseMessage) for kind in set(map(type, items)))
    return items if are_messages else convert_to_messages(items)


@contextmanager
def _handling(call: ModelCall) -> Iterator[None]:
    """In this block, let model calls through unintercepted, and trace them beside `call`."""
    inherited = {key: value for key, value in call.config.items() if key not in ("run_id", "run_name")}
    with _using_value(_active, "handling"), _using_value(var_child_runnable_config, inherited):
        yield


def _call_method(method: Callable[..., Any], call: ModelCall) -> Any:
    """Call an unbound method of the model with the call's arguments."""
    return method(call.model, call.messages, call.config, **call.options)


def _transmit_with(method: Callable[..., Any]) -> Transmit:
    """Return a `Transmit` that calls this method, which must be sync or async to match the driver."""
    return lambda call: wait_on(partial(_call_method, method, call), partial(_call_method, method, call))


def _handle_unstreamed(handler: Handler, call: ModelCall, original: Callable[..., Any]) -> Flow[AIMessage]:
    """Run a call that is not streamed through the handler, and return the reply."""
    answer = yield from handler(call, _transmit_with(original))
    if answer.finish:
        yield from answer.finish(answer.message)
    return answer.message


def _wrap_invoke(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for `BaseChatModel.invoke` that sends an intercepted call to its handler."""

    def invoke(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Call the model through the active handler, or directly if there is none."""
        handler = _handler_for(self, config)
        if handler is None:
            return original(self, input, config, **options)
        call = _to_model_call(self, input, config, options)
        with _handling(call):
            return run(_handle_unstreamed(handler, call, original))

    return invoke


def _wrap_ainvoke(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for `BaseChatModel.ainvoke` that sends an intercepted call to its handler."""

    async def ainvoke(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Call the model through the active handler, or directly if there is none."""
        handler = _handler_for(self, config)
        if handler is None:
            return await original(self, input, config, **options)
        call = _to_model_call(self, input, config, options)
        with _handling(call):
            return await arun(_handle_unstreamed(handler, call, original))

    return ainvoke


class _Stream:
    """The stream of a call's latest attempt. An attempt can be repeated until its first chunk has arrived."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original
        self.chunks: Any = None
        """What follows the first chunk. None if the model was not called."""

    def transmit(self, call: ModelCall) -> Flow[AIMessage]:
        """Start the model's stream, and return its first chunk."""
        self.chunks = _call_method(self._original, call)
        return wait_on(partial(next, self.chunks), partial(anext, self.chunks))


def _as_only_chunk(message: AIMessage) -> AIMessageChunk:
    """Turn an answer given in the model's place, such as a slash command's, into the one chunk of a stream."""
    return AIMessageChunk(content=message.content, response_metadata=message.response_metadata, chunk_position="last")


def _finish_stream(answer: Answer, chunks: list[Any]) -> Flow[list[AIMessageChunk]]:
    """Join the chunks, and pass the whole reply to `answer.finish`.

    Return one more chunk to stream if that added to the reply's metadata, or else none.
    """
    # A model that cannot stream gives its whole reply as the one chunk.
    whole = add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0]
    known = set(whole.response_metadata)
    if answer.finish:
        yield from answer.finish(whole)
    added = {key: value for key, value in whole.response_metadata.items() if key not in known}
    return [AIMessageChunk(content="", response_metadata=added)] if added and len(chunks) > 1 else []


def _wrap_stream(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for `BaseChatModel.stream` that sends an intercepted call to its handler."""

    def stream(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        """Stream the reply through the active handler, or directly if there is none."""
        handler = _handler_for(self, config)
        if handler is None:
            yield from original(self, input, config, **options)
            return
        call, attempt = _to_model_call(self, input, config, options), _Stream(original)
        with _handling(call):
            answer = run(handler(call, attempt.transmit))
        if attempt.chunks is None:
            yield _as_only_chunk(answer.message)
            return
        chunks = []
        chunk: AIMessage | None = answer.message
        with closing(attempt.chunks):
            while chunk is not None:
                chunks.append(chunk)
                yield chunk
                with _using_value(_active, "handling"):
                    chunk = next(attempt.chunks, None)
        with _handling(call):
            last = run(_finish_stream(answer, chunks))
        yield from last

    return stream


def _wrap_astream(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for `BaseChatModel.astream` that sends an intercepted call to its handler."""

    async def astream(
        self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        """Stream the reply through the active handler, or directly if there is none."""
        handler = _handler_for(self, config)
        if handler is None:
            async with aclosing(original(self, input, config, **options)) as untouched:
                async for each in untouched:
                    yield each
            return
        call, attempt = _to_model_call(self, input, config, options), _Stream(original)
        with _handling(call):
            answer = await arun(handler(call, attempt.transmit))
        if attempt.chunks is None:
            yield _as_only_chunk(answer.message)
            return
        chunks = []
        chunk: AIMessage | None = answer.message
        async with aclosing(attempt.chunks):
            while chunk is not None:
                chunks.append(chunk)
                yield chunk
                with _using_value(_active, "handling"):
                    chunk = await anext(attempt.chunks, None)
        with _handling(call):
            last = await arun(_finish_stream(answer, chunks))
        for chunk in last:
            yield chunk

    return astream


def _capture_compacted_call(handler: Handler, call: ModelCall) -> Flow[ModelCall]:
    """Run the handler without calling the model, and return the compacted call that it would have made."""
    made = [call]

    def capture(outgoing: ModelCall) -> Flow[AIMessage]:
        """Record the call instead of sending it, and return an empty reply."""
        yield from ()
        made.append(outgoing)
        return AIMessageChunk(content="")

    yield from handler(call, capture)
    return made[-1]


def _wrap_event_stream(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for the method behind `stream_events(version="v3")` that compacts the call first."""

    def events(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Start the event stream on the compacted call, or on the call as it is if no handler is active."""
        handler = _handler_for(self, config)
        if handler is None:
            return original(self, input, config, **options)
        call = _to_model_call(self, input, config, options)
        with _handling(call):
            return _call_method(original, run(_capture_compacted_call(handler, call)))

    return events


def _wrap_async_event_stream(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for the method behind `astream_events(version="v3")` that compacts the call first."""

    async def events(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Start the event stream on the compacted call, or on the call as it is if no handler is active."""
        handler = _handler_for(self, config)
        if handler is None:
            return await original(self, input, config, **options)
        call = _to_model_call(self, input, config, options)
        with _handling(call):
            return await _call_method(original, await arun(_capture_compacted_call(handler, call)))

    return events


# The last two serve `stream_events(version="v3")`, which older releases lack.
_WRAPPERS = {
    "invoke": _wrap_invoke,
    "ainvoke": _wrap_ainvoke,
    "stream": _wrap_stream,
    "astream": _wrap_astream,
    "_chat_model_stream_v3": _wrap_event_stream,
    "_achat_model_stream_v3": _wrap_async_event_stream,
}
