"""One model call while it is being made. `opening` opens it, `prepare` makes its view fit, and `sending` sends it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Context
from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, StoredLedger, merge_ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.ladder.compaction import threshold
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.core.usage import Usage
from lg_compact.engine.engine import Engine
from lg_compact.engine.limits import Adjustments
from lg_compact.engine.request import Request
from lg_compact.providers.backend import Backend
from lg_compact.providers.lessons import Lessons
from lg_compact.summaries.summarizer import ModelSummarizer

_RAISED = "raised for now, because the last compaction could not reach its target"


@dataclass
class Call:
    engine: Engine
    request: Request
    lessons: Lessons
    """Of the agent's model."""
    transcript: Transcript
    stored: Ledger | None
    """The ledger that the thread holds, or None if it cannot be read."""
    ledger: Ledger
    """The ledger as this call changes it."""
    adjustments: Adjustments
    warnings: list[WarningEvent] = field(default_factory=list)
    """Those that wait to be emitted."""
    last_prompt: Sequence[BaseMessage] = ()
    """The view that this model has just read, until a compaction makes that of no use."""
    context: Context = field(init=False)
    """Made by `assembly.equip`, and made again whenever the limits change."""

    @property
    def backend(self) -> Backend:
        return self.lessons.backend

    @property
    def view(self) -> list[BaseMessage]:
        return list(self.context.view(self.ledger))

    @property
    def tokens(self) -> int:
        return self.context.tokens(self.ledger)

    @property
    def update(self) -> StoredLedger:
        """What to merge into the stored ledger: nothing, if that could not be read."""
        return {} if self.stored is None else self.ledger.changes_from(self.stored)

    @property
    def updated_ledger(self) -> StoredLedger:
        """The stored ledger with `update` merged in, for callers that have no reducer to do that."""
        return merge_ledger(dict(self.request.ledger or {}), self.update)

    @property
    def is_due(self) -> bool:
        """Whether the view has grown enough to be compacted."""
        return self.tokens > threshold(self.context, self.ledger)

    @property
    def growth(self) -> int:
        """How many tokens the thread has gained with each call."""
        last = self.ledger.last_call
        return last.usage.transcript_tokens // max(1, self.transcript.roles.count("assistant")) if last else 0

    @property
    def usage(self) -> Usage:
        context, ledger, transcript = self.context, self.ledger, self.transcript
        summaries = [summary for _, summary in ledger.placed(transcript)]
        in_view = (*range(transcript.start), *range(ledger.hidden(transcript).stop, len(transcript)))
        uncut = context.scale.ratio * sum(transcript.derived(position, estimate_message) for position in in_view)
        summarizer, trigger = context.summarizer, threshold(context, ledger)
        return Usage(
            tokens=self.tokens,
            exact=context.scale.counter.exact,
            counter=context.scale.counter.name,
            window=context.budget.window,
            limit=context.budget.limit,
            trigger=trigger,
            view_messages=len(context.view(ledger)),
            transcript_messages=len(transcript),
            transcript_tokens=sum(summary.tokens for summary in summaries) + round(uncut),
            chunks=sum(summary.chunks for summary in summaries),
            model=self.backend.name,
            summarizer=summarizer.lessons.backend.name if isinstance(summarizer, ModelSummarizer) else "digest",
            trigger_reason=context.budget.trigger_reason if trigger == context.budget.trigger else _RAISED,
        )

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(warning(code, message))

    def flush_warnings(self) -> Flow[None]:
        notices = self.lessons.take_notices()
        if isinstance(self.context.summarizer, ModelSummarizer):
            notices += self.context.summarizer.lessons.take_notices()
        for notice in notices:
            self.warn("model_notice", notice)
        while self.warnings:
            yield from self.context.emit(self.warnings.pop(0))
