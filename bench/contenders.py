"""The same `create_agent` agent, with each library's way of staying inside the window.

The peers get what their defaults lack: the model's own counter, the whole history for their summarizer, limits that
follow the window, and the same messages channel. docs/benchmarks.md lists each choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired

from deepagents.backends import StateBackend
from deepagents.graph import DeepAgentState
from deepagents.middleware import FilesystemMiddleware
from deepagents.middleware import SummarizationMiddleware as DeepSummarizationMiddleware
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest, SummarizationMiddleware, wrap_model_call
from langchain.agents.middleware.types import ExtendedModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolCall
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from langmem.short_term import RunningSummary, summarize_messages

from bench.workloads import SYSTEM
from lg_compact import CompactionMiddleware, CompactionState

Agent = CompiledStateGraph[Any, Any, Any, Any]
Counter = Callable[..., int]
Middleware = AgentMiddleware[Any, Any, Any]

THREAD: Any = {"configurable": {"thread_id": "bench"}, "recursion_limit": 100_000}

_TRIGGER = 0.75  # as lg_compact; from 0.3 to 0.85, a peer finishes the same hard runs


@dataclass(frozen=True)
class Contender:
    name: str
    middleware: Callable[..., list[Middleware]]
    """From the model, its window, a counter or None, and the settings."""
    settings: dict[str, Any] = field(default_factory=dict)
    state: type | None = CompactionState
    """The same for all, since most of a step's time on a long thread is spent in the reducer of `messages`."""
    usual_state: type | None = None
    """The state that its users have unless they ask for another."""
    gets_counter: bool = True
    lookup: Callable[[str], ToolCall] | None = None
    """The call with which its model searches what has left the view."""

    def having(self, name: str | None = None, **settings: Any) -> "Contender":
        return replace(self, name=name or self.name, settings=self.settings | settings)

    def agent(
        self,
        model: BaseChatModel,
        tools: Sequence[BaseTool],
        window: int,
        counter: Counter | None = None,
        saver: BaseCheckpointSaver[Any] | None = None,
    ) -> Agent:
        middleware = self.middleware(model, window, counter if self.gets_counter else None, **self.settings)
        return create_agent(
            model, tools, system_prompt=SYSTEM, middleware=middleware, state_schema=self.state, checkpointer=saver
        )


def _ours(model: BaseChatModel, window: int, counter: Counter | None, **settings: Any) -> list[Middleware]:
    return [CompactionMiddleware(counter=counter, **settings)]


def _kept(trigger: float) -> float:
    """A tenth of the window, or less where that would leave a low trigger no room."""
    return min(0.1, trigger / 4)


def _langchain(model: BaseChatModel, window: int, counter: Counter | None, trigger: float) -> list[Middleware]:
    return [
        SummarizationMiddleware(
            model,
            trigger=("tokens", int(trigger * window)),
            keep=("tokens", int(_kept(trigger) * window)),
            token_counter=counter or count_tokens_approximately,
            trim_tokens_to_summarize=None,
        )
    ]


def _deepagents(model: BaseChatModel, window: int, counter: Counter | None, trigger: float) -> list[Middleware]:
    """Only the two parts that manage context, so that it does not pay for the schemas of tools that go unused."""
    backend, when, keep = StateBackend(), ("fraction", trigger), ("fraction", _kept(trigger))
    return [
        FilesystemMiddleware(
            backend=backend,
            tools=["read_file", "grep"],
            tool_token_limit_before_evict=window // 8,
            human_message_token_limit_before_evict=window // 4,
        ),
        DeepSummarizationMiddleware(
            model,
            backend=backend,
            trigger=when,
            keep=keep,
            token_counter=counter or count_tokens_approximately,
            trim_tokens_to_summarize=None,
            truncate_args_settings={"trigger": when, "keep": keep},
        ),
    ]


class _LangmemState(AgentState[Any]):
    running_summary: NotRequired[RunningSummary]


def _langmem(model: BaseChatModel, window: int, counter: Counter | None, trigger: float) -> list[Middleware]:
    """Its function, since its node would store the whole view again at every step."""

    @wrap_model_call(state_schema=_LangmemState)
    def langmem(request: ModelRequest[Any], handler: Callable[..., Any]) -> ExtendedModelResponse[Any]:
        before = request.state.get("running_summary")
        result = summarize_messages(
            request.messages,
            running_summary=before,
            model=model,
            max_tokens=int(0.9 * window),
            max_tokens_before_summary=int(trigger * window),
            max_summary_tokens=window // 16,
            token_counter=counter or count_tokens_approximately,
        )
        changed = {} if result.running_summary is before else {"running_summary": result.running_summary}
        return ExtendedModelResponse(handler(request.override(messages=result.messages)), Command(update=changed))

    return [langmem]


def _nothing(model: BaseChatModel, window: int, counter: Counter | None) -> list[Middleware]:
    @wrap_model_call
    def newest_round(request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        newest = request.messages[-2:] if request.messages[-1].type == "tool" else request.messages[-1:]
        return handler(request.override(messages=newest))

    return [newest_round]


def _recall(word: str) -> ToolCall:
    return ToolCall(name="recall", args={"query": word}, id=f"find{word}")


def _grep(word: str) -> ToolCall:
    return ToolCall(name="grep", args={"pattern": word, "path": "/", "output_mode": "content"}, id=f"find{word}")


OURS = Contender("lg_compact", _ours, lookup=_recall)
OURS_UNSET = replace(OURS, name="lg_compact, no settings", gets_counter=False)
OURS_BACKGROUND = OURS.having("lg_compact, background=True", background=True)
OURS_COST = OURS.having('lg_compact, trigger="cost"', trigger="cost")
LANGCHAIN = Contender("LangChain", _langchain, {"trigger": _TRIGGER})
DEEPAGENTS = Contender("deepagents", _deepagents, {"trigger": _TRIGGER}, usual_state=DeepAgentState, lookup=_grep)
LANGMEM = Contender("langmem", _langmem, {"trigger": _TRIGGER})
PEERS = (LANGCHAIN, DEEPAGENTS, LANGMEM)
COMPARED = (OURS, OURS_COST, OURS_BACKGROUND, *PEERS)
"""Each is measured in every comparison, so that no figure of one setup has to stand in for another's."""
FLOOR = Contender("floor", _nothing)
"""Keeps the whole transcript, sends only the newest round, and so shows what LangGraph itself takes."""
