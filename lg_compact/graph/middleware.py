"""Compaction for `create_agent` and deepagents. It wraps the model call, and so adds no step to the graph."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AnyMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.types import Command

from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.commands import answer_command
from lg_compact.engine.drivers import arun, run
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.graph.binding import Binding
from lg_compact.graph.langchain_internals import calls_the_model, configured
from lg_compact.graph.loan import are_the_same
from lg_compact.graph.rehearsal import Rehearsal
from lg_compact.graph.sharing import SharedLedger, SharingOwner
from lg_compact.graph.state import LEDGER_KEY, MESSAGES_KEY, MiddlewareState, current_stream
from lg_compact.graph.storage import StorageAdvice
from lg_compact.graph.tools import build_tools, check_names

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]


class CompactionMiddleware(AgentMiddleware[MiddlewareState, Any, Any], SharingOwner):
    """Keeps every request of an agent inside its model's window. The transcript stays whole.

    ```python
    agent = create_agent(model, tools, middleware=[CompactionMiddleware()], state_schema=CompactionState)
    ```

    Args:
        name: What the agent calls this middleware. In deepagents, `SummarizationMiddleware` replaces the built-in one.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.
    """

    state_schema = MiddlewareState

    def __init__(
        self,
        *,
        name: str = "CompactionMiddleware",
        settings: Settings | None = None,
        **keywords: Unpack[SettingsKeywords],
    ) -> None:
        self._name, self._engine = name, Engine(Settings.of(keywords, settings))
        self.tools = build_tools(self._engine.settings, self._engine.searcher) if self._engine.settings.enabled else []
        self._storage_advice = StorageAdvice(self._engine, MESSAGES_KEY)

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response | ExtendedModelResponse[Any]:
        if not self._engine.settings.enabled:
            return handler(request)
        return run(self._call(request, handler))

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response | ExtendedModelResponse[Any]:
        if not self._engine.settings.enabled:
            return await handler(request)
        return await arun(self._call(request, handler))

    def _call(self, request: _Request, handler: Callable[[_Request], Any]) -> Flow[ExtendedModelResponse[Any]]:
        check_names([*request.tools, *self.tools])
        engine = self._engine
        given = self._read(request)
        backend = engine.backends.of(given.model)
        emit = partial(engine.reporter.emit, given.stream)
        shared = SharedLedger(engine, given)
        if calls_the_model(handler):
            given = shared.request()
        else:
            trial = Rehearsal(handler, partial(_with_messages, request), lambda: 0, backend, emit)
            given = yield from shared.checked_request(trial.hides_nothing)
        yield from self._storage_advice.give(given)

        def request_for(view: Sequence[BaseMessage]) -> _Request:
            messages = cast(list[AnyMessage], view)
            return request.override(
                model=binding.model, messages=messages, tools=binding.tools, model_settings=binding.settings
            )

        def invoke(view: list[BaseMessage]) -> Any:
            return handler(request_for(view))

        schemas = _response_schemas(request.response_format)
        rehearsal = Rehearsal(handler, request_for, partial(_summarized, given.ledger), backend, emit)
        if not calls_the_model(handler):
            given = replace(given, rehearse=rehearsal.rehearse, screen=rehearsal.screen)
        elif schemas or request.tool_choice:  # the agent binds these in ways of its own
            given = replace(given, rehearse=rehearsal.rehearse)
        binding = Binding(engine, given, request.tools, request.model_settings, schemas)
        answer = yield from answer_command(engine, binding.request())
        if answer:
            reply, changes = answer
            update = yield from shared.keep(changes)
            return ExtendedModelResponse(ModelResponse([reply]), Command(update={LEDGER_KEY: update, "jump_to": "end"}))
        # The handler is sync or async as the driver is, so one function serves as both.
        response, changes = yield from binding.send(invoke, invoke)
        update = yield from shared.keep(changes)
        return ExtendedModelResponse(response, Command(update={LEDGER_KEY: update}))

    def _read(self, request: _Request) -> Request:
        settings, config = self._engine.settings, ensure_config()
        state = cast(dict[str, Any], request.state)
        stored = state.get(MESSAGES_KEY, [])
        return Request(
            messages=request.messages,
            ledger=state.get(LEDGER_KEY),
            model=configured(request.model, config),
            system=[request.system_message] if request.system_message else [],
            state={key: state.get(key) for key in settings.keep_state},
            stored=None if are_the_same(stored, request.messages) else stored,
            stream=current_stream(settings),
            config=config,
        )


def _with_messages(request: _Request, messages: Sequence[BaseMessage]) -> _Request:
    return request.override(messages=cast(list[AnyMessage], messages))


def _summarized(ledger: Mapping[str, Any] | None) -> int:
    """How many messages have their summaries already."""
    return sum(summary.count for summary in Ledger.load_or_empty(ledger).summaries)


def _response_schemas(response_format: Any) -> list[ToolSchema]:
    """The schema of a structured answer takes room as a tool does, whichever way it is sent."""
    if response_format is None:
        return []
    if isinstance(response_format, ProviderStrategy):
        specs = [response_format.schema_spec]
    elif isinstance(response_format, ToolStrategy):
        specs = response_format.schema_specs
    else:
        specs = ToolStrategy(getattr(response_format, "schema", response_format)).schema_specs
    functions = [{"name": spec.name, "description": spec.description, "parameters": spec.json_schema} for spec in specs]
    return [{"type": "function", "function": function} for function in functions]
