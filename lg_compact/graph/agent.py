"""A ready-made agent whose compaction is visible in its graph.

    compact -> model -> tools -> distill -> model -> ... -> distill -> compact

A pass is the run of tool rounds between two visits to `compact`. It ends at the round cap, or early when the view
crosses the trigger. The model node checks the fit before every call all the same.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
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
from lg_compact.engine.commands import answer_command
from lg_compact.engine.drivers import FlowRunnable
from lg_compact.engine.engine import Engine
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import prepare
from lg_compact.engine.request import Request
from lg_compact.graph.binding import Binding
from lg_compact.graph.choice import ModelChoice, ModelFunction
from lg_compact.graph.compactor import system_messages
from lg_compact.graph.sharing import SharedLedger
from lg_compact.graph.state import LEDGER_KEY, MESSAGES_KEY, CompactionState, current_stream, values_to_keep
from lg_compact.graph.storage import StorageAdvice
from lg_compact.graph.tools import build_tools, check_names

# LangGraph's default would end a marathon after about 3,000 rounds.
_RECURSION_LIMIT = 1_000_000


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
    """A tool-calling agent that can run for ever, with `compact`, `model`, `tools` and `distill` nodes.

    Args:
        model: A chat model, its name for `init_chat_model`, or a function of `(state, runtime)` that gives one.
        tools: Your tools. `recall` and `get_context_usage` are added.
        system_prompt: Sent before the view.
        checkpointer: As for `StateGraph.compile`.
        store: As for `StateGraph.compile`.
        name: As for `StateGraph.compile`.
        settings: A `Settings` object.
        **keywords: Single settings, which override it.
    """
    engine = Engine(Settings.of(keywords, settings))
    ours = build_tools(engine.settings, engine.searcher) if engine.settings.enabled else []
    check_names([*tools, *ours])
    tool_node = ToolNode([tool for tool in (*tools, *ours) if not isinstance(tool, dict)])
    runnable_tools = list(tool_node.tools_by_name.values())
    nodes = _Nodes(
        engine,
        StorageAdvice(engine, MESSAGES_KEY),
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
    graph.add_edge(START, "compact").add_conditional_edges("model", tools_condition).add_edge("tools", "distill")
    return graph.compile(checkpointer, store=store, name=name).with_config(recursion_limit=_RECURSION_LIMIT)


@dataclass(frozen=True)
class _Nodes:
    engine: Engine
    storage_advice: StorageAdvice
    model: ModelChoice
    system: list[BaseMessage]
    tools: list[Any]
    final_tools: set[str]
    """Those whose result ends the run."""

    def compact(self, state: _State, config: RunnableConfig) -> Flow[Command[str]]:
        if not self.engine.settings.enabled:
            return Command(goto="model")
        binding, shared = yield from self._open(state, config)
        request = binding.request()
        yield from self.storage_advice.give(request)
        answer = yield from answer_command(self.engine, request)
        if answer:
            reply, changes = answer
            update = yield from shared.keep(changes)
            return Command(goto=END, update={"messages": [reply], LEDGER_KEY: update})
        call = open_call(self.engine, request)
        yield from prepare(call)
        update = yield from shared.keep(call.update)
        return Command(goto="model", update={LEDGER_KEY: update, "rounds_in_pass": 0})

    def call_model(self, state: _State, config: RunnableConfig) -> Flow[dict[str, Any]]:
        binding, shared = yield from self._open(state, config)

        def invoke(view: Sequence[BaseMessage]) -> BaseMessage:
            return binding.bound().invoke([*self.system, *view], config)

        async def ainvoke(view: Sequence[BaseMessage]) -> BaseMessage:
            return await binding.bound().ainvoke([*self.system, *view], config)

        if not self.engine.settings.enabled:
            reply = yield from wait_on(lambda: invoke(state["messages"]), lambda: ainvoke(state["messages"]))
            return {"messages": [reply]}
        reply, changes = yield from binding.send(invoke, ainvoke)
        update = yield from shared.keep(changes)
        return {"messages": [reply], LEDGER_KEY: update}

    def distill(self, state: _State, config: RunnableConfig) -> Flow[Command[str]]:
        calls = next(message.tool_calls for message in reversed(state["messages"]) if message.type == "ai")
        if all(made["name"] in self.final_tools for made in calls):
            return Command(goto=END)
        if not self.engine.settings.enabled:
            return Command(goto="model")
        binding, shared = yield from self._open(state, config)
        call = open_call(self.engine, binding.request())
        yield from call.flush_warnings()
        rounds = state.get("rounds_in_pass", 0) + 1
        pass_is_over = call.is_due or 0 < self.engine.settings.rounds_per_pass <= rounds
        next_node = "compact" if pass_is_over else "model"
        update = yield from shared.keep(call.update)
        return Command(goto=next_node, update={LEDGER_KEY: update, "rounds_in_pass": rounds})

    def _open(self, state: _State, config: RunnableConfig) -> Flow[tuple[Binding, SharedLedger]]:
        model = yield from self.model.in_state(state, config)
        request = Request(
            messages=state["messages"],
            ledger=state.get("compaction"),
            model=model,
            system=self.system,
            state=values_to_keep(self.engine.settings, config),
            stream=current_stream(self.engine.settings),
            config=config,
        )
        shared = SharedLedger(self.engine, request)
        return Binding(self.engine, shared.request(), self.tools), shared
