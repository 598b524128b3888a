"""Run another library's middleware in a real `create_agent` graph whose replies and tool results are recorded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    SummarizationMiddleware,
    hook_config,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import StructuredTool
from langgraph.runtime import Runtime

from lg_compact.core.errors import SettingsError
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.pairing import paired
from lg_compact.core.settings import DEFAULT_TRIGGER
from lg_compact.evals.meter import tokens_in
from lg_compact.evals.setups import TOOL_UNAVAILABLE, Agent, tool_name
from lg_compact.providers.schemas import schema_of

Middleware = AgentMiddleware[Any, Any, Any]

_PLACEHOLDER = "lg_compact_placeholder"


@dataclass(frozen=True)
class PeerSetup:
    """Another library's way of staying inside the window.

    Args:
        name: What the results call it.
        build: Makes its middleware from the model, the window, and the number of tokens at which to compact.
        code: What to print if it is recommended.
    """

    name: str
    build: Callable[[BaseChatModel, int, int], Sequence[Middleware]]
    code: str = ""
    summarizer: None = field(default=None, init=False)

    def start(self, agent: Agent) -> "_PeerThread":
        """Return an empty thread under this library's middleware. Raise `SettingsError` if there is no chat model."""
        model, window = agent.model, agent.window
        if not isinstance(model, BaseChatModel) or not window:
            raise SettingsError(f"The setup {self.name!r} needs a chat model. Pass one as `model`.")
        # These libraries do not count the tools, so their users must leave room for them.
        trigger = max(1, int(DEFAULT_TRIGGER * window) - tokens_in((), [schema_of(tool) for tool in agent.tools]))
        usual, forced = self.build(model, window, trigger), self.build(model, window, 1)
        can_search = agent.takes_tools and any(getattr(each, "tools", ()) for each in usual)
        return _PeerThread(_build_graph(model, usual), _build_graph(model, forced), agent, can_search)


def langchain_setup(window: int) -> PeerSetup:
    """Return the setup for LangChain's middleware, set to keep a tenth of the window and to summarize the rest.

    By default it never compacts, and its summarizer reads only the last 4,000 tokens.
    """

    def build(model: BaseChatModel, window: int, trigger: int) -> list[Middleware]:
        """Create the middleware, which compacts at `trigger` tokens."""
        keep = window // 10
        return [
            SummarizationMiddleware(
                model, trigger=("tokens", trigger), keep=("tokens", keep), trim_tokens_to_summarize=None
            )
        ]

    code = (
        f'SummarizationMiddleware(model, trigger=("tokens", {int(DEFAULT_TRIGGER * window)}), '
        f'keep=("tokens", {window // 10}), trim_tokens_to_summarize=None)'
    )
    return PeerSetup("LangChain", build, code)


