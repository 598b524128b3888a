"""Playing a scenario through the compactor, one model call at a time. The recorded replies stay as they were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from lg_compact.core.events import Event
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.messages import role_of
from lg_compact.core.ladder.writer import Progress, SummaryWriter
from lg_compact.core.settings import Settings
from lg_compact.engine.drivers import run
from lg_compact.engine.opening import open_call
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.structure import flaws_of
from lg_compact.evals.wording import mentions, text_in
from lg_compact.graph.choice import Model
from lg_compact.graph.compactor import CompactionResult, Compactor
from lg_compact.graph.schemas import schema_of
from lg_compact.graph.tools import context_tools
from lg_compact.providers.backend import resolve_model


@dataclass(frozen=True)
class Checked:
    """What was found of one request."""

    flaws: list[str]
    lost_constraints: list[str]
    repeat_problem: str | None
    """For a compaction: how doing it again differed, or "" if it did not."""


class Playback:
    """Construction plays the whole scenario, and forces a compaction at its end."""

    def __init__(self, scenario: Scenario, model: Model | None, given: Settings) -> None:
        self.scenario = scenario
        self.model = resolve_model(model) if isinstance(model, str) else model
        self.recall_tool = given.recall_tool
        taken = {schema_of(tool).get("function", {}).get("name") for tool in scenario.tools}
        ours = context_tools(recall_tool=given.recall_tool, usage_tool=given.usage_tool)
        self.tools = [*scenario.tools, *(tool for tool in ours if tool.name not in taken)]
        self._events: list[Event] = []
        # No tool takes any time here, so background work would only make the result depend on a race.
        hooks = [*given.hooks, self._events.append]
        self.compactor = _Consolidator(self.model, tools=self.tools, settings=given, background=False, hooks=hooks)
        self._recorded = [_as_played(message) for message in scenario.messages]
        self.messages = [message.model_copy(deep=True) for message in self._recorded]
        texts = [text_in([message]) for message in self._recorded]
        self._said_at = {
            words: next((at for at, text in enumerate(texts) if mentions(text, words)), len(texts) - 1)
            for words in scenario.constraints
        }
        self.calls: list[Checked] = []
        ledger: StoredLedger = {}
        for length in _request_lengths(self.messages):
            ledger = self._call(length, ledger, force=False).ledger
        self.last = self._call(len(self.messages), ledger, force=True)

    @cached_property
    def consolidated(self) -> list[BaseMessage]:
        """The last view, once its summaries have been merged into one."""
        return run(self.compactor.consolidated(self.messages, self.last))

    @property
    def summarizer_failure(self) -> str:
        """Why digests stood in for a model's summaries, if they did."""
        warnings = (event for event in self._events if event["type"] == "lg_compact.warning")
        return next((event["message"] for event in warnings if event["code"] == "summarizer_failed"), "")

    def _call(self, length: int, ledger: StoredLedger, *, force: bool) -> CompactionResult:
        messages, compactions = self.messages[:length], self.compactor.stats.compactions
        result = self.compactor.maybe_compact(messages, ledger, force)
        compacted = self.compactor.stats.compactions > compactions
        flaws = list(flaws_of(result.view, self._recorded[:length], result.usage))
        if compacted and messages != self._recorded[:length]:
            flaws.append("the transcript was changed")
        text = text_in(result.view)
        lost = [words for words, at in self._said_at.items() if at < length and not mentions(text, words)]
        repeat_problem = self._repeat(messages, ledger, force, result) if compacted else None
        self.calls.append(Checked(flaws, lost, repeat_problem))
        return result

    def _repeat(self, messages: list[BaseMessage], ledger: StoredLedger, force: bool, first: CompactionResult) -> str:
        """Do a compaction again, as a retry or a resumed checkpoint would."""
        if not first.usage.exact:  # the summarizer's replies have just recalibrated the estimate
            first = self.compactor.maybe_compact(messages, ledger, force)
        calls = self.compactor.stats.summarizer_calls
        again = self.compactor.maybe_compact(messages, ledger, force)
        if again.view != first.view:
            return "gave another view"
        return "called the summarizer again" if self.compactor.stats.summarizer_calls > calls else ""


class _Consolidator(Compactor):
    def consolidated(self, messages: Sequence[BaseMessage], last: CompactionResult) -> Flow[list[BaseMessage]]:
        """The merge that a longer conversation would come to, with the same prompt and budget."""
        call = open_call(self._engine, self._request(messages, last.ledger, ensure_config()))
        context, ledger = call.context, call.ledger
        placed = ledger.placed(context.transcript)
        if not placed:
            return last.view
        by_model = any(summary.author == "model" for _, summary in placed)
        writer = SummaryWriter(context, ledger, context.summarizer if by_model else None, Progress())
        merged = yield from writer.merge(placed, context.budget.summaries * 3 // 5, context.budget.summaries)
        return context.view(ledger.with_summaries([merged]))


def _as_played(message: BaseMessage) -> BaseMessage:
    """Recorded usage describes another request, and would mislead the counter."""
    recorded = {"usage_metadata": None} if role_of(message) == "assistant" else {}
    return message.model_copy(update=recorded)


def _request_lengths(messages: Sequence[BaseMessage]) -> Iterator[int]:
    return (at for at, message in enumerate(messages) if at and role_of(message) == "assistant")
