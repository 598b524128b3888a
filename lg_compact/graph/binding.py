"""A model call whose model, tools and settings are ours to adjust: the middleware's, and the prebuilt agent's."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from lg_compact.core.events import warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.engine import Engine
from lg_compact.engine.opening import open_call
from lg_compact.engine.request import Request
from lg_compact.engine.sending import send
from lg_compact.graph.tools import is_ours, recall_name, schema_of
from lg_compact.models.errors import refuses_caching, refuses_tools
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
        self.engine, self._given, self._response_schemas = engine, request, response_schemas
        self._backend = backend = engine.backends.of(request.model)
        self.model = backend.for_agent(cast(BaseChatModel, request.model))
        self.tools = [tool for tool in tools if backend.supports_tools or not is_ours(tool)]
        self.settings = self._given_settings = dict(settings or {})
        if engine.settings.prompt_caching:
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
            recall_tool=recall_name(self.tools),
            rehearse=self._given.rehearse or plain,
        )

    def send(
        self, invoke: Callable[[list[BaseMessage]], T], ainvoke: Callable[[list[BaseMessage]], Awaitable[T]]
    ) -> Flow[tuple[T, StoredLedger]]:
        if not self._backend.supports_tools:
            yield from self._say_once_that_tools_are_left_out()
        # A provider's built-in tools run on its side, where a dropped connection may hide that they already did.
        repeatable = all("function" in schema_of(tool) for tool in self.tools)
        try:
            call = open_call(self.engine, self.request())
            return (yield from send(call, invoke, ainvoke, repeatable=repeatable)), call.update
        except Exception as error:
            if not self._withdraw_what_was_refused(error):
                raise
        return (yield from self.send(invoke, ainvoke))

    def _withdraw_what_was_refused(self, error: Exception) -> bool:
        """Only what we added is withdrawn. Returns whether there was any."""
        if self.tools and all(map(is_ours, self.tools)) and refuses_tools(error):
            self.tools = []
            self._backend.learn_tools_refused()
        elif self.settings != self._given_settings and refuses_caching(error):
            self.settings = self._given_settings
            self._backend.learn_caching_refused()
        else:
            return False
        return True

    def _say_once_that_tools_are_left_out(self) -> Flow[None]:
        if self._backend.identity not in self.engine.told_of_missing_tools:
            self.engine.told_of_missing_tools.add(self._backend.identity)
            message = (
                f"{self._backend.name} does not support tools, so it runs without ours. "
                "auto_recall=True gives it hidden passages without a tool call."
            )
            yield from self.engine.reporter.emit(self._given.stream, warning("no_tool_support", message))
