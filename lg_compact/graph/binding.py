"""A model call whose model, tools and settings are ours to adjust: the middleware's, and the prebuilt agent's."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_compact.core.events import warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.engine.sending import send
from lg_compact.graph.state import current_stream
from lg_compact.graph.tools import is_ours, recall_name, schema_of
from lg_compact.models.errors import refuses_caching, refuses_tools

T = TypeVar("T")


@dataclass
class Binding:
    """Construction may block. Callers read `model`, `tools` and `settings` back when they make the call."""

    engine: Engine
    model: BaseChatModel
    system: Sequence[BaseMessage]
    tools: list[Any]
    messages: Sequence[BaseMessage]
    ledger: Mapping[str, Any] | None
    config: RunnableConfig
    settings: dict[str, Any] = field(default_factory=dict)
    response_schemas: Sequence[ToolSchema] = ()
    stored: Sequence[BaseMessage] | None = None

    def __post_init__(self) -> None:
        self._backend = backend = self.engine.backends.of(self.model)
        self.model = backend.for_agent(self.model)
        self._given_settings = self.settings
        if self.engine.settings.prompt_caching:
            self.settings = self.settings | backend.cache_settings(
                [*self.system, *self.messages], self.tools, self.settings
            )
        if not backend.supports_tools:
            self.tools = [tool for tool in self.tools if not is_ours(tool)]

    def request(self) -> Request:
        return Request(
            messages=self.messages,
            ledger=self.ledger,
            model=self.model,
            system=self.system,
            tools=[*map(schema_of, self.tools), *self.response_schemas],
            recall_tool=recall_name(self.tools),
            bind_settings=None if self.response_schemas else self.settings,
            stored=self.stored,
            stream=current_stream(),
            config=self.config,
        )

    def send(
        self, invoke: Callable[[list[BaseMessage]], T], ainvoke: Callable[[list[BaseMessage]], Awaitable[T]]
    ) -> Flow[tuple[T, StoredLedger]]:
        if not self._backend.supports_tools:
            yield from self._say_once_that_tools_are_left_out()
        # A provider's built-in tools run on its side, where a dropped connection may hide that they already did.
        repeatable = all("function" in schema_of(tool) for tool in self.tools)
        try:
            call = Call(self.engine, self.request())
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
            yield from self.engine.reporter.emit(current_stream(), warning("no_tool_support", message))
