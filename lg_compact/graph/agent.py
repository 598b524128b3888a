"""Builds a ready-made agent whose compaction is visible in its graph.

    compact -> model -> tools -> distill -> model -> ... -> distill -> compact

A pass is the run of tool rounds between two visits to `compact`. It ends at the round cap, or early when the view
crosses the trigger. The model node checks the fit before every call all the same.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, Unpack, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer, Command
from typing_extensions import TypedDict

from lg_compact.core.flow import Flow, wait_on
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.engine.commands import answer_command, command_in
from lg_compact.engine.drivers import FlowRunnable
from lg_compact.engine.engine import Engine
from lg_compact.engine.intercept import ModelCall, intercepting
from lg_compact.engine.opening import open_call
from lg_compact.engine.outgoing import OutgoingCall
from lg_compact.engine.prepare import prepare
from lg_compact.engine.request import Request
from lg_compact.graph.choice import ModelChoice, ModelFunction
from lg_compact.graph.compactor import system_messages
from lg_compact.graph.scope import Scope, subgraph_name
from lg_compact.graph.state import LEDGER_KEY, CompactionState, current_stream, values_to_keep
from lg_compact.graph.tools import build_tools, names_of_others
from lg_compact.providers.description import unwrap
from lg_compact.providers.schemas import schema_of

# LangGraph's default would end a marathon after about 3,000 rounds.
_RECURSION_LIMIT = 1_000_000


async def _atools_condition(state: Any) -> str:
    """Route to the tools if the last message calls any, as LangGraph's `tools_condition` does."""
    return tools_condition(state)


# Under `ainvoke`, LangGraph would run a plain function in the pool that other threads' sync tools fill.
_AFTER_THE_MODEL = RunnableLambda(tools_condition, _atools_condition)


class _State(CompactionState):
    rounds_in_pass: NotRequired[int]


class _Messages(TypedDict):
    messages: list[AnyMessage]


