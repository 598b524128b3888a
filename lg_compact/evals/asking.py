"""Put questions to a model: on top of a view, or with the tools that search what has left the view."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import Runnable

from lg_compact.core.history.messages import calls_of, encodable, text_of, without_inline_thinking
from lg_compact.evals.playback import pause_after
from lg_compact.evals.scenario import Fact
from lg_compact.evals.setups import TOOL_UNAVAILABLE, Thread
from lg_compact.evals.wording import mentions
from lg_compact.providers.backend import Backends
from lg_compact.providers.errors import is_transient, overflow_in, seconds_to_wait

T = TypeVar("T")

BATCH_SIZE = 12
"""The most questions in one request."""

_MAX_MODEL_CALLS = 4
_RETRIES = 2
_LONGEST_WAIT_SECONDS = 60
_LOCAL_REPLY_TOKENS = 1024
_NUMBERED = re.compile(r"^[\s*#>-]*(\d{1,3})\s*[.):]\**(?:[ \t]+(.*))?$", re.MULTILINE)
_UNKNOWN = re.compile(r"\W*(?:unknown\W*$|unknown\s*[.,:;(–—-]|i (?:do not|don.t) know\b|$)", re.IGNORECASE)
FROM_VIEW_PROMPT = """\
Pause the task and call no tool. Answer from what has happened so far, in a few words each. Where you cannot tell, \
write UNKNOWN and do not guess. Reply with one numbered line for each question.

{}"""
SEARCH_PROMPT = """\
Pause the task and answer from what has happened so far, in a few words. If the answer is no longer in view, search \
the earlier conversation for it. Do no other work. If you cannot find it, write UNKNOWN.

{}"""


@dataclass(frozen=True)
class Searched:
    """The reply to a question that the model could use tools for."""

    reply: str = ""
    calls: int = 0
    """How many tool calls it made."""


class Asker:
    """Sends an evaluation's questions and prompts to one model."""

    def __init__(self, model: Runnable[Any, Any], window: int | None = None) -> None:
        backend = Backends().of(model)
        self.name = backend.name
        # A small local model may otherwise write until its window is full.
        limit = min(_LOCAL_REPLY_TOKENS, window // 5) if window else _LOCAL_REPLY_TOKENS
        self._model: Any = backend.for_summary(model, limit) if backend.self_hosted else model

    def say(self, prompt: str) -> str:
        """Send one user message, and return the text of the reply, or "" if the message is too large."""
        return reply_text(self._send([HumanMessage(encodable(prompt))]))

    def from_view(self, thread: Thread, facts: Sequence[Fact]) -> list[str]:
        """Return the model's answer to each fact's question from the thread's view, with no tool and no compaction.

        If the request is too large for the model, the answers are empty.
        """

        def send(questions: str) -> str:
            """Ask these questions. If the model calls tools, refuse them and ask once more."""
            messages = [*thread.view, *pause_after(thread.view), HumanMessage(FROM_VIEW_PROMPT.format(questions))]
            reply = self._send(messages, thread.tools)
            refusals = [ToolMessage(TOOL_UNAVAILABLE, tool_call_id=call["id"]) for call in calls_of(reply)]
            return reply_text(self._send([*messages, reply, *refusals], thread.tools) if refusals else reply)

        return ask_together(facts, send)

    def with_search(self, thread: Thread, fact: Fact) -> Searched:
        """Ask one question, and run the model's searches.

        The reply is empty if the model still calls tools in its fourth reply, or a request is too large.
        """
        question = HumanMessage(SEARCH_PROMPT.format(fact.question))
        thread = thread.branched().extended([*pause_after(thread.view), question])
        calls = 0
        for attempt in range(1, _MAX_MODEL_CALLS + 1):
            reply = self._send(thread.view, thread.tools)
            if not calls_of(reply):
                return Searched(reply_text(reply), calls)
            if attempt < _MAX_MODEL_CALLS:
                calls += len(calls_of(reply))
                thread = thread.after_tools(reply)
        return Searched("", calls)

    def _send(self, messages: Sequence[BaseMessage], tools: Sequence[Any] = ()) -> BaseMessage:
        """Call the model, with retries. A request that is too large gets an empty reply: the setup is at fault."""
        model = self._model.bind_tools(tools) if tools else self._model
        for attempt in count():
            try:
                reply: BaseMessage = model.invoke(list(messages))
            except Exception as error:
                if overflow_in(error):
                    break
                if attempt == _RETRIES or not is_transient(error):
                    raise
                time.sleep(min(seconds_to_wait(error), _LONGEST_WAIT_SECONDS))
            else:
                return reply
        return AIMessage("")


def ask_together(facts: Sequence[Fact], send: Callable[[str], str]) -> list[str]:
    """Return the reply to each fact's question, asked in batches where no question reveals another's answer."""
    batches: list[list[Fact]] = []
    for fact in dict.fromkeys(facts):
        batch = next((each for each in batches if len(each) < BATCH_SIZE and not _leaks_an_answer(fact, each)), None)
        if batch is None:
            batches.append([fact])
        else:
            batch.append(fact)
    replies: dict[Fact, str] = {}
    for batch in batches:
        replies.update(zip(batch, ask_numbered([fact.question for fact in batch], send), strict=True))
    return [replies[fact] for fact in facts]


def ask_numbered(items: Sequence[str], send: Callable[[str], str]) -> list[str]:
    """Send a numbered list, and return the reply to each item. An item that gets no line of its own is sent alone."""
    reply = send("\n".join(f"{number}. {' '.join(item.split())}" for number, item in enumerate(items, 1)))
    lines = {int(number): text.strip() for number, text in reversed(_NUMBERED.findall(reply))}
    if len(items) == 1:
        return [lines.get(1) or reply.strip()]
    return [lines.get(number) or ask_numbered([item], send)[0] for number, item in enumerate(items, 1)]


def is_unknown(reply: str) -> bool:
    """Tell whether a reply gives no answer."""
    return _UNKNOWN.match(reply) is not None


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Split the items into consecutive batches of at most `size`."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def reply_text(reply: BaseMessage) -> str:
    """Return the text of a reply, without its reasoning."""
    return encodable(text_of(without_inline_thinking(reply))).strip()


def _leaks_an_answer(fact: Fact, others: Sequence[Fact]) -> bool:
    """Tell whether the fact's question holds the answer to one of the others, or the reverse."""
    return any(mentions(fact.question, other.answer) or mentions(other.question, fact.answer) for other in others)
