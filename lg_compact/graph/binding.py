"""A model call whose model, tools and settings are ours to adjust: the middleware's, and the prebuilt agent's."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, StoredLedger
from lg_compact.core.history.messages import to_json
from lg_compact.core.tokens.counting import ResponseSchema, ToolSchema
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.engine.assembly import equip
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.limits import tools_read
from lg_compact.engine.opening import open_call
from lg_compact.engine.request import Request
from lg_compact.engine.sending import send
from lg_compact.graph.schemas import schema_of
from lg_compact.graph.tools import is_ours, recall_name
from lg_compact.providers.errors import refuses_caching, refuses_tools
from lg_compact.providers.filtering import Filtering
from lg_compact.summaries.warm import rehearse_plainly

T = TypeVar("T")


class Binding:
    """Construction may block. Callers read `model`, `tools` and `settings` back when they make the call."""

    def __init__(
        self,
        engine: Engine,
        request: Request,
        tools: Sequence[Any],
        settings: Mapping[str, Any] | None = None,
        response_schemas: Sequence[ToolSchema] = (),
    ) -> None:
        """`request` holds the model, and all that does not follow from the tools and settings."""
        self.engine, self._given = engine, request
        self._response_schemas = list(map(ResponseSchema, response_schemas))
        backend = engine.backends.of(request.model)
        self._lessons = lessons = engine.lessons(backend, request)
        self._takes_tools = backend.supports_tools and not lessons.tools.active
        self.model = backend.for_agent(cast(BaseChatModel, request.model))
        self.tools = [tool for tool in tools if self._takes_tools or not is_ours(tool)]
        self._recall_is_withheld = _is_withheld(recall_name(self.tools), request, lessons.filtering)
        self.settings = self._given_settings = dict(settings or {})
        if engine.settings.prompt_caching and not lessons.cache_marker.active:
            messages = [*request.system, *request.messages]
            self.settings = self.settings | backend.cache_settings(messages, self.tools, self.settings)

    def bound(self) -> Runnable[Any, BaseMessage]:
        return self.model.bind_tools(self.tools, **self.settings) if self.tools else self.model.bind(**self.settings)

    def request(self) -> Request:
        plain = None if self._response_schemas else rehearse_plainly(self.bound, self._given.system)
        return replace(
            self._given,
            model=self.model,
            tools=[*map(schema_of, self.tools), *self._response_schemas],
            recall_tool="" if self._recall_is_withheld else recall_name(self.tools),
            rehearse=self._given.rehearse or plain,
        )

    def send(
        self, invoke: Callable[[list[BaseMessage]], T], ainvoke: Callable[[list[BaseMessage]], Awaitable[T]]
    ) -> Flow[tuple[T, StoredLedger]]:
        # A provider's built-in tools run on its side, where a dropped connection may hide that they already did.
        repeatable = all("function" in schema_of(tool) for tool in self.tools)
        try:
            call = open_call(self.engine, self._request_to_send())
            if not self._takes_tools and not self._lessons.told_of_missing_tools:
                self._say_that_tools_are_left_out(call)
            result = yield from send(
                call,
                lambda view: invoke(self._safe_to_mark(view)),
                lambda view: ainvoke(self._safe_to_mark(view)),
                repeatable=repeatable,
                withdraw=self._withdraw,
            )
        except ContextFitError:
            self._lessons.filtering = None  # next time, a filter may let fewer tools through
            raise
        return result, call.update

    def _safe_to_mark(self, view: list[BaseMessage]) -> list[BaseMessage]:
        """Older releases of langchain-anthropic write our marker into the newest block, which is the transcript's."""
        if self.settings == self._given_settings or not view or isinstance(view[-1].content, str):
            return view
        blocks = list(map(copy, view[-1].content))
        return [*view[:-1], view[-1].model_copy(update={"content": blocks})]

    def _request_to_send(self) -> Request:
        """Tools that would fill half of the window are presumed to meet a filter, until a request is seen to leave.

        If they do not, the watch stops that request before it is sent.
        """
        request, lessons = self.request(), self._lessons
        if lessons.filtering is None and request.screen:  # which is to say that there is later middleware
            schemas = to_json(tools_read(request, lessons, Filtering()))
            if 2 * estimate_text(schemas) > lessons.window().tokens:
                lessons.filtering = Filtering.at_best(request.tools)
                return self.request()
        return request

    def _withdraw(self, call: Call, error: BaseException, *, remember: bool) -> bool:
        lessons = self._lessons
        if self.tools and all(map(is_ours, self.tools)) and refuses_tools(error):
            self.tools = []
            lessons.learn_tools_refused(remember=remember)
            if not lessons.told_of_missing_tools:
                self._say_that_tools_are_left_out(call)
        elif self.settings != self._given_settings and refuses_caching(error):
            self.settings = self._given_settings
            lessons.learn_marker_refused(remember=remember)
        else:
            return False
        call.request = self.request()
        call.ledger = call.ledger.but(recall_tool=call.request.recall_tool)
        equip(call)
        return True

    def _say_that_tools_are_left_out(self, call: Call) -> None:
        self._lessons.told_of_missing_tools = True
        call.warn(
            "no_tool_support",
            f"{call.backend.name} does not support tools, so it runs without ours. "
            "auto_recall=True gives it hidden passages without a tool call.",
        )


def _is_withheld(recall_tool: str, request: Request, filtering: Filtering | None) -> bool:
    """Whether later middleware has been seen to take `recall` out, so that the view must not name it.

    A selector picks it only now and then, and every change of the view's wording would spoil the provider's cache.
    So once a thread's view has stopped naming it, that lasts.
    """
    if not recall_tool or not request.screen:  # only later middleware gives a request a screen
        return False
    if filtering and not filtering.presumed and recall_tool in filtering.withheld:
        return True
    ledger = Ledger.load_or_empty(request.ledger)
    return ledger.last_call is not None and not ledger.recall_tool