def create_compacting_agent(
    model: str | BaseChatModel | ModelFunction,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] = (),
    *,
    system_prompt: str | SystemMessage | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    name: str | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build a tool-calling agent that can run for ever, with `compact`, `model`, `tools` and `distill` nodes.

    ```python
    agent = create_compacting_agent(model, tools, checkpointer=InMemorySaver())
    ```

    Args:
        model: A chat model, its name for `init_chat_model`, or a function of `(state, runtime)` that gives one.
        tools: Your tools. `recall` and `get_context_usage` are added.
        system_prompt: Sent before the view.
        checkpointer: As for `StateGraph.compile`.
        store: As for `StateGraph.compile`.
        name: As for `StateGraph.compile`.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.

    Raises:
        SettingsError: if a setting is unknown or out of range.
    """
    engine = Engine(Settings.of(keywords, settings))
    ours = build_tools(engine, taken=names_of_others(tools))
    tool_node = ToolNode([tool for tool in (*tools, *ours) if not isinstance(tool, dict)])
    runnable_tools = list(tool_node.tools_by_name.values())
    nodes = _Nodes(
        engine,
        ModelChoice(model),
        system_messages(system_prompt),
        [*runnable_tools, *(tool for tool in tools if isinstance(tool, dict))],
        {tool.name for tool in runnable_tools if tool.return_direct},
    )
    graph = StateGraph(_State, input_schema=_Messages, output_schema=_Messages)
    graph.add_node("compact", FlowRunnable("compact", nodes.compact), destinations=("model", END))
    graph.add_node("model", FlowRunnable("model", nodes.call_model))
    graph.add_node("tools", tool_node)
    graph.add_node("distill", FlowRunnable("distill", nodes.distill), destinations=("model", "compact", END))
    graph.add_edge(START, "compact").add_edge("tools", "distill")
    graph.add_conditional_edges("model", _AFTER_THE_MODEL, ["tools", END])
    return graph.compile(checkpointer, store=store, name=name).with_config(recursion_limit=_RECURSION_LIMIT)


@dataclass(frozen=True)
class _Nodes:
    """The functions behind the agent's `compact`, `model` and `distill` nodes."""

    engine: Engine
    model: ModelChoice
    system: list[BaseMessage]
    tools: list[Any]
    final_tools: set[str]
    """The names of the tools whose result ends the run."""

    def compact(self, state: _State, config: RunnableConfig) -> Flow[Command[str]]:
        """Answer a slash command and end the run, or else prepare the view, compacting if due, and go to `model`."""
        if not self.engine.settings.enabled:
            return Command(goto="model")
        request = yield from self._next_request(state, config)
        command = command_in(self.engine.settings, request)
        if command:
            reply, changed = yield from answer_command(self.engine, command)
            return Command(goto=END, update={"messages": [reply], LEDGER_KEY: changed.update if changed else {}})
        call = open_call(self.engine, request)
        yield from prepare(call)
        return Command(goto="model", update={LEDGER_KEY: call.update, "rounds_in_pass": 0})

    def call_model(self, state: _State, config: RunnableConfig) -> Flow[dict[str, Any]]:
        """Call the model with compaction active, and return its reply and the ledger's update."""
        model = yield from self._bound_model(state, config)
        messages = [*self.system, *state["messages"]]
        scope = Scope(self.engine, self._node_request(state, config))
        compacting = partial(intercepting, scope) if self.engine.settings.enabled else nullcontext

        def invoke() -> BaseMessage:
            """Call the model, with compaction active if it is enabled."""
            with compacting():
                return model.invoke(messages, config)

        async def ainvoke() -> BaseMessage:
            """Await the model, with compaction active if it is enabled."""
            with compacting():
                return await model.ainvoke(messages, config)

        reply = yield from wait_on(invoke, ainvoke)
        ledger = scope.update([reply.id])
        return {"messages": [reply], LEDGER_KEY: ledger} if ledger else {"messages": [reply]}

    def distill(self, state: _State, config: RunnableConfig) -> Flow[Command[str]]:
        """Cap the tool results that have just arrived, and choose the next node.

        That is the end if only `return_direct` tools were called, `compact` if the view is past the trigger or
        `rounds_per_pass` is reached, and otherwise `model`.
        """
        calls = next(message.tool_calls for message in reversed(state["messages"]) if message.type == "ai")
        if all(made["name"] in self.final_tools for made in calls):
            return Command(goto=END)
        if not self.engine.settings.enabled:
            return Command(goto="model")
        request = yield from self._next_request(state, config)
        call = open_call(self.engine, request)
        yield from call.flush_warnings()
        rounds = state.get("rounds_in_pass", 0) + 1
        pass_is_over = call.is_due or 0 < self.engine.settings.rounds_per_pass <= rounds
        next_node = "compact" if pass_is_over else "model"
        return Command(goto=next_node, update={LEDGER_KEY: call.update, "rounds_in_pass": rounds})

    def _bound_model(self, state: _State, config: RunnableConfig) -> Flow[Runnable[Any, BaseMessage]]:
        """Return the model chosen for this state, with the agent's tools bound."""
        model = cast(BaseChatModel, (yield from self.model.in_state(state, config)))
        return model.bind_tools(self.tools) if self.tools else model

    def _next_request(self, state: _State, config: RunnableConfig) -> Flow[Request]:
        """Return the request that the model node is about to make."""
        model, options = unwrap((yield from self._bound_model(state, config)))
        call = ModelCall(model, [*self.system, *state["messages"]], config, options)
        return OutgoingCall(self.engine, call, self._node_request(state, config)).request()

    def _node_request(self, state: _State, config: RunnableConfig) -> Request:
        """Return a `Request` that holds the ledger, the state and the tools, but no model yet."""
        return Request(
            ledger=state.get("compaction"),
            ledger_name=subgraph_name(config),
            tools=list(map(schema_of, self.tools)),
            state=values_to_keep(self.engine.settings, config),
            stored=state["messages"],
            stream=current_stream(self.engine.settings),
            config=config,
        )
