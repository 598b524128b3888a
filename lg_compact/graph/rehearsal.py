"""Finding out what later middleware does to a request, by running it and stopping short of the model.

A summary is a request too. It must not hold what a redactor hides from the agent's model, and it shares the
provider's cache only if it is dressed exactly as the agent's own requests are. Later middleware is reached only
through the handler, so the handler is called for a dry run. That happens only when a summary is about to be written,
or taken from another agent.

No model is called in a dry run, not even one that a middleware calls for itself, and nothing is traced or streamed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn
from uuid import uuid4

from langchain.agents.middleware import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langsmith import tracing_context

from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.flow import Escape, Flow, wait_on
from lg_compact.graph.langgraph_internals import with_runtime
from lg_compact.providers.backend import Backend
from lg_compact.providers.copies import borrowing_class, copy_as
from lg_compact.summaries.warm import Outgoing

_WITHHELD = "[withheld]"
_UNCHECKED = (
    "What later middleware does to the messages could not be found out without calling a model. The summarizer is "
    "sent them as they are. If a middleware hides something from the model, list it before CompactionMiddleware."
)
# A redactor leaves most of a result. With less than this left, a placeholder has taken its place.
_SHARE_LEFT_BY_CLEARING = 0.25


class _Stopped(Escape):
    """A dry run has come to a model call."""

    def __init__(self, messages: Sequence[BaseMessage], model: Runnable[Any, Any] | None, other: str = "") -> None:
        self.messages = list(messages)
        self.model = model
        """With all that was bound to it. None unless it is the agent's own."""
        self.other = other
        """The name of a model that was called in place of the agent's."""


_Ending = _Stopped | Exception | None
"""The call that a dry run came to, or the error that ended it. None if a middleware answered by itself."""

_Shown = dict[str | None, BaseMessage]
"""Messages as they reach the model, by the ids that they were given."""


