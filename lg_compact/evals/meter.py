"""Work out what a setup would cost and how long its agent would wait, by one rule for every library."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from lg_compact.core.history.memo import content_key, per_message
from lg_compact.core.history.messages import to_json
from lg_compact.core.tokens.bill import Bill, Charges
from lg_compact.core.tokens.estimate import estimate_message, estimate_text
from lg_compact.core.tokens.prices import Prices
from lg_compact.evals.replies import INTERVAL_KEY

_message_tokens = per_message(estimate_message)


def tokens_in(messages: Sequence[BaseMessage], tools: Sequence[Any] = ()) -> int:
    """Estimate the tokens of a request with these messages and tool schemas."""
    return sum(map(_message_tokens, messages)) + (estimate_text(to_json(list(tools))) if tools else 0)


def shared_length(first: Sequence[BaseMessage], second: Sequence[BaseMessage]) -> int:
    """Count the leading messages that two requests have in common."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one is not other and content_key(one) != content_key(other):
            return position
    return min(len(first), len(second))


@dataclass(frozen=True)
class _SummaryRequest:
    messages: Sequence[BaseMessage]
    has_tools: bool
    began: float


class Meter(BaseCallbackHandler):
    """Bills the agent's recorded calls, and as a callback the summarizer's real ones.

    The agent's requests are never sent, so no provider reports on them or caches them. Tokens are therefore estimated,
    and the messages that a request shares with the agent's last one count as cached.
    """

    def __init__(self, agent: Prices, summarizer: Prices) -> None:
        self.bill = Bill()
        self._agent_prices, self._summarizer_prices = agent, summarizer
        self._last_view: Sequence[BaseMessage] = ()
        self._tool_tokens = 0
        self._under_way: dict[UUID, _SummaryRequest] = {}
        self._intervals: list[tuple[float, float]] = []
        self._lock = threading.Lock()

    @property
    def waiting(self) -> float:
        """The seconds in which a summary was being written. A saved reply counts as long as it first took."""
        seconds = reached = 0.0
        for began, ended in sorted(self._intervals):
            seconds += max(0.0, ended - max(began, reached))
            reached = max(reached, ended)
        return seconds

    def add_agent_call(self, view: Sequence[BaseMessage], tools: Sequence[Any], reply: BaseMessage) -> None:
        """Bill one recorded call of the agent. What it shares with the call before counts as cached."""
        cached = self._tool_tokens + tokens_in(view[: shared_length(self._last_view, view)])
        self._last_view, self._tool_tokens = view, tokens_in((), tools)
        fresh = max(0, self._tool_tokens + tokens_in(view) - cached)
        self.bill += Bill(agent=Charges.of(fresh, cached, _message_tokens(reply), self._agent_prices))

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        """Record the start of a request for a summary."""
        has_tools = bool((kwargs.get("invocation_params") or {}).get("tools"))
        self._under_way[run_id] = _SummaryRequest(messages[0], has_tools, time.time())

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Bill a finished request for a summary, and record how long it took."""
        request, generation = self._under_way.pop(run_id, None), response.generations[0][0]
        if request is None or not isinstance(generation, ChatGeneration):
            return
        tool_tokens = self._tool_tokens if request.has_tools else 0
        shared = shared_length(self._last_view, request.messages)
        cached = tool_tokens + tokens_in(request.messages[:shared])
        fresh = tokens_in(request.messages[shared:])
        # A reported figure includes reasoning, which the reply may not show.
        reported = getattr(generation.message, "usage_metadata", None) or {}
        output = max(reported.get("output_tokens", 0), _message_tokens(generation.message))
        with self._lock:
            self.bill += Bill(summarizer=Charges.of(fresh, cached, output, self._summarizer_prices))
            self._intervals.append((generation.generation_info or {}).get(INTERVAL_KEY, (request.began, time.time())))
