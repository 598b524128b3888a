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
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.call import Call
from lg_compact.engine.limits import tools_read
from lg_compact.providers.filtering import Filtering, name_of, tools_in

# A request that lost more than this share after us is no longer the one that we counted.
_NOTABLE_LOSS = 0.05
# Where tools were presumed to be withheld, more than this share of the window in them calls for a new plan.
_NOTABLE_SURPRISE = 0.1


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
        self._call, self._view, self._counted = call, call.view, call.tokens
        self._run: object = None
        """The latest that may be the agent's call."""
        self._models: list[str] = []
        """For each run that was given the view: "" if it was our model's, else the other's name."""
        self.overhead = call.adjustments.overhead
        self.tokens = self._counted
        """The size of the request as it left."""
        self.filtering: Filtering | None = None
        self.reply: AIMessage | None = None
        self.altered = False
        """Whether a model was called, but not with all of the view."""
        self.model_failed = False
        """Whether the agent's call raised an error. If it did not, an error is some other model's or service's."""
        self.tools_ran = False
        """Once a tool has run, the attempt must not be repeated."""

    @property
    def own_model(self) -> bool:
        """Whether the view was last seen to go to the model that it was made for."""
        return self._models[-1:] == [""]

    @property
    def other_model(self) -> bool:
        return any(self._models[-1:])

    @property
    def stand_in(self) -> str:
        """The model that later middleware called in place of ours. Unlike a fallback, it will be called again."""
        return self._models[0] if len(set(self._models)) == 1 else ""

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
        bound = tools_in(kwargs.get("invocation_params") or {})
        if self.tools_ran or "lg_compact" in (kwargs.get("tags") or ()) or self._is_side_call(bound, kwargs):
            return
        if not self._carries_the_view(messages[0]):
            if not self._models:
                self._run, self.altered = kwargs["run_id"], True
            return
        self._run, self.altered = kwargs["run_id"], False
        self._models.append(self._call.backend.other_model_in(serialized, kwargs.get("metadata")))
        self._measure(messages[0], bound)

        budget, presumed = self._call.context.budget, self._call.lessons.filtering
        if self.tokens > max(self._counted, budget.limit):
            raise Outgrown
        if presumed and presumed.presumed and self.tokens > self._counted + _NOTABLE_SURPRISE * budget.window:
            raise Outgrown

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if kwargs["run_id"] == self._run and response.generations and response.generations[0]:
            self.reply = getattr(response.generations[0][0], "message", None)

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        if kwargs["run_id"] != self._run:
            return
        self.model_failed = True
        if self._models and self._call.backend.overflow_in(error):
            raise Refused(error)

    def _is_side_call(self, bound: Sequence[ToolSchema] | None, run: dict[str, Any]) -> bool:
        """Other middleware makes calls of its own, to choose tools for instance, and may show them the view."""
        ours = set(map(name_of, self._call.request.tools))
        if "lc_internal_call" in (run.get("metadata") or {}):
            return True
        if not ours or not ours.isdisjoint(map(name_of, bound or ())):
            return False
        is_structured = "ls_structured_output_format" in (run.get("options") or {})
        return is_structured or "nostream" in (run.get("tags") or ())

    def _carries_the_view(self, messages: Sequence[BaseMessage]) -> bool:
        if not self._view or len(messages) < len(self._view):
            return False
        newest = self._view[-1]
        return any(message.content == newest.content or (newest.id and message.id == newest.id) for message in messages)

    def _measure(self, messages: Sequence[BaseMessage], bound: Sequence[ToolSchema] | None) -> None:
        request, lessons, scale = self._call.request, self._call.lessons, self._call.context.scale
        self.filtering = Filtering() if bound is None else Filtering.between(request.tools, bound)
        tools = tools_read(request, lessons, self.filtering)
        known = {"", *map(name_of, request.tools)}
        added = lessons.backend.counted_tools([tool for tool in bound or () if name_of(tool) not in known], messages)
        ours = [*scale.system, *self._view]
        if tools == scale.tools:
            self.tokens = self._counted - scale.overhead
        else:
            self.tokens = scale.count(ours, tools)
        self.overhead = 0
        if added or [message.content for message in messages] != [message.content for message in ours]:
            difference = scale.count(messages, [*tools, *added]) - self.tokens
            self.altered = difference < -_NOTABLE_LOSS * self.tokens
            self.overhead = max(0, difference)
            self.tokens += self.overhead


_current: ContextVar[Watch | None] = ContextVar("lg_compact_watch", default=None)
register_configure_hook(_current, inheritable=False)
