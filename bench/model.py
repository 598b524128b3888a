"""A scripted model that refuses what a provider would, and bills as one does.

Its summaries repeat every seeded fact that it is shown, so a missing fact is the fault of the pipeline alone.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel, LangSmithParams
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from bench.tokens import prompt_of, size_of, written
from bench.workloads import FACT, Workload

# In fresh input tokens, as the large providers charge.
CACHED_PRICE = 0.1
OUTPUT_PRICE = 5

# Strong models write about this much, and less where a small window leaves them less room.
_SUMMARY_TOKENS = 950
_SUMMARY_SHARE = 1 / 32


class Provider:
    """The script, and the bill. The prefix that a request shares with the agent's last one counts as cached."""

    def __init__(self, work: Workload, *, summary_seconds: float = 0, reads: bool = True) -> None:
        self.work, self.replies = work, deque(work.replies)
        self.summary_seconds = summary_seconds
        self._prose = work.prose(min(_SUMMARY_TOKENS, int(_SUMMARY_SHARE * work.window)))
        self.reads = reads
        """Off, the agent's requests are not looked at, and so take no time."""
        self.on_request: Callable[[], object] = lambda: None
        self.last_prompt: list[str] = []
        self.refusals = self.summaries = self.fresh_tokens = self.cached_tokens = self.summary_tokens = 0
        self.largest_prompt = 0
        self._lock = threading.Lock()

    def model(self) -> "ScriptedModel":
        return ScriptedModel(provider=self, profile={"max_input_tokens": self.work.window})

    def count(self, messages: Iterable[BaseMessage], tools: Iterable[Any] | None = None) -> int:
        return size_of(prompt_of(messages, tools), self.work.tokenizer)

    def billed(self, cached_price: float = CACHED_PRICE) -> float:
        """In fresh input tokens. The agent's own replies are left out, being the same for every contender."""
        return self.fresh_tokens + cached_price * self.cached_tokens + OUTPUT_PRICE * self.summary_tokens

    def shows(self, text: str) -> bool:
        return any(text in piece for piece in self.last_prompt)

    def act(self, messages: Sequence[BaseMessage], tools: Sequence[Any]) -> AIMessage:
        tokens = 0
        if self.reads:
            _check_pairs(messages)
            prompt = prompt_of(messages, tools)
            tokens = self._bill(prompt)
            self.last_prompt, self.largest_prompt = prompt, max(self.largest_prompt, tokens)
        self.on_request()
        return self._with_usage(self.replies.popleft() if self.replies else AIMessage("All traced."), tokens)

    def summarize(self, messages: Sequence[BaseMessage], tools: Sequence[Any]) -> AIMessage:
        if self.work.summarizer_down:
            raise ConnectionError("503 Service Unavailable")
        prompt, tokens = prompt_of(messages, tools), 0
        if self.reads:
            _check_pairs(messages)
            tokens = self._bill(prompt)
        time.sleep(self.summary_seconds)
        summary = "\n".join([*dict.fromkeys(FACT.findall("\n".join(prompt))), self._prose])
        with self._lock:
            self.summaries += 1
            self.summary_tokens += self.work.tokenizer(summary)
        return self._with_usage(AIMessage(summary), tokens)

    def _bill(self, prompt: list[str]) -> int:
        tokenizer, last = self.work.tokenizer, self.last_prompt
        tokens, same = size_of(prompt, tokenizer), _shared(last, prompt)
        partly = last[same][: _shared(last[same], prompt[same])] if same < min(len(last), len(prompt)) else ""
        cached = size_of(prompt[:same], tokenizer) + tokenizer(partly)
        with self._lock:
            if tokens > self.work.window:
                self.refusals += 1
                raise ContextOverflowError(f"The prompt exceeds the context window of {self.work.window} tokens.")
            self.cached_tokens += cached
            self.fresh_tokens += tokens - cached
        return tokens

    def _with_usage(self, reply: AIMessage, read: int) -> AIMessage:
        wrote = self.work.tokenizer(written(reply)) if read else 0
        usage = {"input_tokens": read, "output_tokens": wrote, "total_tokens": read + wrote} if read else None
        return reply.model_copy(update={"usage_metadata": usage, "response_metadata": {"model_provider": "scripted"}})


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """The length of the common prefix."""
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def wants_summary(tools: Sequence[Any] | None, run_manager: Any) -> bool:
    """The agent always has tools. A summary that is asked for on top of its prompt has them too, and a tag."""
    return not tools or "nostream" in getattr(run_manager, "tags", ())


class ScriptedModel(BaseChatModel):
    provider: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        # LangChain trusts reported usage only from the provider that is named here.
        return LangSmithParams(ls_provider="scripted", ls_model_type="chat")

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        tools = kwargs.get("tools", ())
        answer = self.provider.summarize if wants_summary(tools, run_manager) else self.provider.act
        return ChatResult(generations=[ChatGeneration(message=answer(messages, tools))])


class UnpairedCallError(ValueError):
    pass


def _check_pairs(messages: Sequence[BaseMessage]) -> None:
    due: set[str | None] = set()
    for message in [*messages, None]:
        if isinstance(message, ToolMessage) and message.tool_call_id in due:
            due.remove(message.tool_call_id)
        elif due or isinstance(message, ToolMessage):
            raise UnpairedCallError("Each tool call must be followed by its result, and each result follow its call.")
        else:
            due = {call["id"] for call in getattr(message, "tool_calls", ())}