class _StopAnyModel(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        other = self._backend.other_model_in(serialized, kwargs.get("metadata"))
        raise _Stopped(messages[0], None, other)


# A hook reaches even a call that is given callbacks of its own.
_stop: ContextVar[_StopAnyModel | None] = ContextVar("lg_compact_dry_run", default=None)
register_configure_hook(_stop, inheritable=True)


@dataclass
class Rehearsal:
    """The dry runs of one model call."""

    handler: Callable[[ModelRequest[Any]], Any]
    request_for: Callable[[Sequence[BaseMessage]], ModelRequest[Any]]
    """What the handler is given for a view."""
    summarized: Callable[[], int]
    """How many messages have their summaries already."""
    backend: Backend
    """Of the agent's model."""
    emit: Callable[[WarningEvent], Flow[None]]
    warned: bool = False
    needs_tools: bool = False
    """Whether later middleware refuses any request that has no tools."""

    def rehearse(self, view: Sequence[BaseMessage]) -> Flow[Outgoing | None]:
        stopped = yield from self._dry_run(self.request_for(_copies(view)))
        # With fewer messages it is some middleware's own call, such as one that selects tools.
        if not isinstance(stopped, _Stopped) or stopped.model is None or len(stopped.messages) < len(view):
            return None
        return Outgoing(stopped.model, stopped.messages)

    def screen(self, messages: Sequence[BaseMessage]) -> Flow[Sequence[BaseMessage] | None]:
        """The messages as the agent's model would be shown them. None if it would not be shown them at all."""
        probes = _probes(messages)
        shown, ending = yield from self._shown(probes)
        if not isinstance(ending, _Stopped):
            shown = yield from self._shown_after_refusal(probes)
            if not shown:
                yield from self._warn(_refused(ending))
                return None
        if probes and not shown:
            yield from self._warn(warning("redaction_unchecked", _UNCHECKED))
            return messages
        # Middleware that drops or clears old messages showed them when they were new, so those are tried as new ones.
        for round_ in _rounds(probes[self.summarized() :]):
            gone = [probe.id for probe in round_ if _is_gone(probe, shown.get(probe.id))]
            if gone:
                again, _ = yield from self._shown(round_)
                shown |= {name: again[name] for name in gone if name in again}
        screened = [shown.get(probe.id) or _withheld(probe) for probe in probes]
        return [new.model_copy(update={"id": old.id}) for new, old in zip(screened, messages, strict=True)]

    def hides_nothing(self, messages: Sequence[BaseMessage]) -> Flow[bool]:
        """Whether every one of these is known to reach the model as it is."""
        probes = _probes(messages)
        shown, _ = yield from self._shown(probes)
        return all(probe.id in shown and _substance(shown[probe.id]) == _substance(probe) for probe in probes)

    def _shown_after_refusal(self, probes: Sequence[BaseMessage]) -> Flow[_Shown]:
        """Empty if the refusal is about what the messages say.

        It may only be about the dry run, which has no tools and is far longer than a real request.
        """
        _, ending = yield from self._shown([])
        if not isinstance(ending, _Stopped):
            self.needs_tools = True
            shown, ending = yield from self._shown(probes)
            if isinstance(ending, _Stopped):
                return shown
        shown = {}
        for round_ in _rounds(probes):
            found, ending = yield from self._shown(round_)
            if not isinstance(ending, _Stopped):
                return {}
            shown |= found
        return shown

    def _shown(self, probes: Sequence[BaseMessage]) -> Flow[tuple[_Shown, _Ending]]:
        """Those that reach the model, as they reach it, by their ids."""
        # Reminders and cache markers go on the last message, so that is one of ours. Without tools, a tool selector
        # has nothing to ask its model.
        closing = HumanMessage("Go on.", id=str(uuid4()))
        request = self.request_for([*_copies(probes), closing])
        if not self.needs_tools:
            request = request.override(tools=[], response_format=None)
        ending = yield from self._dry_run(request)
        if not isinstance(ending, _Stopped):
            return {}, ending
        found = _matched([*probes, closing], ending.messages)
        found.pop(closing.id, None)
        if found and ending.other:
            message = (
                f"Later middleware sends this run to {ending.other}, but the window and the summaries are those of "
                f"{self.backend.name}. List CompactionMiddleware after the middleware that chooses the model."
            )
            yield from self._warn(warning("model_swapped", message))
        return found, ending

    def _warn(self, event: WarningEvent) -> Flow[None]:
        if not self.warned:
            self.warned = True
            yield from self.emit(event)

    def _dry_run(self, request: ModelRequest[Any]) -> Flow[_Ending]:
        runtime = request.runtime.override(stream_writer=lambda _: None)
        request = request.override(model=_stopping(request.model), runtime=runtime)  # type: ignore[call-arg]
        config = with_runtime({**ensure_config(), "callbacks": None}, runtime)

        def run() -> None:
            with _unseen(config, self.backend):
                self.handler(request)

        async def arun() -> None:
            with _unseen(config, self.backend):
                await self.handler(request)

        try:
            yield from wait_on(run, arun)
        except (_Stopped, Exception) as ending:
            return ending
        return None


@contextmanager
def _unseen(config: RunnableConfig, backend: Backend) -> Iterator[None]:
    config_token = var_child_runnable_config.set(config)
    stop_token = _stop.set(_StopAnyModel(backend))
    try:
        with tracing_context(enabled=False, parent=False):
            yield
    finally:
        _stop.reset(stop_token)
        var_child_runnable_config.reset(config_token)


def _stopping(model: BaseChatModel) -> BaseChatModel:
    """A copy that gives itself up when it is called, so that what was bound to it can be used for a real call."""
    if not isinstance(model, BaseChatModel):
        return model
    borrowing: type = borrowing_class(type(model))
    return copy_as(model, _stopping_class(borrowing))


@lru_cache(64)
def _stopping_class(real: type[BaseChatModel]) -> type[BaseChatModel]:
    """A subclass under the same name, because middleware asks what kind of model it has been given."""

    def invoke(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> NoReturn:
        messages = [HumanMessage(input)] if isinstance(input, str) else convert_to_messages(input)
        raise _Stopped(messages, copy_as(self, real).bind(**kwargs))

    async def ainvoke(self: BaseChatModel, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> NoReturn:
        invoke(self, input, config, **kwargs)

    return type(real.__name__, (real,), {"__module__": real.__module__, "invoke": invoke, "ainvoke": ainvoke})


def _probes(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Copies that can be told apart by their ids."""
    return [message.model_copy(update={"id": str(uuid4())}) for message in messages]


def _substance(message: BaseMessage) -> object:
    return message.content, getattr(message, "tool_calls", None)


def _copies(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Some middleware edits in place."""
    return [message.model_copy() for message in messages]


def _matched(given: Sequence[BaseMessage], sent: Sequence[BaseMessage]) -> _Shown:
    """What became of each given message. Middleware that builds messages anew keeps at least their order."""
    ids = {message.id for message in given}
    found = {message.id: message for message in sent if message.id in ids}
    lost = [message for message in given if message.id not in found]
    new = [message for message in sent if message.id not in ids]
    for kind in {message.type for message in lost} - {"system"}:
        old_ones = [message for message in lost if message.type == kind]
        new_ones = [message for message in new if message.type == kind]
        if len(old_ones) == len(new_ones):
            found |= {old.id: twin for old, twin in zip(old_ones, new_ones, strict=True)}
    return found


def _rounds(messages: Sequence[BaseMessage]) -> list[list[BaseMessage]]:
    rounds: list[list[BaseMessage]] = []
    for message in messages:
        if not rounds or message.type != "tool":
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def _is_gone(message: BaseMessage, shown: BaseMessage | None) -> bool:
    if shown is None:
        return True
    return message.type == "tool" and len(shown.text) < _SHARE_LEFT_BY_CLEARING * len(message.text)


def _withheld(message: BaseMessage) -> BaseMessage:
    """In place of a message that the model is never shown."""
    if isinstance(message, AIMessage):
        return AIMessage(_WITHHELD, tool_calls=[{**call, "args": {}} for call in message.tool_calls])
    return message.model_copy(update={"content": _WITHHELD})


def _refused(ending: _Ending) -> WarningEvent:
    how = f"raised {type(ending).__name__}" if isinstance(ending, Exception) else "answered by itself"
    message = (
        f"Later middleware {how} when it was tried on these messages, so no summarizer is sent them, and digests "
        "stand in for summaries. If that middleware guards nothing, list it before CompactionMiddleware."
    )
    return warning("redaction_unchecked", message)
