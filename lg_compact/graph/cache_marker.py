"""Prompt caching for a node that calls its model itself, where only the messages are ours to change.

Claude takes a marker only on a block, and a node may read any message's content as a string. So the node is lent
plain messages, and a callback turns one of them into marked blocks for just as long as the model is reading it.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook

from lg_compact.engine.call import Call
from lg_compact.graph.loan import Loan
from lg_compact.providers.backend import Backend
from lg_compact.providers.description import describe
from lg_compact.providers.errors import refuses_caching

_Content = str | list[str | dict[str, Any]]


class CacheMarker:
    """The marker of one call. It is none until `choose` has found that the model takes one."""

    def __init__(self) -> None:
        self._marker: Mapping[str, Any] = {}

    def choose(self, call: Call) -> Mapping[str, Any]:
        """Returns the arguments that the node would have to bind, if the provider takes a marker in no other way."""
        request = call.request
        if not call.engine.settings.prompt_caching or call.lessons.cache_marker.active:
            return {}
        bound = getattr(request.model, "kwargs", {})
        wanted = call.backend.cache_settings([*request.system, *request.messages], request.tools, bound)
        if wanted and describe(request.model).family == "anthropic":
            self._marker = wanted
            return {}
        return wanted

    def withdraw(self, call: Call, error: BaseException, *, remember: bool) -> bool:
        if not (self._marker and refuses_caching(error)):
            return False
        self._marker = {}
        call.lessons.learn_marker_refused(remember=remember)
        return True

    def placed(self, prompt: Sequence[BaseMessage]) -> list[BaseMessage]:
        """A summary request with the marker before its last message, where the node's own request had it."""
        marked = list(prompt)
        place = self._place_in(prompt[:-1])
        if place is not None:
            marked[place] = prompt[place].model_copy(update={"content": self._marked_content(prompt[place])})
        return marked

    @contextmanager
    def in_model_calls(self, loan: Loan, backend: Backend) -> Iterator[None]:
        """Have the marker in the lent view whenever the node calls this model. Enter it before the view is lent."""
        place, marking = self._place_in(loan.view), None
        if place is not None:
            message = loan.lend_copy(place)
            marking = _Marking(message, self._marked_content, backend)
        token = _marking.set(marking)
        try:
            yield
        finally:
            _marking.reset(token)
            if marking:
                marking.unmark()

    def _place_in(self, view: Sequence[BaseMessage]) -> int | None:
        """That of the last user message or result that can take the marker."""
        if not self._marker:
            return None
        places = reversed(range(len(view)))
        return next((place for place in places if _can_be_marked(view[place])), None)

    def _marked_content(self, message: BaseMessage) -> _Content:
        if not _can_be_marked(message):  # the node has edited it
            return message.content
        *earlier, last = _blocks(message)
        return [*earlier, {**last, **self._marker}]


class _Marking(BaseCallbackHandler):
    """Keeps a message marked from the start of a model call until the model answers."""

    run_inline = True

    def __init__(self, message: BaseMessage, marked: Callable[[BaseMessage], _Content], backend: Backend) -> None:
        self._message, self._marked, self._backend = message, marked, backend
        self._plain: _Content | None = None
        """The message's own content, while it is marked."""
        self._waiting: set[UUID] = set()
        self._lock = threading.Lock()  # a node may make several calls at once

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if self._backend.other_model_in(serialized, kwargs.get("metadata")):
            return
        with self._lock:
            self._waiting.add(kwargs["run_id"])
            if self._plain is None:
                self._plain = self._message.content
                self._message.content = self._marked(self._message)

    def _answered(self, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            self._waiting.discard(kwargs["run_id"])
            if not self._waiting:
                self.unmark()

    on_llm_new_token = on_llm_end = on_llm_error = _answered

    def unmark(self) -> None:
        if self._plain is not None:
            self._message.content, self._plain = self._plain, None


_marking: ContextVar[_Marking | None] = ContextVar("lg_compact_marking", default=None)
register_configure_hook(_marking, inheritable=True)


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]


def _can_be_marked(message: BaseMessage) -> bool:
    if not message.content or not isinstance(message, HumanMessage | ToolMessage):
        return False
    last = _blocks(message)[-1]
    return last.get("type") == "text" and bool(last.get("text", "").strip())  # Claude refuses a marker on empty text
