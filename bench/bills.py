"""What three kinds of traffic cost on Claude, under its own cache rules and through its real client."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from bench.contenders import DEEPAGENTS, LANGCHAIN, OURS_COST, OURS_UNSET, Contender
from bench.part import HOSTED_WINDOW, Job, Options, Part, Row, Table
from bench.workloads import Workload
from tests.support.providers.caching import CachingAnthropic

_SUMMARY_TOKENS = 950
_RESULT_TOKENS = 1500
_PAUSE_SECONDS = 2 * 3600  # longer than any entry that Claude offers


@dataclass(frozen=True)
class Traffic:
    name: str
    system_tokens: int
    threads: int
    turns: int
    """In each thread."""
    calls: int
    """Tool calls in each turn."""
    request_tokens: int
    pauses: bool
    """Whether the user pauses after each turn."""


_TRAFFIC = (
    Traffic("short threads", system_tokens=6000, threads=25, turns=3, calls=1, request_tokens=80, pauses=False),
    Traffic("a slow chat", system_tokens=2000, threads=1, turns=40, calls=0, request_tokens=700, pauses=True),
    Traffic("a day with pauses", system_tokens=6000, threads=1, turns=10, calls=24, request_tokens=200, pauses=True),
)
# Each with whether it gets LangChain's caching middleware.
_SETUPS = {
    "lg_compact": (OURS_UNSET, False),
    OURS_COST.name: (OURS_COST, False),
    "LangChain with caching": (LANGCHAIN, True),
    "LangChain with caching, trigger 25%": (LANGCHAIN.having(trigger=0.25), True),
    "LangChain": (LANGCHAIN, False),
    "deepagents with caching": (DEEPAGENTS, True),
}


def _four_bytes_a_token(text: str) -> int:
    return len(text.encode()) // 4


def _bill(traffic: Traffic, contender: Contender, seed: int, *, adds_caching: bool) -> int:
    """Play the traffic, and return its cost in thousands of plain input tokens."""
    work = Workload(HOSTED_WINDOW, _four_bytes_a_token, seed)
    now = time.time()

    @tool
    def read(number: int) -> str:
        """Read a document."""
        return work.text(_RESULT_TOKENS)

    provider: Any = CachingAnthropic(HOSTED_WINDOW)  # type: ignore[no-untyped-call]
    with provider, patch("time.time", lambda: now):
        provider.summary = work.prose(_SUMMARY_TOKENS)
        model = provider.model()
        middleware = contender.middleware(model, HOSTED_WINDOW, None, **contender.settings)
        if adds_caching:
            middleware.append(AnthropicPromptCachingMiddleware())
        agent = create_agent(
            model,
            [read],
            system_prompt=work.text(traffic.system_tokens),
            middleware=middleware,
            state_schema=contender.state,
            checkpointer=InMemorySaver(),
        )
        for thread in range(traffic.threads):
            config: Any = {"configurable": {"thread_id": str(thread)}, "recursion_limit": 1000}
            for turn in range(traffic.turns):
                provider.calls = [{"number": turn * traffic.calls + call} for call in range(traffic.calls)]
                request = HumanMessage(work.text(traffic.request_tokens))
                agent.invoke({"messages": [request]}, config, durability="exit")
                now += _PAUSE_SECONDS if traffic.pauses else 20
        cost: float = provider.cost
    return round(cost / 1000)


def _row(options: Options, name: str) -> list[Row]:
    contender, adds_caching = _SETUPS[name]
    row: Row = {"contender": name}
    for traffic in _TRAFFIC:
        if options.quick:
            traffic = replace(traffic, threads=1, turns=1, calls=min(1, traffic.calls))
        row[traffic.name] = _bill(traffic, contender, options.seed, adds_caching=adds_caching)
    return [row]


def _jobs(options: Options) -> list[Job]:
    return [partial(_row, options, name) for name in _SETUPS]


BILLS = Part(
    "bills",
    "Bills under Claude's cache rules",
    _jobs,
    [
        Table(
            "Thousands of plain input tokens. A write to the cache costs 1.25, a read 0.1 and a token of a summary 5.",
            {"contender": ""} | {traffic.name: traffic.name.capitalize() for traffic in _TRAFFIC},
        )
    ],
    model="a loopback stand-in for Claude, behind ChatAnthropic, with a window of 200,000",
)
