"""Seeing the request that a model is really given, whatever other middleware or a node did to it after us."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from lg_compact.core.flow import Escape
from lg_compact.engine.call import Call


class Outgrown(Escape):
    """What was added after us does not fit. Nothing has been sent."""


class Refused(Escape):
    """The provider refused the request for its size. Retry middleware must not send it again as it is."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Watch(BaseCallbackHandler):
    """Watches one attempt at a model call."""

    raise_error = True
    ignore_chain = True
    ignore_retriever = True
    ignore_custom_event = True

    def __init__(self, call: Call) -> None:
        self._context, self._view, self._backend = call.context, call.view, call.backend
        self._counted = call.context.tokens(call.ledger) - call.adjustments.overhead
        self._run: object = None
        self._models: list[object] = []
        self.overhead = call.adjustments.overhead
        self.reply: AIMessage | None = None
        self.tools_ran = False
        """Once a tool has run, the attempt must not be repeated."""

    @property
    def own_model(self) -> bool:
        """False once a fallback has taken over."""
        return self._models[:1] == self._models[-1:]

    @contextmanager
    def installed(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self.tools_ran = True

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if self.tools_ran or "lg_compact" in (kwargs.get("tags") or ()) or not self._carries_the_view(messages[0]):
            return
        self._run = kwargs["run_id"]
        self._models.append((kwargs.get("metadata") or {}).get("ls_model_name"))
        scale = self._context.scale
        known = set(map(_name_of, scale.tools))
        bound = (kwargs.get("invocation_params") or {}).get("tools") or ()
        added = [tool for tool in bound if isinstance(tool, dict) and _name_of(tool) not in {*known, None}]
        expected = [message.content for message in (*scale.system, *self._view)]
        if not added and [message.content for message in messages[0]] == expected:
            self.overhead = 0
            return
        self.overhead = max(0, scale.counter.count(messages[0], [*scale.tools, *added]) - self._counted)
        if self._counted + self.overhead > self._context.budget.limit:
            raise Outgrown

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if kwargs["run_id"] == self._run and response.generations and response.generations[0]:
            self.reply = getattr(response.generations[0][0], "message", None)

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        if kwargs["run_id"] == self._run and self._backend.overflow_in(error):
            raise Refused(error)

    def _carries_the_view(self, messages: Sequence[BaseMessage]) -> bool:
        """Other middleware makes calls of its own, to choose tools for instance."""
        newest = self._view[-1].content if self._view else None
        return len(messages) >= len(self._view) and any(message.content == newest for message in messages)


def _name_of(tool: dict[str, Any]) -> object:
    return (tool.get("function") or tool.get("toolSpec") or tool).get("name")


_current: ContextVar[Watch | None] = ContextVar("lg_compact_watch", default=None)
register_configure_hook(_current, inheritable=False)