@dataclass
class _Step:
    """What one run of the graph is given, and what it leaves. It travels as the run's context."""

    state: dict[str, Any]
    system: SystemMessage | None
    reply: BaseMessage | None
    """A reply whose tool calls go through the middleware first."""
    results: Mapping[str, BaseMessage]
    later: Sequence[BaseMessage]
    """The messages that follow the results."""
    view: list[BaseMessage] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class _PeerThread:
    """A `Thread` that goes through another library's middleware. `forced_graph` compacts at every call."""

    graph: Runnable[Any, Any]
    forced_graph: Runnable[Any, Any]
    agent: Agent
    can_search: bool
    state: Mapping[str, Any] = field(default_factory=dict)
    system: SystemMessage | None = None
    view: Sequence[BaseMessage] = ()
    tools: Sequence[Any] = ()
    warnings: Sequence[str] = ()

    @property
    def tokens(self) -> int:
        """The estimated size of the next request."""
        return tokens_in(self.view, self.tools)

    @property
    def fits(self) -> bool:
        """Whether the window has room for the next request."""
        return self.tokens <= (self.agent.window or 0)

    def extended(self, messages: Sequence[BaseMessage], *, force: bool = False) -> Self:
        """Return the thread after the middleware has run on these new messages. `force` makes it compact."""
        later, system = paired(messages), self.system
        while not self.state and later and isinstance(later[0], SystemMessage):
            texts = map(text_of, filter(None, (system, later.pop(0))))
            system = SystemMessage("\n\n".join(texts))
        reply = later.pop(0) if later and getattr(later[0], "tool_calls", None) else None
        results = {}
        for call in getattr(reply, "tool_calls", ()):
            for result in later:
                if isinstance(result, ToolMessage) and result.tool_call_id == call["id"]:
                    results[call["id"]] = result
                    later.remove(result)
                    break
        step = _Step(dict(self.state), system, reply, results, later)
        return self._run_step(step, self.forced_graph if force else self.graph)

    def branched(self) -> Self:
        """Return this same thread, since a call never changes it."""
        return self

    def after_tools(self, reply: BaseMessage) -> Self:
        """Return the thread with the reply added and its calls answered, by the middleware's tools or a refusal."""
        invalid = getattr(reply, "invalid_tool_calls", ())
        refusals = [ToolMessage(TOOL_UNAVAILABLE, tool_call_id=call["id"]) for call in invalid]
        if not getattr(reply, "tool_calls", None):
            return self.extended([reply, *refusals])
        return self._run_step(_Step(dict(self.state), self.system, reply, {}, refusals), self.graph)

    def _run_step(self, step: _Step, graph: Runnable[Any, Any]) -> Self:
        """Run the graph on one step, and return the thread with the state and the request that result.

        The agent's model is not called, but the middleware may call its summarizer.
        """
        # deepagents names its files after the thread, and a saved reply is found only if the name is the same.
        graph.invoke({"messages": []}, {"configurable": {"thread_id": "eval"}}, context=step)
        tools = {tool_name(tool): tool for tool in [*self.agent.tools, *step.tools]}
        schemas = list(map(schema_of, tools.values())) if self.agent.takes_tools else []
        return replace(self, state=step.state, system=step.system, view=step.view, tools=schemas)


def _build_graph(model: BaseChatModel, middleware: Sequence[Middleware]) -> Runnable[Any, Any]:
    """Build an agent that runs this middleware on recorded messages, and captures the request to its model."""
    # A graph with no tool has no node that runs tools.
    unused = StructuredTool.from_function(lambda: "", name=_PLACEHOLDER, description="Unused.")
    graph: Runnable[Any, Any] = create_agent(
        model, [unused], middleware=[_Feed(), *middleware, _Capture()], context_schema=_Step, checkpointer=False
    )
    return graph


class _Feed(AgentMiddleware[Any, Any, Any]):
    """Runs first: restores the state, adds the recorded messages, and saves the state again at the end."""

    @hook_config(can_jump_to=["tools"])
    def before_agent(self, state: Any, runtime: Runtime[_Step]) -> dict[str, Any]:
        """Restore the thread's state. If the step has a reply with tool calls, add it and go to the tools."""
        step = runtime.context
        if step.reply is None:
            return step.state
        return {**step.state, "messages": [*step.state.get("messages", ()), step.reply], "jump_to": "tools"}

    def before_model(self, state: Any, runtime: Runtime[_Step]) -> dict[str, Any]:
        """Add the recorded messages that follow the tool results."""
        return {"messages": list(runtime.context.later)}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        """Give the request the recorded system prompt, and remove the placeholder tool."""
        tools = [tool for tool in request.tools if tool_name(tool) != _PLACEHOLDER]
        return handler(request.override(system_message=request.runtime.context.system, tools=tools))

    def after_agent(self, state: Any, runtime: Runtime[_Step]) -> None:
        """Save the state in the step, without the placeholder reply."""
        saved = {key: value for key, value in state.items() if key != "jump_to"}
        saved["messages"] = [message for message in state["messages"] if message.id != _PLACEHOLDER]
        runtime.context.state = saved


class _Capture(AgentMiddleware[Any, Any, Any]):
    """Runs last: notes the request in place of calling the model, and answers tool calls from the recording."""

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> ModelResponse[Any]:
        """Record the request in the step, and return a placeholder reply instead of calling the model."""
        step = request.runtime.context
        step.view = [*filter(None, [request.system_message]), *request.messages]
        step.tools = list(request.tools)
        return ModelResponse([AIMessage("", id=_PLACEHOLDER)])

    def wrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        """Return the recorded result. Without one, run the middleware's own tool, or refuse the call."""
        call_id = request.tool_call["id"]
        recorded = request.runtime.context.results.get(call_id)
        if recorded is not None:
            return recorded
        return handler(request) if request.tool else ToolMessage(TOOL_UNAVAILABLE, tool_call_id=call_id)
