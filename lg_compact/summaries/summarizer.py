"""Get a usable summary from a model.

Every request fits the summarizer's own window. A truncated answer is asked for again with a higher output limit, and
any other unusable answer with the compact prompt. Only usable answers are cached.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase

from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.messages import to_json
from lg_compact.core.history.transcript import content_hash, fingerprint
from lg_compact.core.settings import Settings
from lg_compact.core.summarizing import (
    NO_SHORTER,
    AskOnPrompt,
    Spending,
    SummaryError,
    SummaryRequest,
    WarmPrompt,
    Written,
)
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.core.tokens.sizer import Sizer
from lg_compact.providers.errors import is_refused_content
from lg_compact.providers.lessons import Lessons
from lg_compact.providers.quirks import forces_structured_output
from lg_compact.providers.replies import prompt_tokens
from lg_compact.summaries.answers import is_refusal, parse, ran_out_of_room, usable_text
from lg_compact.summaries.cache import ScopedCache
from lg_compact.summaries.client import Client
from lg_compact.summaries.prompts import BUILT_IN, MERGE, Prompt, warm_instruction
from lg_compact.summaries.warm import BuildCall, Outgoing

_MIN_WINDOW_FOR_FULL_PROMPT = 2048
_MIN_HALF_CHARS = 200
# Multiples of the length that is asked for. Models overshoot, and a cut-off answer means reading the chunk again.
_USUAL_ROOM, _MORE_ROOM = 2, 4
_ESTIMATE_MARGIN = 1.1
# Each unusable answer on the warm prefix costs a call. One may be chance, but after two in a row it is paused.
_MAX_WARM_FAILURES = 2
_WARM_PAUSE_SECONDS = 600
_REFUSED = "the summarizer refused this part of the history"


@dataclass(frozen=True)
class AgentCall:
    """How the agent calls its model, so that a summary request can share its cached prefix."""

    sizer: Sizer
    build_call: BuildCall


@dataclass
class ModelSummarizer:
    """Writes summaries with a chat model, and caches them. One is made for each call of the agent."""

    model: Runnable[Any, Any]
    lessons: Lessons
    prompt: Prompt
    cache: ScopedCache
    settings: Settings
    warn: Callable[[WarningEvent], None]
    agent_call: AgentCall | None = None

    def __post_init__(self) -> None:
        """Create the client, and start with nothing spent and no answer yet."""
        self.spending = Spending()
        self.proven = False
        self.backend = self.lessons.backend
        self.client = Client(self.lessons, self.spending, self.settings)

    @cached_property
    def capacity(self) -> int:
        """The estimated tokens of history that one request can hold."""
        # A quarter of the window is for the reply, and a fifth of the rest for what stands beside the chunk.
        return max(64, int(0.8 * (0.75 * self._window_tokens - estimate_text(self._usual_prompt.source))))

    @property
    def can_continue_prompts(self) -> bool:
        """Whether a summary can be asked for on the agent's warm prefix."""
        is_built_in = self._usual_prompt in BUILT_IN.values()
        return self.agent_call is not None and is_built_in and not self.lessons.warm_prefix.active

    def apart(self, warn: Callable[[WarningEvent], None]) -> Self:
        """Return a copy for background work, with spending and warnings of its own."""
        return replace(self, warn=warn)

    def write(self, request: SummaryRequest) -> Flow[Written]:
        """Return one log entry, from the cache or from a request of its own. Raise `SummaryError` if there is none.

        A new answer is cached, a request that is too long is summarized in halves, and a refused one is not sent again.
        """
        request = self._fit_request(request)
        # An answer that also gave the state still serves once its chunk is no longer the newest. If it drew on the
        # notes so far, it is filed under the whole conversation before it, from which those follow.
        alone = content_hash(self.backend.identity, self._prompt_for(request).render(replace(request, state=None)))
        with_state = content_hash(alone, "state")
        in_lineage = content_hash(alone, request.lineage)
        state = request.state
        saw_notes = bool(state and (state.previous or state.entries))
        key = alone
        if state:
            key = in_lineage if saw_notes or state.user_messages else with_state
        candidates = [key] if state or request.is_merge else [alone, with_state, in_lineage]
        for known in candidates:
            text = self.cache.get(known)
            if text is not None:
                saw_lineage = saw_notes if state else known == in_lineage
                return replace(self._parse_answer(text, request), cached=True, saw_lineage=saw_lineage)
        if alone in self.lessons.refused_chunks:
            raise SummaryError(_REFUSED, outage=False, refused=True)
        try:
            text = yield from self._ask_separately(request)
        except SummaryError as error:
            if error.refused:
                self.lessons.refused_chunks.add(alone)
            raise
        if text is None:
            return (yield from self._write_in_halves(request))
        self._cache_answer(key, text)
        return replace(self._parse_answer(text, request), saw_lineage=saw_notes)

    def on_prompt(self, prompt: WarmPrompt, request: SummaryRequest) -> AskOnPrompt | None:
        """Prepare a request that extends the agent's last prompt. Return None if it would not fit or not work."""
        if not self.agent_call or not self.can_continue_prompts:
            return None
        sizer, request = self.agent_call.sizer, self._fit_request(request)
        view = [*prompt.messages, HumanMessage(warm_instruction(self._usual_prompt, prompt, request))]
        room = min(_USUAL_ROOM * _answer_tokens(request), self._room_after(sizer.count_request(view)))
        if room < _answer_tokens(request):
            return None
        outgoing = self.agent_call.build_call(view)
        if forces_structured_output(outgoing.model):
            return None
        key = content_hash(self.backend.identity, to_json(sizer.tools), *map(fingerprint, outgoing.messages))
        limited = replace(outgoing, model=self._with_reply_limit(outgoing.model, room))
        return partial(self._ask_on_prompt, key, limited, request)

    def _with_reply_limit(self, model: Runnable[Any, Any], tokens: int) -> Runnable[Any, Any]:
        """Limit a local model's reply. A hosted model keeps its settings, because its prompt cache is keyed by them."""
        if not self.backend.self_hosted:
            return model
        if isinstance(model, RunnableBindingBase):
            return model.model_copy(update={"bound": self.backend.for_summary(model.bound, tokens)})
        return self.backend.for_summary(model, tokens)

    def _ask_on_prompt(self, key: str, outgoing: Outgoing, request: SummaryRequest) -> Flow[Written | None]:
        """Return the cached or new answer to a request on the agent's prompt, or None if it gives no usable one.

        A usable answer is cached. Any failure but an outage counts toward pausing such requests.
        """
        text = self.cache.get(key)
        if text is not None:
            return replace(self._parse_answer(text, request), cached=True)
        try:
            reply = yield from self.client.ask(outgoing.model, outgoing.messages, vital=False)
            text = usable_text(reply)
        except SummaryError as error:
            if error.outage:
                return None
            text = ""
        written = self._parse_answer(text, request)
        if not written.entry:
            self._note_warm_failure()
            return None
        self.lessons.warm_failures = 0
        self._cache_answer(key, text)
        return written

    def _note_warm_failure(self) -> None:
        """Count an unusable answer on the warm prefix. After two in a row, pause such requests and warn."""
        self.lessons.warm_failures += 1
        if self.lessons.warm_failures >= _MAX_WARM_FAILURES:
            self.lessons.warm_prefix.start(_WARM_PAUSE_SECONDS)
            message = (
                f"{self.backend.name} did not answer the summary requests appended to its prompt. For the next "
                f"{_WARM_PAUSE_SECONDS // 60} minutes this thread asks in separate requests, which cost more."
            )
            self.warn(warning("warm_prefix_paused", message))

    def _ask_separately(self, request: SummaryRequest) -> Flow[str | None]:
        """Ask in a request of its own. Return the answer, or None if the request is too long for the summarizer.

        After an unusable answer it tries a higher output limit or the compact prompt, and then raises `SummaryError`.
        It raises at once for a failed call, a refusal, or an answer that is no shorter than the question.
        """
        usual, length = self._prompt_for(request), _answer_tokens(request)
        useless_up_to: dict[Prompt, float] = {}  # the output limit up to which a prompt is not worth sending again
        for prompt, factor in ((usual, _USUAL_ROOM), (usual, _MORE_ROOM), (BUILT_IN["compact"], _MORE_ROOM)):
            question = prompt.render(request)
            counted = self.lessons.counter.count([HumanMessage(question)], ())
            room = min(factor * length, self._room_after(counted))
            if room < length:
                return None
            if room <= useless_up_to.get(prompt, -1):
                continue
            reply = yield from self._send_question(question, counted, room)
            if reply is None:
                return None
            if is_refusal(reply):
                raise SummaryError(_REFUSED, outage=False, refused=True)
            text = usable_text(reply)
            useless_up_to[prompt] = room if ran_out_of_room(reply) else math.inf
            if len(text) >= len(question):
                raise SummaryError(NO_SHORTER, outage=False)
            if self._parse_answer(text, request).entry:
                return text
        raise SummaryError(
            "the summarizer's answers were empty, cut off, or something other than a summary", outage=False
        )

    def _send_question(self, question: str, counted: int, room: int) -> Flow[AIMessage | None]:
        """Send a prompt of `counted` tokens with an output limit of `room`. Return None if it overflowed the window.

        The backend learns from an overflow, and the counter from a reply. Any other failure raises `SummaryError`.
        """
        messages = [HumanMessage(question)]
        try:
            reply = yield from self.client.ask(self.backend.for_summary(self.model, room), messages)
        except SummaryError as error:
            overflow = self.backend.overflow_in(error, messages)
            if overflow:
                self.backend.learn(overflow)
                return None
            if is_refused_content(error):
                raise SummaryError(str(error), outage=False, refused=True) from error
            raise
        overflow = self.backend.silent_cut(counted, reply, exact=self.lessons.counter.exact)
        if overflow:
            self.backend.learn(overflow)
            return None
        reported = prompt_tokens(reply)
        if reported:
            self.lessons.counter.observe(messages, (), reported)
        return reply

    def _write_in_halves(self, request: SummaryRequest) -> Flow[Written]:
        """Summarize each half of a request that is too long for the summarizer, and join the answers.

        Raises `SummaryError` if a half fails, or the text is too short to split.
        """
        sources = request.sources
        if len(sources) == 1:
            by, text = sources[0]
            if len(text) < 2 * _MIN_HALF_CHARS:
                raise SummaryError("the summarizer's window is too small for its prompt", outage=False)
            middle = text.rfind("\n", len(text) // 3, len(text) // 2) + 1 or len(text) // 2
            sources = ((by, text[:middle]), (by, text[middle:]))
        middle = len(sources) // 2
        first = yield from self.write(replace(request, sources=sources[:middle], state=None))
        state = request.state and replace(request.state, entries=[first.entry])
        second = yield from self.write(replace(request, sources=sources[middle:], overlap="", state=state))
        entry = f"{first.entry}\n{second.entry}"
        return replace(second, entry=entry, cached=first.cached and second.cached, saw_lineage=True)

    def _parse_answer(self, text: str, request: SummaryRequest) -> Written:
        """Split an answer into its entry, state and verdict. With a prompt that has no such form, all is the entry."""
        return parse(text, request) if request.is_merge or self._usual_prompt.asks_for_state else Written(text)

    def _cache_answer(self, key: str, text: str) -> None:
        """Cache a usable answer, and note that the summarizer is working."""
        self.proven = True
        self.cache.put(key, text)

    @property
    def _window_tokens(self) -> int:
        return self.lessons.window().tokens

    @cached_property
    def _usual_prompt(self) -> Prompt:
        """The prompt for a chunk: the one that is set, but the compact one if the window is too small for the full."""
        is_cramped = self._window_tokens < _MIN_WINDOW_FOR_FULL_PROMPT
        return BUILT_IN["compact"] if is_cramped and self.prompt is BUILT_IN["full"] else self.prompt

    def _prompt_for(self, request: SummaryRequest) -> Prompt:
        """Return the merge prompt for a merge, and otherwise the prompt for a chunk."""
        return MERGE if request.is_merge else self._usual_prompt

    def _fit_request(self, request: SummaryRequest) -> SummaryRequest:
        """Cap a request's answer at about a quarter of the window, and drop its state if the prompt has none."""
        if not request.state or not self._usual_prompt.asks_for_state:
            return replace(request, tokens=min(request.tokens, self._window_tokens // 4), state=None)
        state = replace(request.state, tokens=min(request.state.tokens, self._window_tokens // 16))
        return replace(request, tokens=min(request.tokens, self._window_tokens // 6), state=state)

    def _room_after(self, prompt: int) -> int:
        """Return the most tokens of reply that fit in the window after `prompt` tokens.

        It is negative if the prompt does not fit, and else a quarter of a window that limits only the prompt.
        """
        window = self.lessons.window()
        margin = 1 if self.lessons.counter.exact else _ESTIMATE_MARGIN
        room = window.tokens - 1 - int(prompt * margin)
        return window.tokens // 4 if window.input_only and room >= 0 else room


def _answer_tokens(request: SummaryRequest) -> int:
    """Return the tokens that a request asks for: its entry's and its state's together."""
    return request.tokens + (request.state.tokens if request.state else 0)
