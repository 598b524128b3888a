"""Preparing one model call: measure, cap what is new, compact if need be, and report."""

from dataclasses import asdict
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.context import Context
from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import FinishedEvent, Reason, UsageEvent, WarningEvent, warning
from lg_compact.core.flow import Flow, traced
from lg_compact.core.history.ledger import Ceiling, LastCall, Ledger, StoredLedger, UnreadableLedgerError
from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.ladder.caps import cap_oversized
from lg_compact.core.ladder.compaction import compact, threshold
from lg_compact.core.ladder.hiding import write_ahead
from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.core.ladder.writer import Progress, SummaryWriter
from lg_compact.core.strategies import Strategy
from lg_compact.core.usage import Usage
from lg_compact.engine.assembly import assemble
from lg_compact.engine.engine import Engine
from lg_compact.engine.request import Request
from lg_compact.models.errors import Overflow
from lg_compact.models.replies import prompt_tokens
from lg_compact.recall.auto import matching_passages
from lg_compact.summaries.summarizer import ModelSummarizer

_SHRINK_AFTER_REFUSAL = 0.75
_PAGE_SHARE = 0.8
_ROOM_FOR_JOINING = 16


class Call:
    """One call's ledger as it changes. Construction may block, so it belongs inside a flow."""

    def __init__(self, engine: Engine, request: Request) -> None:
        self.engine, self.request = engine, request
        self.backend = engine.backends.of(request.model, request.model_name)
        self.transcript = Transcript.of(request.messages)
        if request.stored:
            self.transcript = self.transcript.named_as(Transcript.of(request.stored))
        self._warnings: list[WarningEvent] = []
        self._stored = self._load()
        stored = self._stored or Ledger()
        self.ledger = stored.but(pins=engine.settings.pins, recall_tool=request.recall_tool)
        last = stored.last_call
        self.overhead = last.overhead if last and last.usage.model == self.backend.name else 0
        self._ceiling: int | None = None
        self.context = self._assemble()
        last_prompt, summarizer = self._learn_from_reply(stored), self.context.summarizer
        if isinstance(summarizer, ModelSummarizer) and summarizer.agent_call:
            self.context.last_prompt = last_prompt
        seen = self.transcript.positions.get(last.after, -1) + 1 if last else 0
        if engine.settings.enabled:
            self.ledger = cap_oversized(self.context, self.ledger, max(seen, self.ledger.hidden(self.transcript).stop))

    @property
    def view(self) -> list[BaseMessage]:
        return list(self.context.view(self.ledger))

    @property
    def update(self) -> StoredLedger:
        """What to merge into the stored ledger: nothing, if that could not be read."""
        return {} if self._stored is None else self.ledger.changes_from(self._stored)

    @property
    def is_due(self) -> bool:
        return self.context.tokens(self.ledger) > threshold(self.context, self.ledger)

    @property
    def usage(self) -> Usage:
        context, ledger, transcript = self.context, self.ledger, self.transcript
        tokens = context.tokens(ledger)
        summaries = ledger.summaries[: len(ledger.spans(transcript))]
        in_view = [*transcript.messages[: transcript.start], *transcript.messages[ledger.hidden(transcript).stop :]]
        return Usage(
            tokens=tokens,
            exact=context.scale.counter.exact,
            counter=context.scale.counter.name,
            window=context.budget.window,
            limit=context.budget.limit,
            trigger=threshold(context, ledger),
            view_messages=len(context.view(ledger)),
            transcript_messages=len(transcript),
            transcript_tokens=sum(summary.tokens for summary in summaries) + sum(map(context.scale.guess, in_view)),
            chunks=sum(summary.chunks for summary in summaries),
            model=self.backend.name,
            summarizer=self._summarizer_name,
        )

    def prepare(self, reason: Reason | None = None) -> Flow[Usage]:
        """Make the view ready to send. A reason forces a compaction."""
        settings = self.engine.settings
        if not reason and len(self.ledger.spans(self.transcript)) < len(self.ledger.summaries):
            reason = "edit"
        if not reason and settings.auto_compact and not self._can_wait_for_background() and self.is_due:
            reason = "trigger"
        if reason:
            yield from self.compact(reason, settings.strategy)
        if (tokens := self.context.tokens(self.ledger)) > self.context.budget.limit:
            raise ContextFitError(
                f"The request takes {tokens:,} tokens, at most {self.context.budget.limit:,} can be sent in a window of "
                f"{self.context.budget.window:,}, and automatic compaction is off. "
                "Send /compact, or set auto_compact=True."
            )
        if settings.auto_recall:
            self._attach_recalled()
        yield from self.flush_warnings()
        return self._note_call()

    def announce(self, usage: Usage) -> Flow[None]:
        yield from self.context.emit(cast(UsageEvent, {"type": "lg_compact.usage", **asdict(usage)}))

    def compact(self, reason: Reason, strategy: Strategy[Any]) -> Flow[FinishedEvent]:
        def flow() -> Flow[FinishedEvent]:
            ledger, finished = yield from compact(self.context, self.ledger, reason, strategy)
            last = ledger.last_call
            self.ledger = ledger.but(last_call=last and last.but(reproducible=False))
            yield from self.flush_warnings()
            return finished

        return (yield from traced("compaction", flow()))

    def learn_overhead(self, tokens: int) -> None:
        """The request is this much larger than it looks from here."""
        self.overhead = tokens
        self.context = self._assemble()

    def note_overhead(self, tokens: int) -> None:
        """Tell the next call how much was added to this one."""
        if last := self.ledger.last_call:
            self.ledger = self.ledger.but(last_call=last.but(overhead=tokens))

    def learn_overflow(self, overflow: Overflow, *, own_model: bool) -> None:
        """Change what is believed until the refused request no longer seems to fit."""
        counted, scale = self.context.tokens(self.ledger), self.context.scale
        if own_model:
            self.backend.learn(overflow)
            if overflow.prompt_tokens:
                scale.counter.observe([*scale.system, *self.view], scale.tools, overflow.prompt_tokens - self.overhead)
        self.context = self._assemble()
        if (tokens := self.context.tokens(self.ledger)) <= self.context.budget.limit:
            fitting = min(1, (overflow.window or counted) / (overflow.prompt_tokens or counted))
            self._ceiling = int(_SHRINK_AFTER_REFUSAL * fitting * tokens)
            if own_model:
                ceiling = Ceiling(model=self.backend.name, window=self.context.budget.window, tokens=self._ceiling)
                self.ledger = self.ledger.but(ceiling=ceiling)
            self.context = self._assemble()

    def hide_reasoning(self) -> bool:
        """Take all reasoning out of the view. Returns whether there was any."""
        before = self.ledger
        self.ledger = without_reasoning(self.transcript, before)
        return self.ledger is not before

    def warn(self, code: str, message: str) -> None:
        self._warnings.append(warning(code, message))

    def flush_warnings(self) -> Flow[None]:
        summarizer = self.context.summarizer
        for backend in (self.backend, *([summarizer.backend] if isinstance(summarizer, ModelSummarizer) else [])):
            self._warnings += [warning("model_notice", notice) for notice in backend.take_notices()]
        while self._warnings:
            yield from self.context.emit(self._warnings.pop(0))

    def _can_wait_for_background(self) -> bool:
        """Start background work, and put off a compaction that would block on it while the view still fits."""
        context = self.context
        if not context.settings.background:
            return False
        must_wait = write_ahead(SummaryWriter(context, self.ledger, context.summarizer, Progress()), self.ledger)
        return must_wait and context.tokens(self.ledger) <= context.budget.limit

    def _load(self) -> Ledger | None:
        try:
            return Ledger.load(self.request.ledger)
        except UnreadableLedgerError as error:
            self.warn("ledger_unreadable", f"{error} It is left as it is, and the view is made anew at each call.")
            return None

    def _assemble(self) -> Context:
        known, ceiling = self.ledger.ceiling, self._ceiling
        if not ceiling and known and (known.model, known.window) == (self.backend.name, self.backend.window().tokens):
            ceiling = known.tokens
        context = assemble(
            self.engine,
            self.request,
            self.backend,
            self.transcript,
            overhead=self.overhead,
            ceiling=ceiling,
            warn=self._warnings.append,
        )
        summarizer = context.summarizer
        self._summarizer_name = summarizer.backend.name if isinstance(summarizer, ModelSummarizer) else "digest"
        return context

    def _learn_from_reply(self, stored: Ledger) -> list[BaseMessage]:
        """Show the counter what the provider made of the last request, and return that request's view."""
        last, transcript = stored.last_call, self.transcript
        position = transcript.last("assistant")
        if not (last and last.reproducible and position and last.usage.model == self.backend.name):
            return []
        if transcript.refs[position - 1] != last.after:
            return []
        messages = self.context.view(stored)
        prompt = messages[: last.usage.view_messages]
        if len(messages) - len(prompt) != len(transcript) - position:
            return []
        reply = transcript.messages[position]
        if isinstance(reply, AIMessage) and (reported := prompt_tokens(reply)):
            self.backend.counter.observe([*self.request.system, *prompt], self.request.tools, reported - last.overhead)
        return prompt

    def _attach_recalled(self) -> None:
        context, transcript, last = self.context, self.transcript, self.ledger.last_call
        hidden = self.ledger.hidden(transcript)
        if not hidden or transcript.roles[-1] != "user" or self.ledger.edit_of(ref := transcript.refs[-1]).recalled:
            return
        if last and last.reproducible and last.after == ref:
            return
        tokens = min(context.budget.recalled, context.budget.limit - context.tokens(self.ledger) - _ROOM_FOR_JOINING)
        query, skipped = text_of(transcript.messages[-1]), [*filter(None, [self.request.recall_tool])]
        passages = matching_passages(self.engine.searcher, transcript, query, hidden.stop, skip_tools=skipped)
        edit = self.ledger.edit_of(ref).but(recalled=context.scale.fit(passages, tokens)[1])
        if context.tokens(attached := self.ledger.with_edits({ref: edit})) <= context.budget.limit:
            self.ledger = attached

    def _note_call(self) -> Usage:
        usage, context = self.usage, self.context
        if self.transcript.refs:
            page = int(_PAGE_SHARE * min(context.budget.result, context.budget.round) / max(1, context.scale.ratio))
            call = LastCall(after=self.transcript.refs[-1], usage=usage, page_tokens=page, overhead=self.overhead)
            self.ledger = self.ledger.but(last_call=call)
        return usage
