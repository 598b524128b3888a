"""Getting a usable summary from a model.

Every request fits the summarizer's own window. An answer that is empty or cut off gets more room, then the compact
prompt, and is never cached.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import Runnable

from lg_compact.core.context import NO_SHORTER, Spending, SummaryError, SummaryRequest, Written
from lg_compact.core.flow import Flow
from lg_compact.core.history.messages import to_json
from lg_compact.core.history.transcript import content_hash, fingerprint
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.core.tokens.scale import Scale
from lg_compact.models.lessons import Lessons
from lg_compact.models.replies import prompt_tokens, was_cut_off
from lg_compact.summaries.background import Background
from lg_compact.summaries.cache import ScopedCache
from lg_compact.summaries.client import Client
from lg_compact.summaries.prompts import BUILT_IN, CONSOLIDATE, PAUSED, Prompt, on_prompt_instruction, summary_in
from lg_compact.summaries.warm import Rehearse

_SMALLEST_WINDOW_FOR_FULL_PROMPT = 2048
_SHORTEST_HALF = 200
# Multiples of the length that is asked for. Models overshoot, and a cut-off answer means reading the chunk again.
_USUAL_ROOM, _MORE_ROOM = 2, 4
_MOST_REFUSALS_ON_PROMPT = 2
_ESTIMATE_MARGIN = 1.1


@dataclass(frozen=True)
class AgentCall:
    """How the agent calls its model, so that a summary request can share its cached prefix."""

    scale: Scale
    rehearse: Rehearse


@dataclass
class ModelSummarizer:
    """A `Summarizer` for one step."""

    model: Runnable[Any, Any]
    lessons: Lessons
    prompt: Prompt
    cache: ScopedCache
    background: Background
    run: Callable[[Flow[Any]], object]
    """Drives a flow in a background thread."""
    settings: Settings
    agent_call: AgentCall | None = None

    def __post_init__(self) -> None:
        self.spending = Spending()
        self.proven = False
        self.client = Client(self.lessons, self.spending, self.settings)
        self.backend = self.lessons.backend

    @cached_property
    def capacity(self) -> int:
        # A quarter of the window is for the reply, and a little for the request that is quoted beside the chunk.
        return max(64, int(0.85 * (0.75 * self.lessons.window().tokens - estimate_text(self._usual_prompt.source))))

    def write(self, assignment: SummaryRequest) -> Flow[Written]:
        yield from self.background.wait(self.cache.scope + self._key(assignment))
        return (yield from self._write(assignment))

    def write_ahead(self, assignment: SummaryRequest) -> bool:
        key = self.cache.scope + self._key(assignment)
        # On a copy, so that this step's spending and failures stay its own.
        return not self.has_ready(assignment) and self.background.start(
            key, lambda: self.run(replace(self)._write(assignment))
        )

    def has_ready(self, assignment: SummaryRequest) -> bool:
        return self.cache.get(self._key(assignment)) is not None

    def write_on_prompt(self, prompt: Sequence[BaseMessage], until: BaseMessage, tokens: int) -> Flow[Written | None]:
        style = next((name for name, built_in in BUILT_IN.items() if built_in is self._usual_prompt), None)
        if not self.agent_call or not style or self.lessons.warm_failures >= _MOST_REFUSALS_ON_PROMPT:
            return None
        scale = self.agent_call.scale
        # Strict templates refuse a user turn straight after a tool result or another user turn.
        view = [*prompt, AIMessage(PAUSED), HumanMessage(on_prompt_instruction(style, until, tokens))]
        messages = [*scale.system, *view]
        key = content_hash(self.backend.identity, to_json(scale.tools), *map(fingerprint, messages))
        if (text := self.cache.get(key)) is not None:
            return Written(text, cached=True)
        if self._room_after(scale.request(view)) < tokens:
            return None
        if not (outgoing := (yield from self.agent_call.rehearse(view))):
            return None
        try:
            text = _usable((yield from self.client.ask(outgoing.model, outgoing.messages, vital=False)))
        except SummaryError as error:
            self.lessons.warm_failures += not error.outage
            return None
        self.lessons.warm_failures = 0 if text else self.lessons.warm_failures + 1
        return self._keep(key, text) if text else None

    def _write(self, assignment: SummaryRequest) -> Flow[Written]:
        key = self._key(assignment)
        if (text := self.cache.get(key)) is not None:
            return Written(text, cached=True)
        if text := (yield from self._attempt(assignment)):
            return self._keep(key, text)
        parts = []
        for half in _halves(assignment):
            parts.append((yield from self._write(half)).text)
        return self._keep(key, "\n".join(parts))

    def _attempt(self, assignment: SummaryRequest) -> Flow[str | None]:
        """The summary, or None if the request is too long for the summarizer."""
        assignment, tried = self._sized(assignment), set()
        usual, counter = self._prompt_for(assignment), self.lessons.counter
        for prompt, factor in ((usual, _USUAL_ROOM), (usual, _MORE_ROOM), (BUILT_IN["compact"], _MORE_ROOM)):
            messages = [HumanMessage(prompt.render(assignment))]
            room = min(factor * assignment.tokens, self._room_after(counted := counter.count(messages, ())))
            if room < assignment.tokens:
                return None
            if (prompt, room) in tried:
                continue
            tried.add((prompt, room))
            try:
                reply = yield from self.client.ask(self.backend.for_summary(self.model, room), messages)
                overflow = self.backend.silent_cut(counted, reply)
                reported = prompt_tokens(reply)
            except SummaryError as error:
                if not (overflow := self.backend.overflow_in(error)):
                    raise
                reported = overflow.prompt_tokens
            if overflow:
                self.backend.learn(overflow)
                return None
            if reported:
                counter.observe(messages, (), reported)
            if text := _usable(reply):
                if len(text) >= len(messages[0].content):
                    raise SummaryError(NO_SHORTER, outage=False)
                return text
        raise SummaryError("the summarizer's answers were empty, cut off or tool calls", outage=False)

    def _keep(self, key: str, text: str) -> Written:
        self.proven = True
        self.cache.put(key, text)
        return Written(text, cached=False)

    @cached_property
    def _usual_prompt(self) -> Prompt:
        cramped = self.lessons.window().tokens < _SMALLEST_WINDOW_FOR_FULL_PROMPT
        return BUILT_IN["compact"] if cramped and self.prompt is BUILT_IN["full"] else self.prompt

    def _prompt_for(self, assignment: SummaryRequest) -> Prompt:
        return CONSOLIDATE if assignment.consolidation else self._usual_prompt

    def _sized(self, assignment: SummaryRequest) -> SummaryRequest:
        return replace(assignment, tokens=min(assignment.tokens, self.lessons.window().tokens // 4))

    def _key(self, assignment: SummaryRequest) -> str:
        return content_hash(self.backend.identity, self._prompt_for(assignment).render(self._sized(assignment)))

    def _room_after(self, prompt: int) -> int:
        """The longest reply that can follow a prompt of this size."""
        window = self.lessons.window()
        room = window.tokens - 1 - int(prompt * (1 if self.lessons.counter.exact else _ESTIMATE_MARGIN))
        return window.tokens // 4 if window.input_only and room >= 0 else room


def _usable(reply: AIMessage) -> str:
    return "" if reply.tool_calls or reply.invalid_tool_calls or was_cut_off(reply) else summary_in(reply)


def _halves(assignment: SummaryRequest) -> Iterator[SummaryRequest]:
    sources = assignment.sources
    if len(sources) == 1:
        by, text = sources[0]
        if len(text) < 2 * _SHORTEST_HALF:
            raise SummaryError("the summarizer's window is too small for its prompt", outage=False)
        middle = text.rfind("\n", len(text) // 3, len(text) // 2) + 1 or len(text) // 2
        sources = ((by, text[:middle]), (by, text[middle:]))
    yield replace(assignment, sources=sources[: len(sources) // 2])
    yield replace(assignment, sources=sources[len(sources) // 2 :], overlap="")
