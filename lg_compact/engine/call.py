"""Holds the state of one model call while it is being made. `exchange` lists the steps."""

from dataclasses import dataclass, field, replace

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Context
from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, StoredLedger, merge_ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.ladder.compaction import threshold
from lg_compact.core.tokens.bill import Bill
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.core.tokens.trigger import KEPT_TOKENS
from lg_compact.core.usage import Usage
from lg_compact.core.view import view
from lg_compact.engine.engine import Engine
from lg_compact.engine.ledgers import CachedLedgers
from lg_compact.engine.limits import Adjustments
from lg_compact.engine.request import Request
from lg_compact.providers.backend import Backend
from lg_compact.providers.lessons import Lessons
from lg_compact.summaries.summarizer import ModelSummarizer

_RAISED = "raised for now, because the last compaction could not reach its target"
# Of the cap on results, so that a page which was only estimated is not cut again.
_PAGE_SHARE = 0.8


@dataclass
class Call:
    """One model call: what it was given, and the ledger as it changes."""

    engine: Engine
    request: Request
    lessons: Lessons
    """What this thread has learned about the agent's model."""
    transcript: Transcript
    stored: Ledger | None
    """The ledger that the caller holds, or None if it cannot be read."""
    cached: CachedLedgers | None
    """The conversation's ledgers in the cache. None where the caller keeps the ledger."""
    previous: Ledger
    """The ledger that this call starts from: the caller's, or one from the cache."""
    ledger: Ledger
    """The ledger as this call changes it."""
    adjustments: Adjustments
    seen: int
    """How many of the messages the last call was given too. It is 0 if any of those has changed."""
    warnings: list[WarningEvent] = field(default_factory=list)
    """The warnings that are not yet emitted."""
    spent: Bill = field(default_factory=Bill)
    """What this call has added to the ledger's bill."""
    is_warm: bool = True
    """Whether a summary may be asked for on top of the last prompt. A compaction or a refusal ends that."""
    context: Context = field(init=False)
    """The core's inputs. `build_context` makes them when the call opens, and again for each further attempt."""

    @property
    def backend(self) -> Backend:
        return self.lessons.backend

    @property
    def view(self) -> list[BaseMessage]:
        """The messages that the model would be sent under the current ledger."""
        return list(self.context.view(self.ledger))

    @property
    def tokens(self) -> int:
        """The size of the whole request under the current ledger."""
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
        """Whether the view has passed the trigger, and so is due to be compacted."""
        return self.tokens > threshold(self.context, self.ledger)

    @property
    def expects_pause(self) -> bool:
        """Whether this call follows a tool's result, in a thread where `trigger="cost"` compacts before each pause."""
        settings = self.engine.settings
        may_compact = settings.trigger == "cost" and settings.auto_compact and not settings.background
        return may_compact and self.previous.cache_history.user_paused and self.transcript.roles[-1:] == ["tool"]

    @property
    def compacts_at_end_of_turn(self) -> bool:
        """Whether compaction can wait for the end of this turn, since the view holds little from earlier turns."""
        if not self.expects_pause:
            return False
        transcript = self.transcript
        earlier_turns = range(self.ledger.hidden(transcript).stop, transcript.request().start)
        return sum(transcript.derived(position, estimate_message) for position in earlier_turns) < KEPT_TOKENS

    @property
    def page_tokens(self) -> int:
        """How many tokens `recall` can return without being cut."""
        return int(_PAGE_SHARE * self.context.budget.page / max(1, self.context.sizer.ratio))

    @property
    def growth(self) -> int:
        """How many tokens the thread has gained with each call, on average."""
        last = self.ledger.last_call
        return last.usage.transcript_tokens // max(1, self.transcript.roles.count("assistant")) if last else 0

    @property
    def usage(self) -> Usage:
        """The request's size and limits under the current ledger, as the usage tool and events report them."""
        context, ledger, transcript = self.context, self.ledger, self.transcript
        summaries = [summary for _, summary in ledger.placed(transcript)]
        in_view = (*range(transcript.start), *range(ledger.hidden(transcript).stop, len(transcript)))
        uncut = context.sizer.ratio * sum(transcript.derived(position, estimate_message) for position in in_view)
        summarizer, trigger = context.summarizer, threshold(context, ledger)
        return Usage(
            tokens=self.tokens,
            exact=context.sizer.counter.exact,
            counter=context.sizer.counter.name,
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

    def last_view(self) -> list[BaseMessage]:
        """Return the view that this model's last reply answers, or [] if it cannot be made again."""
        last, transcript = self.previous.last_call, self.transcript
        if not (last and last.reproducible and last.usage.model == self.backend.name):
            return []
        has_additions = any(position < self.seen for position in (*transcript.asides, *transcript.sent_as))
        if has_additions or not self.seen or transcript.last("assistant") != self.seen:
            return []
        return view(replace(transcript, asides={}), self.previous, stop=self.seen)

    def charge(self, bill: Bill) -> None:
        """Add to the thread's bill."""
        self.spent += bill
        self.ledger = self.ledger.replace(bill=self.ledger.bill + bill)

    def keep_in_cache(self) -> None:
        """Store the ledger in the cache, if the caller has no lasting place for it. It may block.

        Nothing is stored if the ledger that the call found was unreadable.
        """
        if self.cached and self.stored is not None:
            self.cached.keep(self.ledger.dump())

    def warn(self, code: str, message: str) -> None:
        """Queue a warning for `flush_warnings`."""
        self.warnings.append(warning(code, message))

    def flush_warnings(self) -> Flow[None]:
        """Emit the queued warnings, and those about the agent's model and the summarizer."""
        self.warnings += self.lessons.notices.take()
        if isinstance(self.context.summarizer, ModelSummarizer):
            self.warnings += self.context.summarizer.lessons.notices.take()
        while self.warnings:
            yield from self.context.emit(self.warnings.pop(0))
