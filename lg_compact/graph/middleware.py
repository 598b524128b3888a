"""Compaction for `create_agent` and deepagents. It wraps the model call, and so adds no step to the graph."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import Command

from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.engine import Engine, EngineOwner
from lg_compact.engine.intercept import intercepting
from lg_compact.engine.request import Request
from lg_compact.graph.langchain_internals import middleware_being_assembled
from lg_compact.graph.scope import Scope, subgraph_name
from lg_compact.graph.state import LEDGER_KEY, MESSAGES_KEY, MiddlewareState, current_stream
from lg_compact.graph.tools import build_tools, names_of_others
from lg_compact.providers.schemas import schema_of

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_Result = ToolMessage | Command[Any]


class CompactionMiddleware(AgentMiddleware[MiddlewareState, Any, Any], EngineOwner):
    """Keeps every request of an agent inside its model's window. The transcript stays whole.

    It works on the request that the model is finally given, so its place among other middleware does not matter.

    ```python
    agent = create_agent(model, tools, middleware=[CompactionMiddleware()], state_schema=CompactionState)
    ```

    Args:
        name: What the agent calls this middleware. In deepagents, `SummarizationMiddleware` replaces the built-in one.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Raises:
        SettingsError: if a setting is unknown or out of range.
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
        self._tools = build_tools(self._engine)
        renamed = build_tools(self._engine, taken={tool.name for tool in self._tools})
        self._renamed = {usual.name: other for usual, other in zip(self._tools, renamed, strict=True)}
        """Each of our tools under another name, by its usual one, for an agent that has a tool of that name."""

    @property
    def name(self) -> str:
        return self._name

    @property
    def tools(self) -> Sequence[BaseTool]:
        """The tools that the agent registers for us. One that would displace another middleware's is left out."""
        others = (each for each in middleware_being_assembled() if not isinstance(each, CompactionMiddleware))
        taken = names_of_others(tool for each in others for tool in getattr(each, "tools", ()))
        return [tool for tool in self._tools if tool.name not in taken]

    @tools.setter
    def tools(self, tools: Sequence[BaseTool]) -> None:
        self._tools = list(tools)

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> _Response | ExtendedModelResponse[Any]:
        """Run the rest of the stack, and compact the model call that it makes."""
        if not self._engine.settings.enabled:
            return handler(request)
        request = self._with_renamed_tools(request)
        scope = self._scope_for(request)
        with intercepting(scope):
            response = handler(request)
        return _with_ledger(response, scope)

    # The async hooks are plain functions that return a coroutine. LangChain starts each `async def` hook in the event
    # loop's default pool, to trace it, and there it would wait for other threads' sync tools.
    def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> Coroutine[Any, Any, _Response | ExtendedModelResponse[Any]]:
        """The async twin of `wrap_model_call`."""
        return self._awrap_model_call(request, handler)

    async def _awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response | ExtendedModelResponse[Any]:
        """Await the rest of the stack, and compact the model call that it makes."""
        if not self._engine.settings.enabled:
            return await handler(request)
        request = self._with_renamed_tools(request)
        scope = self._scope_for(request)
        with intercepting(scope):
            response = await handler(request)
        return _with_ledger(response, scope)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        """Run a tool of ours that was offered under another name. Any other call passes through."""
        return handler(self._attach_renamed_tool(request))

    def awrap_tool_call(  # type: ignore[override]
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> Awaitable[_Result]:
        """The async twin of `wrap_tool_call`."""
        return handler(self._attach_renamed_tool(request))

    def _with_renamed_tools(self, request: _Request) -> _Request:
        """Offer under another name each tool of ours that one of the app's has displaced."""
        taken = names_of_others(request.tools)
        displaced = [tool for name, tool in self._renamed.items() if name in taken]
        return request.override(tools=[*request.tools, *displaced]) if displaced else request

    def _attach_renamed_tool(self, request: ToolCallRequest) -> ToolCallRequest:
        """Attach our renamed tool to a call of it, since the agent's tool node does not know that name."""
        ours = next((tool for tool in self._renamed.values() if tool.name == request.tool_call["name"]), None)
        return replace(request, tool=ours) if ours and request.tool is None else request

    def _scope_for(self, request: _Request) -> Scope:
        """Return the handler that compacts this request's model calls."""
        settings, config = self._engine.settings, ensure_config()
        state = cast(dict[str, Any], request.state)
        node = Request(
            ledger=state.get(LEDGER_KEY),
            ledger_name=subgraph_name(config),
            model=request.model,
            system=[request.system_message] if request.system_message else [],
            tools=list(map(schema_of, request.tools)),
            state={key: state.get(key) for key in settings.keep_state},
            stored=state.get(MESSAGES_KEY, []),
            needs_structure=request.response_format is not None,
            stream=current_stream(settings),
            config=config,
        )
        return Scope(self._engine, node)


def _with_ledger(response: _Response, scope: Scope) -> _Response | ExtendedModelResponse[Any]:
    """Add the ledger's update to the response, and end the run if a slash command was answered."""
    ledger = scope.update([message.id for message in response.result])
    update: dict[str, Any] = {LEDGER_KEY: ledger} if ledger else {}
    if scope.command_reply:
        update["jump_to"] = "end"
    return ExtendedModelResponse(response, Command(update=update)) if update else response
